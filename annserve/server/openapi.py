"""The OpenAPI document, made from the same operations and types that serve the requests."""

import inspect
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from annserve import wire
from annserve.server import schema
from annserve.server.access import Right
from annserve.server.endpoint import Operation

_BINARY = {wire.ARROW.decode(): {"schema": {"type": "string", "format": "binary"}}}
_NAME = {"name": "name", "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}


def document(operations: Sequence[Operation]) -> dict[str, Any]:
    types = [
        schema.Item,
        schema.Failure,
        *(kind for each in operations for kind in (each.body, each.answer) if kind),
    ]
    schemas, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    content = {
        kind: {"application/json": {"schema": each}} for kind, each in zip(types, schemas, strict=True)
    }
    content[str] = {"text/plain": {"schema": {"type": "string"}}}
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _describe(operation, content)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "annserve",
            "version": version("annserve"),
            "description": "Nearest-neighbour search on clique associative memories.",
        },
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe(operation: Operation, content: dict[type, dict[str, Any]]) -> dict[str, Any]:
    summary, _, description = (inspect.getdoc(operation.handle) or "").partition("\n\n")
    answers = content[operation.answer] | (_BINARY if operation.answer is schema.BatchResults else {})
    described: dict[str, Any] = {
        "operationId": operation.handle.__name__,
        "summary": summary.rstrip("."),
        "description": description,
        "tags": [{Right.READ: "read", Right.WRITE: "write", Right.NONE: "health"}[operation.right]],
        "parameters": [_NAME] if "{name}" in operation.path else [],
        # A server may have no key.
        "security": [] if operation.right is Right.NONE else [{"key": []}, {}],
        "responses": {
            str(operation.status): {"description": "Done.", "content": answers},
            "4XX": {"description": "The request is at fault.", "content": content[schema.Failure]},
            "503": {
                "description": "Try again after Retry-After seconds.",
                "content": content[schema.Failure],
            },
        },
    }
    if operation.body not in (None, schema.Empty):
        described["requestBody"] = {
            "content": content[operation.body] | (_BINARY if operation.arrow_options else {})
        }
    return described
