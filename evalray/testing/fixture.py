"""What the `assert_eval` fixture gives."""

import itertools
import re
from pathlib import Path
from typing import Any

import pytest

from evalray.api.evaluate import evaluate
from evalray.api.run import Run
from evalray.core.errors import RunUnfinished, UsageError
from evalray.core.reducers import UNASKED
from evalray.core.values import digest
from evalray.reports.text import inert
from evalray.results.gates import Gates
from evalray.results.view import View
from evalray.store.tables import Tables
from evalray.testing.plugin import PROPERTY
from evalray.testing.verdict import judge


class AssertEval:
    def __init__(self, request: pytest.FixtureRequest, folders: pytest.TempPathFactory) -> None:
        self._request = request
        self._folders = folders
        self._calls = itertools.count()

    def __call__(
        self,
        task: Any = None,
        *arguments: Any,
        thresholds: Any = None,
        max_errors: float | None = None,
        max_cost: float | None = None,
        against: Any = None,
        margin: Any = None,
        no_new_failures: bool = False,
        reduce: str = UNASKED,
        cluster_by: str | None = None,
        **options: Any,
    ) -> Run:
        """In place of a task it takes a `Run`, or any result that has one as its `run`."""
        __tracebackhide__ = True
        gates = Gates(
            thresholds={} if thresholds is None else thresholds,
            max_errors=max_errors or 0,
            max_cost=max_cost,
            against=against._location if isinstance(against, Run) else against,
            margin=margin,
            no_new_failures=no_new_failures,
        )
        view, run, stopped = View(reduce=reduce, cluster_by=cluster_by), getattr(task, "run", None), ""
        if not isinstance(run, Run):
            options["out"] = options.get("out") or self._folder()
            try:
                run = evaluate(task, *arguments, **options)
            except RunUnfinished as stop:
                stopped = inert(
                    f"The evaluation stopped early, so it cannot pass. {stop}\nResults: {stop.path}"
                )
        elif arguments or options:
            raise UsageError("assert_eval was given a run that has ended. Give only gates with it.")
        if stopped:  # Outside the handler, or pytest would show the exception's chain too.
            pytest.fail(stopped, pytrace=False)
        assert isinstance(run, Run)
        verdict = judge(Tables(run._folder), gates, view)
        self._request.node.user_properties.append((PROPERTY, verdict.summary))
        if verdict.failure:
            pytest.fail(verdict.failure, pytrace=False)
        return run

    def _folder(self) -> Path:
        """Its own for each call of each test, so that no two of xdist's workers write to one."""
        config, node = self._request.config, self._request.node
        name = re.sub(r"[^A-Za-z0-9_]+", "-", node.name)[:40].strip("-")
        if not config.getoption("evalray_reuse"):
            return self._folders.mktemp(f"{name}-run")
        if not hasattr(config, "cache"):
            raise UsageError("--evalray-reuse needs pytest's cache. Leave out -p no:cacheprovider.")
        key = digest(node.nodeid, str(next(self._calls)))[:12]
        folder: Path = config.cache.mkdir("evalray") / f"{name}-{key}"
        return folder
