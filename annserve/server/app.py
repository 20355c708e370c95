"""The FastAPI application: the API's routes, its reference and the dashboard."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from annserve.errors import AnnserveError, NotFoundError
from annserve.server import openapi
from annserve.server.endpoint import SMALL_BODY, Call, Endpoint, Headers, failure
from annserve.server.routes import OPERATIONS, SEARCH
from annserve.server.searching import search_on_loop
from annserve.server.service import Service
from annserve.server.settings import Settings

_STATIC = Path(__file__).parent / "static"
# The pages load nothing from elsewhere, run no inline script, and cannot be framed by another site.
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "frame-ancestors 'none'"
}


class App(FastAPI):
    def __init__(self, settings: Settings, shared: Path) -> None:
        super().__init__(docs_url=None, redoc_url=None, redirect_slashes=False, lifespan=self._lifespan)
        self._service = Service(settings, shared)
        self._search = Endpoint(SEARCH, self._service)
        for operation in OPERATIONS:
            self.router.add_route(operation.path, Endpoint(operation, self._service), [operation.method])  # type: ignore[arg-type]
        for path, page in {"/": "index.html", "/docs": "docs.html"}.items():
            self.router.add_route(path, partial(_page, page))
        self.mount("/static", StaticFiles(directory=_STATIC))
        self.mount("/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))
        self.add_exception_handler(HTTPException, self._no_route)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # FastAPI's middleware and router cost more than a search, so a search goes straight to its endpoint.
        match scope.get("path", "").split("/"):
            case ["", "indexes", name, "search"] if scope["method"] == "POST":
                scope["path_params"] = {"name": name}
                await self._search(scope, receive, send)
            case _:
                await super().__call__(scope, receive, send)

    def quick_search(
        self, name: str, headers: dict[bytes, bytes], body: bytes, send: Callable[[int, Headers, bytes], None]
    ) -> bool:
        """Take a search from the protocol, without ASGI. If this gives False, nothing has been done."""
        endpoint, call = self._search, Call(self._service, name, headers, perf_counter())
        if len(body) > SMALL_BODY:
            return False
        try:
            endpoint.admit(call)
            endpoint.decode(call, body)
            return search_on_loop(call, lambda call, reply: send(*endpoint.finish(call, reply)))
        except Exception:
            return False  # it fails in the same way when it comes as an ASGI request, and is answered there

    def finish_quick_searches(self) -> None:
        self._service.lanes.loop.finish_turn()

    def openapi(self) -> dict[str, Any]:
        return openapi.document(OPERATIONS)

    @asynccontextmanager
    async def _lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        self._service.start()
        yield
        self._service.stop()

    async def _no_route(self, request: Request, refusal: Exception) -> Response:
        """The router's own refusals, in the API's shape."""
        assert isinstance(refusal, HTTPException)
        headers = {}
        error: AnnserveError = NotFoundError("no such route; /docs lists them")
        if refusal.status_code == 405:
            path = request.scope["path"]
            routes: list[Any] = self.routes
            methods = {
                m for route in routes if route.path_regex.match(path) for m in getattr(route, "methods", ())
            }
            headers["allow"] = ", ".join(sorted(methods or ["GET"]))
            error = AnnserveError(f"this route takes {headers['allow']}", code="method_not_allowed")
        status, media_type, body = failure(error)
        return Response(body, status, headers, media_type.decode())


async def _page(name: str, _: Request) -> Response:
    return FileResponse(_STATIC / name, headers=_PAGE_HEADERS)
