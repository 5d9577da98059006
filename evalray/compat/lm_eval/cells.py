"""The catalogue behind `lm-eval/NAME`: from a selection to its cells and groups."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from evalray.compat.lm_eval import answering
from evalray.compat.lm_eval.catalogue import PREFIX
from evalray.compat.lm_eval.documents import answer_document, forecast_document
from evalray.compat.lm_eval.encoding import is_continued
from evalray.compat.lm_eval.options import Options
from evalray.compat.lm_eval.refusals import refusal, settings_refusal
from evalray.core.errors import UsageError, about
from evalray.core.extras import require_extra
from evalray.core.plan import PAIRED_BY, Cell, TaskGroup, Weighting
from evalray.models.base import Model
from evalray.tasks.catalogues import Selection, Suite
from evalray.tasks.planning import make_cell

if TYPE_CHECKING:
    from evalray.compat.lm_eval.definitions import Definition


def select(selection: Selection, models: Sequence[Model]) -> Suite:
    require_extra("lm_eval", "lm-eval")
    from evalray.compat.lm_eval.definitions import Definition, definitions_in, find

    with about(f'Task "{selection.spec}"'):
        options = Options.of(selection)
        members = find(selection.name, options.include_path)
    definitions = {PREFIX + name: each for name, each in definitions_in(members).items()}
    # All are checked before the first one's data is fetched.
    for label, definition in definitions.items():
        if reason := refusal(definition.config(), options.gen_kwargs):
            raise UsageError(f'Task "{label}" cannot be run: {reason}.')
    cells: list[Cell] = []
    for label, definition in definitions.items():
        with about(f'Task "{label}"'):
            cells += _cells(label, definition, options, selection, models)
    figures = {cell.task: list(cell.evaluators[0].get_figures()) for cell in cells}
    groups = [_group(each, figures) for each in members if not isinstance(each, Definition)]
    return Suite(cells, groups)


def _cells(
    label: str, definition: "Definition", options: Options, selection: Selection, models: Sequence[Model]
) -> list[Cell]:
    from evalray.compat.lm_eval.building import BuiltTask
    from evalray.compat.lm_eval.metrics import evaluator_of

    built = BuiltTask(definition, options, label)
    # A task that is a Python class says what it asks only in its requests.
    kinds = {request["type"]: request["arguments"] for request in built.first["requests"]}
    if "generate_until" in kinds and (reason := settings_refusal(kinds["generate_until"][1])):
        raise UsageError(f"it cannot be run: {reason}.")
    source, evaluator = built.source(), evaluator_of(built, selection.sandbox)
    # Figures come in the order in which they are computed, which may not be that of the task's list.
    listed = (f"{metric}," for metric in built.task.aggregation())
    headline = next(
        (name for each in listed for name in evaluator.get_figures() if f"{name},".startswith(each)), None
    )
    cells = []
    for model in models:
        for kind, (context, *_) in kinds.items():
            answering.require(model, kind, chat=not isinstance(context, str))
        cells.append(
            make_cell(
                answer_document,
                source,
                name=label,
                variant=selection.variant,
                model=model,
                evaluators=(evaluator,),
                headline=headline,
                version=built.version,
                forecast=forecast_document,
                settings={PAIRED_BY: "doc"},
                probe=partial(_probe, model, {kind: _needs(kind, each) for kind, each in kinds.items()}),
            )
        )
    return cells


def _needs(kind: str, arguments: Sequence[Any]) -> dict[str, Any]:
    return {
        "chat": not isinstance(arguments[0], str),
        "gen_prefix": is_continued(arguments[0]),
        "generation_kwargs": arguments[1] if kind == "generate_until" else None,
    }


async def _probe(model: Model, needs: Mapping[str, Mapping[str, Any]]) -> None:
    for kind, each in needs.items():
        await answering.probe(model, kind, **each)


def _group(group: Any, figures: Mapping[str, list[str]]) -> TaskGroup:
    from evalray.compat.lm_eval.definitions import Definition
    from evalray.compat.lm_eval.scoring import figure_name

    members = tuple(
        PREFIX + each.task_name if isinstance(each, Definition) else _group(each, figures) for each in group
    )
    below = [name for task in TaskGroup("", members).tasks for name in figures[task]]
    weights: dict[str, Weighting] = {}
    for wanted in group.aggregate_metric_list or ():
        if wanted.filter_list is None:
            names = [name for name in below if f"{name},".startswith(f"{wanted.metric},")]
        else:
            names = [
                name for each in wanted.filter_list if (name := figure_name(wanted.metric, each)) in below
            ]
        weights |= dict.fromkeys(names, "size" if wanted.weight_by_size else "equal")
    return TaskGroup(PREFIX + group.name, members, weights)
