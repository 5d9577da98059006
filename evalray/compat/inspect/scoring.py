"""An Inspect scorer as an evaluator. The scorer has run with its sample, so this only reads its score."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from evalray.compat.inspect.samples import SAMPLE, sample_metadata
from evalray.core.evaluator import EvaluationData, Evaluator, Figure
from evalray.core.identity import stored_as
from evalray.core.score import Score
from evalray.core.values import as_text

_LETTERS = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


@stored_as("InspectScorer")
@dataclass(frozen=True, eq=False)
class InspectScorer(Evaluator[Any, Any]):
    """An item is `{"id": …, "epoch": …, "scores": {NAME: …}, "metadata": …}`, which is what metrics need."""

    name: str
    definition: str = ""
    """The fingerprint of the task, whose code the metrics are."""
    figure: Figure = field(default=Figure(), repr=False)
    """What an unfinished run shows."""
    metrics: Callable[[list[Any]], Mapping[str, Figure]] | None = field(default=None, repr=False)
    values_only: bool = False
    """Its metrics read nothing of a score but its value, and nothing of the sample."""
    declared: tuple[str, ...] | None = None
    """The names of all the task's scorers, if this one also carries the scores that solvers give."""
    logged: str = field(default="{}", repr=False)
    """What a log's header says of its `scorer` and `reducers`, as JSON. run.json keeps it for an export."""
    score_bounds: tuple[float, float] | None = None
    target_is_answer = False

    def identity(self) -> dict[str, Any]:
        return {"definition": self.definition, "scorer": self.name, "version": self.version}

    def get_figures(self) -> Mapping[str, Figure]:
        return {self.name: self.figure}

    def final_figures(self, items: list[Any]) -> Mapping[str, Figure]:
        return self.metrics(items) if self.metrics else self.get_figures()

    def evaluate(self, data: EvaluationData[Any, Any], /) -> Score:
        if (own := (data.output_metadata or {}).get(SAMPLE)) is None:
            return Score.not_applicable("The outcome holds no sample of Inspect's.")
        scores = {
            name: each
            for name, each in own.get("scores", {}).items()
            if name == self.name or (self.declared is not None and name not in self.declared)
        }
        score = scores.get(self.name, {})
        reason = score.get("explanation") or score.get("reason")
        if all(is_unscored(each["value"]) for each in scores.values()):
            return Score.not_applicable(reason or "The scorer gave no score.")
        item = {"id": (data.metadata or {})[SAMPLE]["id"], "epoch": own["epoch"], "scores": scores}
        if self.values_only:
            item["scores"] = {name: {"value": each["value"]} for name, each in scores.items()}
        else:
            item["metadata"] = own.get("metadata", sample_metadata(data.metadata))
        value = score.get("value")
        number = as_number(value)
        is_verdict = isinstance(value, bool) or (isinstance(value, str) and value in _LETTERS)
        return Score(
            number,
            passed=number == 1 if is_verdict else None,
            label=value if isinstance(value, str) and number is None else None,
            reason=reason or (as_text(value) if isinstance(value, dict | list) else None),
            item=item,
            answer=score.get("answer"),
        )

    def __getstate__(self) -> dict[str, Any]:
        """The metrics stay on the driver, so that the scoring stage need not import Inspect."""
        return vars(self) | {"metrics": None}


def is_unscored(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def as_number(value: Any) -> float | None:
    """As Inspect's `value_to_float`, but None where that warns and gives 0."""
    if isinstance(value, str) and (known := _LETTERS.get(value, _WORDS.get(value.lower()))) is not None:
        return known
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None


def computed_at_the_end(items: list[Any]) -> float:
    """Marks a figure that `final_figures` has yet to replace."""
    raise ValueError("Inspect's metrics gave no figure")
