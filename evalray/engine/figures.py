"""The figures that an evaluator names only once it has seen all its scores."""

from collections.abc import Mapping, Sequence
from typing import Any

from evalray.core.evaluator import Evaluator, Figure
from evalray.engine.records import figure_fields
from evalray.stats.corpus import Aggregate
from evalray.store.aggregates import Key, items_of
from evalray.store.record import CellKey
from evalray.store.tables import Tables


def settle_figures(
    tables: Tables, evaluators: Mapping[CellKey, Sequence[Evaluator[Any, Any]]]
) -> tuple[Tables, dict[Key, Aggregate]]:
    """The tables with the final figures, and the code of the custom ones. `evaluators` is by cell."""
    due = {
        (*cell, next(iter(each.get_figures()), each.get_name())): each
        for cell, own in evaluators.items()
        for each in own
        if type(each).final_figures is not Evaluator.final_figures
    }
    if not due:
        return tables, {}
    fields: dict[tuple[str, ...], dict[str, Any]] = {}
    code: dict[Key, Aggregate] = {}
    for key, items in items_of(tables, list(due)):
        if items:
            evaluator = due[key]
            figures = _final(evaluator, items, key[3])
            fields[*key[:3], evaluator.get_name()] = figure_fields(evaluator, figures)
            code |= {(*key[:3], name): each.aggregate for name, each in figures.items() if each.aggregate}
    cells = []
    for cell in tables.stored.cells:
        records = [each.model_copy(update=fields.get((*cell.key, each.name))) for each in cell.evaluators]
        cells.append(cell.model_copy(update={"evaluators": records}))
    return Tables(tables.folder, tables.stored.model_copy(update={"cells": cells})), code


def _final(evaluator: Evaluator[Any, Any], items: list[Any], first: str) -> Mapping[str, Figure]:
    try:
        return evaluator.final_figures(items)
    except Exception as error:  # The scores are paid for, so the run still finishes, and says why.
        cause = error

    def failed(items: list[Any]) -> float:
        raise cause

    return {first: Figure(failed)}
