"""`annserve serve`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from annserve.errors import InvalidInputError


def _option(variable: str, help: str, *flags: str, **checks: Any) -> Any:
    return typer.Option(*flags, envvar=f"ANNSERVE_{variable}", help=help, **checks)


def serve(
    path: Annotated[
        Path | None,
        typer.Argument(envvar="ANNSERVE_PATH", help="An index, or a folder of them.", show_default="indexes"),
    ] = None,
    host: Annotated[str, _option("HOST", "Any address but loopback needs a key.")] = "127.0.0.1",
    port: Annotated[int, _option("PORT", "0 picks a free port.", min=0, max=65535)] = 8000,
    workers: Annotated[int, _option("WORKERS", "Processes. They share the indexes' memory.", min=1)] = 1,
    read_only: Annotated[
        bool, _option("READ_ONLY", "Refuse writes, and never compact.", "--read-only")
    ] = False,
    allow_no_key: Annotated[
        bool, _option("ALLOW_NO_KEY", "Listen beyond loopback without a key.", "--allow-no-key")
    ] = False,
    allowed_hosts: Annotated[
        str, _option("ALLOWED_HOSTS", "More host names, with commas, that a server without a key answers to.")
    ] = "",
    ray: Annotated[str | None, _option("RAY", "Keep the shards in Ray actors.", metavar="HOST:PORT")] = None,
    replicas: Annotated[int, _option("REPLICAS", "With --ray: actors for each shard.", min=1, max=16)] = 1,
    deadline: Annotated[
        float, _option("DEADLINE", "With --ray: seconds for all shards to answer.", min=0.001, max=86400)
    ] = 10.0,
) -> None:
    """Serve indexes over HTTP, with a dashboard at / and the API's reference at /docs.

    Keys come from the environment alone, since other users can read a command line: ANNSERVE_API_KEY may do
    everything, and ANNSERVE_READ_KEY may only read.
    """
    from annserve.server import run
    from annserve.server.settings import Settings, open_locally

    opener: Any = open_locally
    if ray:
        from annserve.cluster import RayOpener
        from annserve.cluster.connection import connect

        opener = RayOpener(ray, replicas, deadline)
        connect(ray)
    elif replicas > 1:
        raise InvalidInputError("--replicas needs --ray; on one machine, --workers adds processes")

    settings = Settings(
        path=path or Path("indexes"),
        host=host,
        port=port,
        workers=workers,
        read_only=read_only,
        api_key=os.environ.get("ANNSERVE_API_KEY", "").strip() or None,
        read_key=os.environ.get("ANNSERVE_READ_KEY", "").strip() or None,
        allow_no_key=allow_no_key,
        allowed_hosts=tuple(allowed_hosts.replace(",", " ").split()),
        opener=opener,
    )
    if path is None:
        settings.path.mkdir(exist_ok=True)
    run.serve(settings)
