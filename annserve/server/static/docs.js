// Left to itself, Swagger UI may send the schema's address to an online validator.
SwaggerUIBundle({ url: "openapi.json", dom_id: "#swagger-ui", validatorUrl: null });
