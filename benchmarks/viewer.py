"""A large run in the viewer, timed in a real browser."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow.parquet as pq

from benchmarks.analysis import answered
from benchmarks.commands import EVALRAY, peak_mb, start
from benchmarks.figures import Figure

if TYPE_CHECKING:
    from playwright.sync_api import Page

# In the page, since Playwright's own waits look only every 100 ms or more.
_IS_DRAWN = """(count) => document.getElementById("cases").ariaBusy === "false"
    && document.querySelector("[data-kind=all]").textContent.trim().endsWith(` ${count}`)
    && document.querySelector("#detail h3")"""
_FOLLOW = "(link) => new Promise((followed) => { onhashchange = () => followed(); location.hash = link; })"


def viewer(folder: Path, size: int = 1_000_000) -> Iterator[Figure]:
    """Opens a run in a viewer that has just started, and pages, filters and searches it in Chromium."""
    return browsed(answered(folder, size, "a"), size)


def browsed(run: Path, size: int) -> Iterator[Figure]:
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        sys.exit("chromium is not on PATH.")
    case_id = pq.read_table(run / "outcomes", columns=["case_id"])["case_id"][-1].as_py()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"]).new_page()
        started = time.perf_counter()
        with start(EVALRAY, "view", run, "--port", "0") as server:
            try:
                assert server.stdout
                if not (address := server.stdout.readline().strip()):
                    sys.exit(f"evalray view did not start:\n{server.communicate()[1]}")
                yield Figure("start of the command (s)", time.perf_counter() - started)
                yield from _steps(page, address, size, case_id)
                yield Figure("the server's peak (MB)", peak_mb(server.pid), at_most=1000)
            finally:
                server.terminate()


def _steps(page: "Page", address: str, size: int, case_id: str) -> Iterator[Figure]:
    def seconds(act: Callable[[], object], count: int) -> float:
        """Until the list and its first case are drawn. A time counts only if the count is right."""
        started = time.perf_counter()
        act()
        page.wait_for_function(_IS_DRAWN, arg=f"{count:,}")
        return time.perf_counter() - started

    def follow(link: str) -> Callable[[], object]:
        return lambda: page.evaluate(_FOLLOW, f"#cases?{link}")

    yield Figure(
        "open: overview, list and first case (s)", seconds(lambda: page.goto(address), size), at_most=3
    )
    filters = {
        "next page": ("page=1", size),
        "last page": (f"page={size}", size),
        "passes": ("kind=pass", size),
        "one evaluator": ("evaluator=exact", size),
        "one topic": ("key=topic&value=7", len(range(7, size, 100))),
    }
    for name, (link, count) in filters.items():
        yield Figure(f"{name} (s)", seconds(follow(link), count), at_most=0.5)
    searches = {
        "one case's id": (f"search={case_id}", 1),
        "two words in every case": ("search=LOREM+ipsum", size),
    }
    for name, (link, count) in searches.items():
        yield Figure(f"search for {name} (s)", seconds(follow(link), count), at_most=3)
