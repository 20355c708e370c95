"""`annserve node`."""

from typing import Annotated

import typer


def node(
    ray_options: Annotated[
        list[str] | None, typer.Argument(metavar="[-- RAY_OPTION...]", help="Passed on to `ray start`.")
    ] = None,
    join: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="The head to join.", show_default="be the head")
    ] = None,
    host: Annotated[
        str, typer.Option(help="This node's address. Others cannot reach the default.")
    ] = "127.0.0.1",
    cpus: Annotated[
        int | None, typer.Option(min=0, help="With 0, it takes no shards.", show_default="all")
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return, and leave it running.")] = False,
) -> None:
    """Run a node of a Ray cluster, with its token on and its usage reports and dashboard off.

    Every node needs the same secret in RAY_AUTH_TOKEN. A head listens on port 6379.
    """
    from annserve.cluster.connection import start_node

    options = ([] if detach else ["--block"]) + ([] if cpus is None else [f"--num-cpus={cpus}"])
    start_node(host, join, [*options, *(ray_options or [])])
