x-annserve: &annserve
  build: .
  init: true
  volumes:
    - indexes:/data/indexes
    - kernels:/data/cache

# Ray's ports are never published: whoever reaches them with the token can run code.
x-ray: &ray
  <<: *annserve
  profiles: [ray]
  build:
    context: .
    args:
      EXTRAS: "[ray]"
  networks: [ray]
  shm_size: 1gb
  restart: unless-stopped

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

  # RAY_AUTH_TOKEN=$(openssl rand -hex 32) docker compose up ray-head ray-worker
  # A server has to run on a node, so it shares the head's container.
  ray-head:
    <<: *ray
    depends_on:
      sample:
        condition: service_completed_successfully
    entrypoint:
      - sh
      - -ec
      - |
        annserve node --host "$$(hostname -i)" --cpus 0 --detach -- --object-store-memory=500000000
        head="$$(hostname -i):6379"
        # Replicas are placed when an index opens, so both workers must have joined by then.
        until python -c "import annserve.cluster.connection as c; c.working_nodes(c.connect('$$head'))[1]"
        do sleep 1; done 2>/dev/null
        exec annserve serve --ray "$$head" --replicas 2
    environment:
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:-}
      ANNSERVE_ALLOW_NO_KEY: "true"
      ANNSERVE_ALLOWED_HOSTS: ray-head
      ANNSERVE_API_KEY: ${ANNSERVE_API_KEY:-}
      ANNSERVE_READ_KEY: ${ANNSERVE_READ_KEY:-}
    ports:
      - "127.0.0.1:8001:8000"
    stop_grace_period: 30s

  ray-worker:
    <<: *ray
    depends_on: [ray-head]
    entrypoint:
      - sh
      - -ec
      - exec annserve node --join ray-head:6379 --host "$$(hostname -i)" -- --object-store-memory=500000000
    environment:
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:-}
    healthcheck:
      disable: true
    scale: 2

networks:
  ray:

volumes:
  indexes:
  kernels:
