"""The viewer's routes, which `evalray.reports.html.routes` lists. All reading is done on threads."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from typing import Any, TypeVar

from aiohttp import web
from pydantic import ValidationError

from evalray.core.errors import UsageError
from evalray.core.values import storable, to_json
from evalray.reports.html import routes, served
from evalray.reports.html.case_query import CaseQuery
from evalray.reports.viewer.catalog import Catalog
from evalray.reports.viewer.guards import OF_A_PAGE, add_headers, guarded
from evalray.reports.viewer.open_run import Snapshot

T = TypeVar("T")

# Each kind of slow request waits only for its own kind, and few run at once, which bounds their memory.
_THREADS = {"quick": 16, "search": 2, "analysis": 1}
_MOST_WORDS = 32


def make_app(catalog: Catalog) -> web.Application:
    viewer = _Viewer(catalog)
    app = web.Application(middlewares=[guarded])
    app.router.add_get(routes.RUNS, viewer.runs)
    app.router.add_get(routes.compare(), viewer.compare)
    for ending, handler in {
        "": viewer.run,
        "part": viewer.part,
        "cases": viewer.cases,
        "case": viewer.case,
    }.items():
        app.router.add_get("/runs/{name:.+}/" + ending, handler)
    app.router.add_get("/runs/{name:.+}", viewer.to_run)
    app.on_response_prepare.append(add_headers)
    app.on_cleanup.append(viewer.close)
    return app


class _Viewer:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._pools = {kind: ThreadPoolExecutor(n, f"evalray-view-{kind}") for kind, n in _THREADS.items()}
        self._live = files(__package__).joinpath("live.js").read_text("utf-8")

    async def close(self, _app: web.Application) -> None:
        for pool in self._pools.values():
            pool.shutdown(wait=False, cancel_futures=True)

    async def runs(self, request: web.Request) -> web.Response:
        runs, version = await self._on("quick", self._catalog.listing)
        _unless_held(request, version)
        place = self._catalog.root.uri
        return _page(
            await self._on("quick", lambda: served.render_runs(place, runs, self._script(version))), version
        )

    async def run(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        run = await self._on("quick", lambda: self._catalog.run(name))
        _unless_held(request, (await self._on("quick", run.latest)).version)

        def draw(now: Snapshot) -> web.Response:
            return _page(
                served.render_run(name, now.tables, now.report(), self._script(now.version)), now.version
            )

        return await self._on("quick", lambda: run.read(draw))

    async def to_run(self, request: web.Request) -> web.Response:
        """A page's own requests are relative to its last slash."""
        raise web.HTTPFound(routes.run(request.match_info["name"]))

    async def part(self, request: web.Request) -> web.Response:
        return _text(await self._read("analysis", request, lambda now: now.part(request.query)), "text/html")

    async def cases(self, request: web.Request) -> web.Response:
        query = _case_query(request)
        return _json(
            await self._read("search" if query.patterns else "quick", request, lambda now: now.cases(query))
        )

    async def case(self, request: web.Request) -> web.Response:
        dataset, name = request.query.get("dataset", "0"), request.query.get("case")
        if name is None or not dataset.isdecimal():
            raise UsageError("Name a case, as in case?dataset=0&case=ID.")
        found = await self._read("quick", request, lambda now: now.case(int(dataset), name))
        if found is None:
            raise web.HTTPNotFound(text=storable(f'This run has no case "{name}".'))
        return _json(found)

    async def compare(self, request: web.Request) -> web.Response:
        runs, _ = await self._on("quick", self._catalog.listing)
        records = {run.name: run.record for run in runs if run.record}

        def draw() -> str:
            return served.render_comparison(
                records, request.query, lambda n: self._catalog.run(n).refresh().tables
            )

        is_chosen = request.query.get("a") and request.query.get("b")
        return _page(await self._on("analysis" if is_chosen else "quick", draw))

    async def _read(self, pool: str, request: web.Request, answer: Callable[[Snapshot], T]) -> T:
        return await self._on(pool, lambda: self._catalog.run(request.match_info["name"]).read(answer))

    async def _on(self, pool: str, work: Callable[[], T]) -> T:
        """Work that still waits when its request is given up is never done."""
        return await asyncio.wrap_future(self._pools[pool].submit(work))

    def _script(self, version: str) -> str:
        return f"{self._live}\nkeepCurrent({json.dumps(_tag(version))});"


def _case_query(request: web.Request) -> CaseQuery:
    try:
        query = CaseQuery.parse(request.query)
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{first['loc'][0]}: {first['msg']}.") from None
    if len(query.patterns) > _MOST_WORDS:
        raise UsageError(f"A search takes at most {_MOST_WORDS} words. Leave some out.")
    return query


def _tag(version: str) -> str:
    return f'"{version}"'


def _unless_held(request: web.Request, version: str) -> None:
    if request.headers.get("If-None-Match") == _tag(version):
        raise web.HTTPNotModified


def _page(html: str, version: str | None = None) -> web.Response:
    response = _text(html, "text/html")
    response.headers.update(OF_A_PAGE)
    response.etag = version
    return response


def _json(value: Any) -> web.Response:
    return _text(to_json(value), "application/json")


def _text(text: str, kind: str) -> web.Response:
    return web.Response(text=storable(text), content_type=kind)
