"""Weights & Biases: a run for each line, resumed by its id.

An offline run cannot be asked what it holds, so what was sent is noted in the evalray run's own folder.
"""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

import wandb

from evalray.core.values import digest, grouped
from evalray.reports.trackers.lines import Chart, Line, update
from evalray.store.folder import Folder
from evalray.store.layout import TRACKERS

# W&B's own step must rise, and it drops what comes out of order. A metric may take any value.
_AXIS = "step"


@dataclass
class _Sent:
    id: str
    charts: list[Chart] = field(default_factory=list)
    is_whole: bool = True
    """False while points are on their way, since a failure leaves unknown how many of them arrived."""


def send(
    lines: list[Line], run: str, *, project: str | None = None, entity: str | None = None
) -> Iterator[str]:
    folder, added = Folder(run), 0
    settings = wandb.setup().settings
    if settings.mode == "disabled":
        yield "Weights & Biases is disabled by its own settings, so nothing was sent to it."
        return
    project, entity = project or settings.project or "evalray", entity or settings.entity
    for line in lines:
        path = f"{TRACKERS}/wandb-{digest(settings.base_url, entity or '', project, line.name)}.json"
        sent = _read(folder, path)
        change = update(sent.charts, line.charts)
        scalars = change.new
        if change.replaces or not sent.is_whole:
            cause = "A figure changed" if sent.is_whole else "The last sending was cut short"
            yield f"{cause}, so {line.name} has a new W&B run. You can delete the one with the id {sent.id}."
            sent, scalars = _Sent(_new_id()), change.scalars
        if not scalars:
            continue
        target = wandb.init(
            project=project,
            entity=entity,
            id=sent.id,
            resume="allow",
            name=line.name,
            group=line.name,
            job_type="eval",
            settings=wandb.Settings(
                console="off", disable_git=True, x_disable_stats=True, x_save_requirements=False
            ),
        )
        _write(folder, path, _Sent(sent.id, change.charts, is_whole=False))
        target.config.update(line.tags, allow_val_change=True)
        target.define_metric("*", step_metric=_AXIS)
        for step, some in grouped(scalars, lambda each: each[1]).items():
            target.log({_AXIS: step} | {name: value for name, _, value in some})
        target.finish()
        _write(folder, path, _Sent(sent.id, change.charts))
        added += len(change.new)
    offline = " It is offline: wandb sync uploads them." if settings.mode == "offline" else ""
    yield f"The W&B project {project} has the figures. New values: {added:,}.{offline}"


def _new_id() -> str:
    return os.urandom(8).hex()


def _read(folder: Folder, path: str) -> _Sent:
    if not folder.is_file(path):
        return _Sent(_new_id())
    try:
        fields = json.loads(folder.read_bytes(path))
        return _Sent(**fields | {"charts": [Chart(**each) for each in fields["charts"]]})
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{folder.describe(path)} is damaged. Delete it to start a new W&B run") from None


def _write(folder: Folder, path: str, sent: _Sent) -> None:
    folder.write_bytes(path, json.dumps(asdict(sent)).encode())
