FROM python:3.11-slim-bookworm AS build

# Such as [ray].
ARG EXTRAS=""
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY annserve annserve
RUN python -m venv /opt/annserve \
    && /opt/annserve/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS}"


FROM python:3.11-slim-bookworm

# A new named volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home annserve \
    && install -d -o annserve -g annserve -m 700 /data /data/indexes /data/cache
COPY --from=build /opt/annserve /opt/annserve
ENV PATH=/opt/annserve/bin:$PATH \
    ANNSERVE_CACHE_DIR=/data/cache \
    ANNSERVE_HOST=0.0.0.0 \
    ANNSERVE_PORT=8000
USER 10001
WORKDIR /data
VOLUME ["/data/indexes", "/data/cache"]
EXPOSE 8000

# The start period covers compiling the kernels into an empty cache.
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "import os, urllib.request as u; u.urlopen(f\"http://127.0.0.1:{os.environ['ANNSERVE_PORT']}/readyz\")"]

ENTRYPOINT ["annserve"]
CMD ["serve"]
