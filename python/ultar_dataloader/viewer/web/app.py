"""The viewer's routes, and the server that runs them."""

import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote_to_bytes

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
from ultar_dataloader.util.wording import counted, printable, quoted, size_text
from ultar_dataloader.viewer.web import payloads
from ultar_dataloader.viewer.web.guard import Guard
from ultar_dataloader.viewer.web.pages import Pages, Rendering
from ultar_dataloader.viewer.web.query import PageError, Query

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
        self._templates.globals["zip"] = zip
        own = {"/": pages.samples} | {
            f"/{name}": getattr(pages, name)
            for name in ("batch", "draw", "go", "histograms", "history", "sample")
        }
        self.app = Starlette(
            routes=[
                *(Route(path, self._endpoint(page)) for path, page in own.items()),
                Route("/payload", self._payload),
                Route("/picture", self._picture),
                Route("/keys", _keys, methods=["POST"]),
                Mount("/static", StaticFiles(directory=folder / "static")),
            ],
            exception_handlers=dict.fromkeys((HTTPException, PageError, UltarError), self._failed),
        )

    def _endpoint(
        self, page: Callable[[Query], Rendering | Response]
    ) -> Callable[[Request], Response]:
        def endpoint(request: Request) -> Response:
            made = page(_query_of(request))
            return made if isinstance(made, Response) else self._render(request, made)

        return endpoint

    def _payload(self, request: Request) -> Response:
        file, size, name = self._pages.member(query := _query_of(request))
        wanted, is_download = request.headers.get("range", ""), bool(query.text("download"))
        return payloads.payload(file, size, name=name, wanted=wanted, is_download=is_download)

    def _picture(self, request: Request) -> Response:
        file, size, _ = self._pages.member(query := _query_of(request))
        return payloads.picture(file, size, side=query.whole("side", 384, least=16, most=4096))

    def _render(self, request: Request, made: Rendering, status: int = 200) -> Response:
        query, names = _query_of(request), self._pages.names
        number = query.text("data")
        name = dict(zip(map(str, range(len(names))), names, strict=True)).get(number, names[0])
        common = {"query": query, "path": request.scope["path"], "name": name, "names": names}
        text = self._templates.get_template(made.template).render(common | made.values)
        return HTMLResponse(text, 400 if "problem" in made.values and status == 200 else status)

    def _failed(self, request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            problem, status = "There is no such page.", error.status_code
        else:
            problem, status = str(error), getattr(error, "status", 422)
        return self._render(request, Rendering("error.html", {"problem": problem}), status)


def _query_of(request: Request) -> Query:
    """A key need not be UTF-8."""
    return Query(
        dict(parse_qsl(request.scope["query_string"].decode("latin-1"), errors="surrogateescape"))
    )


def _as_shown(value: Any) -> Any:
    """Markup is of our own making, and is no plain `str`."""
    return printable(value, keep="\n\t") if type(value) in (str, bytes) else value


async def _keys(request: Request) -> Response:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > _FORM_BYTES_MAX:
            raise PageError("Those are too many keys for one list.", 413)
    ticks = parse_qsl(body.decode("latin-1"))
    keys = list(dict.fromkeys(unquote_to_bytes(x) for name, x in ticks if name == "key"))
    if not keys:
        raise PageError("No sample is ticked.")
    if broken := [key for key in keys if b"\n" in key or b"\r" in key]:
        raise PageError(
            f"A list cannot hold the key {quoted(broken[0])}. Give it to `delete` by itself."
        )
    headers = {"Content-Disposition": 'attachment; filename="keys.txt"'}
    return Response(b"\n".join([*keys, b""]), headers=headers, media_type="text/plain")
