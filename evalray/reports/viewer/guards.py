"""What every request must meet, and what every answer carries."""

import re

from aiohttp import web
from aiohttp.typedefs import Handler

from evalray.core.errors import EvalrayError, UsageError
from evalray.core.secrets import redact
from evalray.core.values import storable
from evalray.reports.viewer.catalog import NoSuchRun
from evalray.reports.viewer.confined import OutsideFolder

# Any port, since a tunnel may have its own. A site that points its name at this machine sends that name.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_STATUSES = {NoSuchRun: 404, OutsideFolder: 403, UsageError: 400}
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_POLICY = "Content-Security-Policy"
OF_A_PAGE = {_POLICY: "frame-ancestors 'none'"}
"""A page states the rest of its policy itself, with the hashes of its script and style."""


@web.middleware
async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Errors are plain text, since they can quote a request or a run."""
    if not _LOOPBACK.fullmatch(request.headers.get("Host", "")):
        raise web.HTTPForbidden(text="The viewer answers only to the names localhost and 127.0.0.1.")
    # Another site cannot read an answer, but could learn from how long a search takes.
    is_foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    if is_foreign and request.headers.get("Sec-Fetch-Dest") != "document":
        raise web.HTTPForbidden(text="Another site may link to the viewer, and may not fetch from it.")
    try:
        return await handler(request)
    except EvalrayError as error:
        status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)
        return web.Response(status=status, text=storable(redact(str(error))))


async def add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers.setdefault(_POLICY, "default-src 'none'; frame-ancestors 'none'")
