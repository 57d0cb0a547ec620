"""Who may look, who may change, and what a browser may do with a page."""

import base64
import hashlib
import hmac
import re
from urllib.parse import parse_qsl, quote, urlencode

from starlette.datastructures import ImmutableMultiDict
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp

from celery_wire.dashboard.options import Options
from celery_wire.dashboard.rendering import TEMPLATES, render

_LARGEST_FORM = 2**20
# The page that refuses a request cannot load a style sheet, as that needs the token too.
_REFUSAL_STYLE = TEMPLATES.get_template("refused.css").render()
_STYLE_DIGEST = base64.b64encode(hashlib.sha256(_REFUSAL_STYLE.encode()).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' 'sha256-{_STYLE_DIGEST}'; "
        "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Access(BaseHTTPMiddleware):
    """Stands before every route. It sets `request.state.csrf`, and for a POST `.form`."""

    def __init__(self, app: ASGIApp, options: Options) -> None:
        super().__init__(app)
        self._options = options
        # A cookie goes to every port of its host, so it does not hold the token itself.
        self._cookie, self._csrf = (
            hmac.new(_bytes(options.token), use, "sha256").hexdigest() for use in (b"in", b"csrf")
        )

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        request.state.csrf = self._csrf
        is_open = request.scope["path"] == "/metrics" and request.method in ("GET", "HEAD")
        response = None if is_open else await self._intercept(request)
        response = response or await call_next(request)
        is_file = "etag" in response.headers
        response.headers["Cache-Control"] = "private, no-cache" if is_file else "no-store"
        response.headers.update(_HEADERS)
        return response

    async def _intercept(self, request: Request) -> Response | None:
        """None lets the request through."""
        is_looking = request.method in ("GET", "HEAD")
        if is_looking and "token" in request.query_params:
            if not _is_same(request.query_params["token"], self._options.token):
                return _refusal(401, "That token is not this dashboard's.")
            return self._sign_in(request)
        if not self._is_signed_in(request):
            return _refusal(401, "This dashboard needs its token.")
        return None if is_looking else await self._check_change(request)

    def _is_signed_in(self, request: Request) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _is_same(bearer, self._options.token):
            return True
        return _is_same(request.cookies.get(_cookie_name(request), ""), self._cookie)

    def _sign_in(self, request: Request) -> Response:
        """Redirect, so that the token leaves the address bar."""
        rest = urlencode([(k, v) for k, v in request.query_params.multi_items() if k != "token"])
        # To a browser, a path that starts with two slashes names another host.
        path = quote("/" + request.scope["path"].lstrip("/"))
        response = RedirectResponse(f"{path}?{rest}" if rest else path, 303)
        # Not "strict": a link that is followed from another site would then arrive without it.
        is_secure = request.scope["scheme"] == "https"
        response.set_cookie(
            _cookie_name(request), self._cookie, httponly=True, samesite="lax", secure=is_secure
        )
        return response

    async def _check_change(self, request: Request) -> Response | None:
        if self._options.read_only:
            return _refusal(403, "This dashboard is read-only.")
        if not _is_same_origin(request):
            return _refusal(403, "A change must come from one of the dashboard's own pages.")
        body = b""
        async for part in request.stream():
            if len(body := body + part) > _LARGEST_FORM:
                return _refusal(413, "That form is too large.")
        request.state.form = ImmutableMultiDict(parse_qsl(body.decode(errors="replace")))
        if not _is_same(request.state.form.get("csrf", ""), self._csrf):
            return _refusal(403, "That form is out of date. Load its page again.")
        return None


def _is_same_origin(request: Request) -> bool:
    """Browsers send the first header only to loopback and over TLS. It holds behind any proxy."""
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    origin = request.headers.get("origin", "").partition("://")[2]
    return bool(origin) and origin == request.headers.get("host")


def _cookie_name(request: Request) -> str:
    """By the port that the browser sees, so that two dashboards on a host keep their own."""
    port = re.search(r":([0-9]{1,5})$", request.headers.get("host", ""))
    return f"celery_wire_{port[1]}" if port else "celery_wire"


def _is_same(given: str, secret: str) -> bool:
    return hmac.compare_digest(_bytes(given), _bytes(secret))


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _refusal(status: int, message: str) -> Response:
    response = render("refused.html", status, message=message, asks_token=status == 401)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
