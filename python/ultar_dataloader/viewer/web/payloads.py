"""Answers with a payload's bytes, or with a small picture of it. Neither can run as a page."""

import base64
import html
import re
import textwrap
from collections.abc import Callable, Iterator
from typing import IO
from urllib.parse import quote

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response, StreamingResponse

from ultar_dataloader.decode.extensions import IMAGES
from ultar_dataloader.util.wording import printable
from ultar_dataloader.viewer.web import pictures, recordings
from ultar_dataloader.viewer.web.query import Query

_TYPES = {
    **{x: f"image/{x}" for x in ("avif", "bmp", "gif", "jpeg", "png", "webp")},
    **{x: f"audio/{x}" for x in ("aac", "flac", "ogg", "wav")},
    **{x: f"video/{x}" for x in ("mp4", "webm")},
    **dict.fromkeys(("jpg", "jfif"), "image/jpeg"),
    **dict.fromkeys(("oga", "opus"), "audio/ogg"),
    **dict.fromkeys(("m4v", "mov"), "video/mp4"),
    "m4a": "audio/mp4",
    "mp3": "audio/mpeg",
    "mkv": "video/webm",
    "ogv": "video/ogg",
}
"""The only ones that a browser is asked to show. SVG and HTML are not among them."""

_KINDS = {
    **{extension: media_type.partition("/")[0] for extension, media_type in _TYPES.items()},
    **dict.fromkeys(IMAGES, "image"),
    **dict.fromkeys(("aif", "aiff", "amr", "au", "caf", "mka", "sph", "w64", "wma", "wv"), "audio"),
    **dict.fromkeys(("3gp", "avi", "flv", "m2ts", "mpeg", "mpg", "mts", "wmv"), "video"),
}

_INERT = {"Content-Security-Policy": "sandbox; default-src 'none'"}

_PIECE_BYTES = 1 << 20


def kind_of(field: str) -> str:
    return _KINDS.get(field.rpartition(".")[2], "bytes")


def payload(file: IO[bytes], size: int, name: bytes, query: Query, asked: Headers) -> Response:
    media_type = _TYPES.get(name.rpartition(b".")[2].lower().decode(errors="replace"))
    manner = "inline" if media_type and not query.text("download") else "attachment"
    file_name = quote(printable(name.rpartition(b"/")[2]), safe="")
    headers = _INERT | {"Content-Disposition": f"{manner}; filename*=UTF-8''{file_name}"}
    start, stop, status = 0, size, 200
    found = re.fullmatch(r"bytes=([0-9]{0,19})-([0-9]{0,19})", asked.get("range", ""))
    if found and any(found.groups()):
        first, last = found.groups()
        start = int(first) if first else max(0, size - int(last))
        stop = min(size, int(last) + 1) if first and last else size
        if start >= stop:
            return Response(status_code=416, headers={"Content-Range": f"bytes */{size}"})
        status, headers["Content-Range"] = 206, f"bytes {start}-{stop - 1}/{size}"
    headers |= {"Accept-Ranges": "bytes", "Content-Length": str(stop - start)}
    file.seek(start)
    # A damaged member must fail before the answer has begun.
    opening = file.read(min(stop - start, _PIECE_BYTES))

    def pieces() -> Iterator[bytes]:
        yield opening
        while piece := file.read(min(stop - file.tell(), _PIECE_BYTES)):
            yield piece

    return StreamingResponse(pieces(), status, headers, media_type or "application/octet-stream")


def picture(file: IO[bytes], size: int, _: bytes, query: Query, __: Headers) -> Response:
    """A picture that cannot be shown gives one of the reason."""
    side = query.whole("side", 384, least=16, most=4096)
    try:
        shown, _note = pictures.visible(file, size, side=side)
    except Exception as error:
        # Codecs have errors of their own.
        return _notice(str(getattr(error, "cause", "") or error))
    return Response(pictures.encoded(shown), headers=_INERT, media_type="image/jpeg")


def preview(file: IO[bytes], size: int, _: bytes, query: Query, __: Headers) -> Response:
    """For players.js."""
    note, shown, is_damaged = recordings.preview(file, size, is_audible="audible" in query.given)
    text = shown and base64.b64encode(pictures.encoded(shown)).decode()
    values = {"note": printable(note), "is_damaged": is_damaged, "picture": text}
    return JSONResponse(values, headers=_INERT)


ROUTES: dict[str, Callable[[IO[bytes], int, bytes, Query, Headers], Response]] = {
    "/payload": payload,
    "/picture": picture,
    "/preview": preview,
}


def _notice(text: str) -> Response:
    lines = textwrap.wrap(printable(f"Not shown: {text}"), 26, max_lines=9)
    spans = "".join(f'<tspan x="12" dy="20">{html.escape(line)}</tspan>' for line in lines)
    return Response(
        '<svg xmlns="http://www.w3.org/2000/svg" width="240" height="200" viewBox="0 0 240 200">'
        f'<text y="6" font-family="sans-serif" font-size="15" fill="#d1493f">{spans}</text></svg>',
        headers=_INERT,
        media_type="image/svg+xml",
    )
