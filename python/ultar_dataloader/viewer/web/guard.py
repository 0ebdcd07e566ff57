"""`Guard`: lets only the user's own browser in, and tells it to run nothing of the data's."""

import secrets
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; img-src 'self'; media-src 'self'; style-src 'self'; "
        "script-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Without the token, any user of the machine could look, and any page whose name leads here."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._interception(Request(scope)) or self._app)(scope, receive, send_guarded)

    def _interception(self, request: Request) -> Response | None:
        # A cookie goes to every port of its host, and another viewer may be on one.
        cookie = f"ultar-token-{request.scope['server'][1]}"
        if self._is_token(request.query_params.get("token", "")):
            rest = request.url.remove_query_params("token").query
            path = "/" + quote(request.scope["path"].lstrip("/"))
            response = RedirectResponse(f"{path}?{rest}" if rest else path, 303)
            response.set_cookie(cookie, self._token, httponly=True)
            return response
        if self._is_token(request.cookies.get(cookie, "")):
            return None
        return PlainTextResponse("Open the address with the token that the command printed.", 403)

    def _is_token(self, given: str) -> bool:
        return secrets.compare_digest(ascii(given), ascii(self._token))
