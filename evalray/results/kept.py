"""Reading a run that `--add` has grown."""

from collections.abc import Collection, Iterator

from evalray.core.values import grouped
from evalray.core.warning import RunWarning
from evalray.store.record import CellRecord, RunRecord
from evalray.store.tables import Tables

_PARTS = {
    "task code": "the task's code",
    "reads": "files that the task reads",
    "settings": "the task's settings",
    "version": "the task's version",
}


def of_models(tables: Tables, models: Collection[str] | None) -> Tables:
    """The run with only these models' cells in its record. Its tables may still hold the others' rows."""
    cells = [cell for cell in tables.stored.cells if models is None or cell.model in models]
    if len(cells) == len(tables.stored.cells):
        return tables
    return Tables(tables.folder, tables.stored.model_copy(update={"cells": cells}))


def kept_warnings(record: RunRecord) -> Iterator[RunWarning]:
    """For each task whose kept cells were not measured as its newest one was."""
    for (task, variant), cells in grouped(record.cells, lambda cell: (cell.task, cell.variant)).items():
        newest = next((cell for cell in reversed(cells) if not cell.kept), cells[-1])
        unlike = {cell.model: found for cell in cells if cell.kept and (found := _differences(cell, newest))}
        if unlike:
            causes = ", ".join(dict.fromkeys(cause for each in unlike.values() for cause in each))
            yield RunWarning(
                kind="not_alike",
                task=task,
                variant=variant,
                message=f"Its models were not all measured alike, so a difference between them may come from "
                f"the change. What changed: {causes}.",
                case_id="",
                example=f"Measured otherwise than {newest.model or 'the latest'}: {', '.join(unlike)}.",
                cure="Run those models again. For a changed evaluator, evalray score --task is enough.",
            )


def _differences(kept: CellRecord, newest: CellRecord) -> list[str]:
    found = ["the cases"] if kept.dataset != newest.dataset else []
    found += [said for part, said in _PARTS.items() if kept.parts.get(part) != newest.parts.get(part)]
    now = {each.name: each.fingerprint for each in newest.evaluators}
    if any(now.get(each.name, each.fingerprint) != each.fingerprint for each in kept.evaluators):
        found.append("an evaluator")
    return found
