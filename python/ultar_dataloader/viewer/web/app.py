"""The viewer's routes, and the server that runs them."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import jinja2
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from ultar_dataloader.errors import UltarError
from ultar_dataloader.storage.storage import cancel_all_requests
from ultar_dataloader.util.threads import Threads
from ultar_dataloader.util.wording import counted, printable, size_text
from ultar_dataloader.viewer.web import page_rows, payloads
from ultar_dataloader.viewer.web.columns import columns_of
from ultar_dataloader.viewer.web.guard import Guard
from ultar_dataloader.viewer.web.pages import Pages, Rendering
from ultar_dataloader.viewer.web.query import PageError, Query, Sample
from ultar_dataloader.viewer.web.ticks import tick_of

_Endpoint = Callable[[Request], Awaitable[Response]]

_DEADLINE_SECONDS = 8
_THREADS_MAX = 256
"""Those that wait for one dataset's server must leave some for the other pages."""

_FORM_BYTES_MAX = 16 << 20
_URL_BYTES_MAX = 1 << 20
"""A state is part of its page's URL, and that of a large mix is long."""


def serve(pages: Pages, listener: socket.socket, token: str) -> None:
    """Until Ctrl-C."""
    config = uvicorn.Config(
        Guard(_Site(pages).app, token),
        http="h11",
        ws="none",
        lifespan="off",
        log_level="error",
        proxy_headers=False,
        h11_max_incomplete_event_size=_URL_BYTES_MAX,
        timeout_graceful_shutdown=1,
    )
    _Server(config).run([listener])


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        cancel_all_requests()
        await super().shutdown(sockets)


class _Site:
    def __init__(self, pages: Pages) -> None:
        self._pages, folder = pages, Path(__file__).parent
        self._templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(folder / "templates"),
            autoescape=True,
            finalize=_as_shown,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters |= {"counted": counted, "size": size_text, "commas": "{:,}".format}
        self._templates.globals |= {"zip": zip, "tick_of": self._tick_of, "columns_of": columns_of}
        self._threads = Threads(_THREADS_MAX)
        names = "batch", "draw", "go", "histograms", "history", "sample", "ticks"
        own = {"/": pages.samples} | {f"/{name}": getattr(pages, name) for name in names}
        posted = {f"/{name}": getattr(pages, name) for name in ("gone", "keys", "ticked")}
        self.app = Starlette(
            routes=[
                *(Route(path, self._page(page)) for path, page in own.items()),
                *(Route(path, self._page(x), methods=["POST"]) for path, x in posted.items()),
                *(Route(path, self._member(show)) for path, show in payloads.ROUTES.items()),
                Mount("/static", StaticFiles(directory=folder / "static")),
            ],
            exception_handlers=dict.fromkeys(
                (HTTPException, OSError, PageError, UltarError), self._failed
            ),
        )

    def _page(self, page: Callable[..., Rendering | Response]) -> _Endpoint:
        async def endpoint(request: Request) -> Response:
            ticks = [await _ticks_in(request)] if request.method == "POST" else []

            def work() -> Response:
                made = page(_query_of(request), *ticks)
                return made if isinstance(made, Response) else self._render(request, made)

            return await self._in_time(work)

        return endpoint

    def _member(self, show: Callable[..., Response]) -> _Endpoint:
        async def endpoint(request: Request) -> Response:
            query = _query_of(request)
            return await self._in_time(
                lambda: show(*self._pages.member(query), query, request.headers)
            )

        return endpoint

    async def _in_time(self, work: Callable[[], Response]) -> Response:
        """Work that is late goes on by itself, and what it opens serves the next request."""
        task = asyncio.wrap_future(self._threads.submit(work))
        try:
            await asyncio.wait([task], timeout=_DEADLINE_SECONDS)
            if task.done():
                return task.result()
        finally:
            task.cancel()
        raise PageError(
            f"The data has not come within {_DEADLINE_SECONDS} seconds. Its server or disk may be "
            "down, or slow. Reload the page to try again.",
            504,
        )

    def _tick_of(self, query: Query, sample: Sample) -> str:
        shelf = self._pages.shelf
        return tick_of(shelf.ids[shelf.number_of(query)], sample)

    def _render(self, request: Request, made: Rendering) -> Response:
        query, shelf = _query_of(request), self._pages.shelf
        name = {str(i): x for i, x in enumerate(shelf.names)}.get(query.text("data"))
        common = {"query": query, "path": request.scope["path"], "name": name or shelf.names[0]}
        common |= {"names": shelf.names, "ids": shelf.ids}
        text = self._templates.get_template(made.template).render(common | made.values)
        return HTMLResponse(text, made.status)

    async def _failed(self, request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            error = PageError("There is no such page.", error.status_code)
        elif not isinstance(error, PageError | UltarError):
            error = PageError(f"The data cannot be read: {getattr(error, 'strerror', '')}.", 502)
        status = getattr(error, "status", 422)
        return self._render(request, Rendering("error.html", {"problem": error}, status))


def _query_of(request: Request) -> Query:
    """A key need not be UTF-8."""
    return Query(
        dict(parse_qsl(request.scope["query_string"].decode("latin-1"), errors="surrogateescape")),
        page_rows.PARAMETERS,
    )


def _as_shown(value: Any) -> Any:
    """Markup is of our own making, and is no plain `str`."""
    return printable(value, keep="\n\t") if type(value) in (str, bytes) else value


async def _ticks_in(request: Request) -> list[str]:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > _FORM_BYTES_MAX:
            raise PageError("Those are too many keys for one list.", 413)
    return [value for name, value in parse_qsl(body.decode("latin-1")) if name == "tick"]
