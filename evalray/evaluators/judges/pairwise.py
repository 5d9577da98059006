"""The judge that says which of two answers is better. `evalray.api.preferences` brings it the pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evalray.core.errors import UsageError
from evalray.core.score import Score
from evalray.evaluators.judges.judge import BaseJudge, JudgeModel
from evalray.evaluators.judges.rubric import Evidence, Level, Rubric, check_text
from evalray.evaluators.targets import Data

SWAPPED = "swapped"
"""In the metadata of a pair: whether its second cell's answer is shown first."""

_QUESTION = (
    "Two answers were given to one input. Decide which of them is better by the criteria below. Which one is "
    "shown first is arbitrary, and length is no merit in itself. An expected answer or assertion, when there "
    "is one, shows what the author of the test wanted. When an answer has a conversation, it is the last "
    "reply in it, and the whole conversation counts."
)
_CRITERIA = "Above all, the answer is correct. Next, it does all that was asked. Last, it is clear."
_LEVELS = (
    Level("first", 1.0, "the first answer is better"),
    Level("second", 0.0, "the second answer is better"),
    Level("tie", 0.5, "neither is better, whether both are good or both are bad"),
)


@dataclass(frozen=True)
class Pairwise(BaseJudge):
    """Compares the outputs of two models, variants or tasks on each case, in both orders."""

    criteria: str | None = None
    model: JudgeModel = None
    baseline: str | None = None
    """The model, variant or task that each of the others meets. By default each meets every other."""

    def __post_init__(self) -> None:
        for name in ("criteria", "baseline"):
            if (value := getattr(self, name)) is not None:
                check_text(name, value)
        super().__post_init__()

    def get_name(self) -> str:
        return self.name or "pairwise"

    def rubrics(self) -> Sequence[Rubric]:
        return [Rubric(f"{_QUESTION}\n\nCriteria:\n{self.criteria or _CRITERIA}", _LEVELS, version="1")]

    def identity(self) -> Mapping[str, Any]:
        if self.baseline is None:
            return super().identity()
        # The baseline chooses pairs, and changes no verdict.
        plain = self.with_options()
        object.__setattr__(plain, "baseline", None)
        return plain.identity()

    def questions(self, data: Data) -> list[tuple[Rubric, Evidence]]:
        if SWAPPED not in (data.metadata or {}) or not isinstance(data.actual_output, dict):
            raise UsageError(
                "A pairwise judge needs the outputs of two cells. Store a run that has both, and then give: "
                "evalray score RUN --evaluator 'pairwise(model=…)'"
            )
        return [(self.rubrics()[0], Evidence(data.actual_output))]

    async def score(self, data: Data) -> Score:
        """The value is the first cell's, wherever its answer stood. The label is the judge's word."""
        score = await super().score(data)
        assert score.value is not None and data.metadata
        value = 1 - score.value if data.metadata[SWAPPED] else score.value
        return replace(score, value=value, passed=None, details=None)
