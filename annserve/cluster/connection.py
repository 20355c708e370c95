"""Starting and joining Ray, always with its token on and with nothing sent outside the cluster."""

import importlib.util
import os
import socket
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from annserve.errors import AnnserveError, InvalidInputError, UnavailableError

_SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "none",  # or a head would still report that its reports are off
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # which would take SIGTERM from the server
}
_DEFAULTS = {
    # A task on a host that went silent fails only when its connection does, by default after seven minutes.
    "RAY_grpc_client_keepalive_time_ms": "60000",
    "RAY_grpc_client_keepalive_timeout_ms": "30000",
    # Queries and hits are read once, so they go in the call itself. Past 100 kB, Ray would put each in its
    # object store, which costs a quarter of a search of 1,000.
    "RAY_max_direct_call_object_size": str(8 * 2**20),
}
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_connecting = threading.Lock()


class Node(NamedTuple):
    id: str
    cpus: int
    memory: int


def connect(address: str) -> Any:
    """The `ray` module, connected to the cluster at HOST:PORT, of which this machine must be a node."""
    head = _split(address)
    with _connecting:
        _configure(joining=False)
        import ray

        if ray.is_initialized():
            return ray
        try:
            socket.create_connection(head, timeout=5).close()  # Ray itself would try for minutes
            ray.init(address, log_to_driver=False, logging_level="ERROR")
        except (OSError, RuntimeError, ray.exceptions.RayError) as error:
            raise UnavailableError(
                f"cannot join Ray at {address}: {last_line(error)}. This machine must run one of its nodes "
                "(`annserve node`), with the same token",
                code="ray_unreachable",
            ) from None
    return ray


def working_nodes(ray: Any) -> list[Node]:
    """Those that offer CPUs. A head that is started with none holds no shard."""
    alive = ((node["NodeID"], node["Resources"]) for node in ray.nodes() if node["Alive"])
    nodes = sorted(Node(id, int(has["CPU"]), int(has["memory"])) for id, has in alive if has.get("CPU"))
    if not nodes:
        raise UnavailableError("no node of the Ray cluster offers a CPU; start a worker", code="no_workers")
    return nodes


def start_node(host: str, join: str | None, options: Sequence[str]) -> None:
    """Run `ray start`, as the head or else as a worker that joins one."""
    _configure(joining=bool(join))
    if join:
        if _split(join)[0] in _LOOPBACK or host in _LOOPBACK:
            raise InvalidInputError(
                "Ray joins no worker over loopback; start both nodes with a --host that the other can reach"
            )
        role = [f"--address={join}"]
    else:
        role = ["--head", "--include-dashboard=false"]
        # Even with its reports off, a head asks the clouds' metadata services where it runs, unless it
        # finds this file.
        if not (marker := Path("~/ray_bootstrap_config.yaml").expanduser()).exists():
            marker.write_text("# From `annserve node`: keeps Ray from calling cloud metadata services.\n{}\n")
    from ray._private import services
    from ray.scripts.scripts import cli

    # A worker would otherwise look up the route to a public DNS server, though it has been told its address.
    services.node_ip_address_from_perspective = lambda address=None: host
    cli(["start", "--disable-usage-stats", f"--node-ip-address={host}", *role, *options])


def last_line(error: BaseException) -> str:
    """Ray's errors carry whole tracebacks."""
    return str(error).strip().rpartition("\n")[2].rstrip(".")


def _configure(*, joining: bool) -> None:
    """Ray reads these when it is imported."""
    if importlib.util.find_spec("ray") is None:
        raise AnnserveError("Ray is not installed; run pip install '.[ray]' in a clone", code="missing_extra")
    token_file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
    if not (os.environ.get("RAY_AUTH_TOKEN", "").strip() or token_file.is_file()):
        raise InvalidInputError(
            "whoever reaches Ray can run code on it, so it needs a token: set RAY_AUTH_TOKEN to the same "
            "secret on every node, such as the output of `openssl rand -hex 32`"
        )
    os.environ.update({**_DEFAULTS, **os.environ, **_SETTINGS})
    # With this on, Ray finds its address by the route to a public DNS server, and binds that in place of
    # loopback. Only a worker has to have it on.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = str(int(joining))


def _split(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.netloc == address and parts.hostname and parts.port:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InvalidInputError(f"a Ray address is its head's HOST:PORT, not {address!r:.60}", field="ray")
