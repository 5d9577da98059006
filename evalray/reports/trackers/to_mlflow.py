"""MLflow: a run for each line, found again by a tag."""

import os
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, RunTag

from evalray.core.values import digest
from evalray.reports.trackers.lines import Line, Step, held_charts, update

_LINE = "evalray.line"
_BASIS = "evalray.basis/"


def send(
    lines: list[Line], run: str, *, uri: str | None = None, experiment: str | None = None
) -> Iterator[str]:
    client = MlflowClient(uri)
    experiment_id = _experiment(client, experiment)
    added = 0
    for line in lines:
        mark = digest(line.name)
        found = client.search_runs([experiment_id], f"tags.`{_LINE}` = '{mark}'")
        # There are several only if a replacement was cut short. The oldest is then the whole one.
        found.sort(key=lambda each: each.info.start_time)
        held = found[0] if found else None
        tags = held.data.tags if held else {}
        bases = {name.removeprefix(_BASIS): value for name, value in tags.items() if name.startswith(_BASIS)}
        change = update(held_charts(bases, partial(_history, client, held)), line.charts)
        target, scalars = held, change.new
        if held is None or change.replaces:
            name = held.info.run_name if held else line.name
            target = client.create_run(experiment_id, tags=tags | {_LINE: mark}, run_name=name)
            scalars = change.scalars
        assert target is not None
        stated = line.tags | {_BASIS + chart.key: chart.basis for chart in change.charts}
        changed = [RunTag(name, value) for name, value in stated.items() if tags.get(name) != value]
        now = int(time.time() * 1000)
        metrics = [Metric(name, value, now, int(step)) for name, step, value in scalars]
        # Tags go first, since a metric is found again by its tag.
        client.log_batch(target.info.run_id, tags=changed, synchronous=True)
        client.log_batch(target.info.run_id, metrics=metrics, synchronous=True)
        client.set_terminated(target.info.run_id)
        for each in found:
            if each is not target:
                client.delete_run(each.info.run_id)
        if change.replaces:
            yield f"A figure of {line.name} changed, so a new MLflow run has replaced the old one."
        added += len(change.new)
    yield f"MLflow at {client.tracking_uri} has the figures. New values: {added:,}."


def _experiment(client: Any, name: str | None) -> str:
    if name is None and (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")):
        return chosen
    name = name or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "evalray"
    found = client.get_experiment_by_name(name)
    return str(found.experiment_id if found else client.create_experiment(name))


def _history(client: Any, run: Any, metric: str) -> dict[Step, float]:
    if metric not in run.data.metrics:
        return {}
    return {each.step: each.value for each in client.get_metric_history(run.info.run_id, metric)}
