x-annserve: &annserve
  build: .
  init: true
  volumes:
    - indexes:/data/indexes
    - kernels:/data/cache

services:
  # Builds the bundled sample once. An index that is already there is left alone, with its writes.
  sample:
    <<: *annserve
    entrypoint: ["sh", "-c", "annserve info indexes/sample >/dev/null 2>&1 || annserve build sample -o indexes/sample"]
    healthcheck:
      disable: true

  annserve:
    <<: *annserve
    depends_on:
      sample:
        condition: service_completed_successfully
    environment:
      # The port is published on loopback alone. Set a key before you publish it any wider.
      ANNSERVE_ALLOW_NO_KEY: "true"
      ANNSERVE_ALLOWED_HOSTS: annserve
      ANNSERVE_API_KEY: ${ANNSERVE_API_KEY:-}
      ANNSERVE_READ_KEY: ${ANNSERVE_READ_KEY:-}
      ANNSERVE_WORKERS: ${ANNSERVE_WORKERS:-1}
    ports:
      - "127.0.0.1:8000:8000"
    restart: unless-stopped
    stop_grace_period: 30s

volumes:
  indexes:
  kernels:
