"""Listen, and keep the workers running until a signal stops them."""

import os
import signal
import socket
import sys
import tempfile
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from threadpoolctl import threadpool_limits
from uvicorn.supervisors import Multiprocess

from annserve.errors import InvalidInputError
from annserve.server.catalog import check_path
from annserve.server.protocol import Protocol
from annserve.server.settings import Settings

GRACE_SECONDS = 20  # for requests in flight at a stop

_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "loggers": {
        "annserve": {"handlers": ["stderr"], "level": "INFO"},
        "uvicorn": {"handlers": ["stderr"], "level": "WARNING"},
    },
}


def serve(settings: Settings) -> None:
    check_path(settings.path)
    with _listen(settings) as listener, tempfile.TemporaryDirectory(prefix="annserve-") as shared:
        if settings.workers > 1:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared
        config = uvicorn.Config(
            partial(_worker_app, settings, Path(shared)),
            factory=True,
            workers=settings.workers,
            lifespan="on",
            http=Protocol,
            ws="none",
            log_config=_LOGGING,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than a load balancer's usual 60 s, so that it closes first
            timeout_graceful_shutdown=GRACE_SECONDS,
            timeout_worker_healthcheck=60,  # compiling kernels can hold a worker's interpreter
        )
        # uvicorn raises the signal again once it has stopped. That must unwind this block, not kill us.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        with suppress(KeyboardInterrupt):
            print(f"Serving {settings.path} at http://{host}:{listener.getsockname()[1]}", flush=True)
            if settings.workers > 1:
                Multiprocess(config, [listener]).run()
            else:
                uvicorn.Server(config).run([listener])
    # Python waits for its threads at exit, and a search that outlived the grace period cannot be interrupted.
    deadline = threading.Timer(2, os._exit, [0])
    deadline.daemon = True
    deadline.start()


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise InvalidInputError(f"cannot listen: {error.strerror}; choose another --port or --host") from None


def _worker_app(settings: Settings, shared: Path) -> Any:
    # Imported here because prometheus_client reads its variable on import.
    from annserve.server.app import App

    # A small query needs the interpreter several times, and by default waits 5 ms each time behind a batch.
    sys.setswitchinterval(0.0002)
    # After the small product that codes a write, BLAS's threads would spin on every core, waiting for more.
    threadpool_limits(1)
    return App(settings, shared)
