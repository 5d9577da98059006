"""Asking a model for a verdict. Every judge is a rubric, or a few, over this one routine."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

from evalray.core.errors import UsageError, check_count
from evalray.core.loops import run_sync
from evalray.core.scope import current_scope
from evalray.core.score import EvaluationOutput, Score, combine
from evalray.core.values import digest
from evalray.evaluators.judges.rubric import Evidence, Rubric, answer_evidence, nothing_to_judge
from evalray.evaluators.listing import ListingEvaluator
from evalray.evaluators.targets import Data
from evalray.fingerprint.objects import attributes
from evalray.models.base import Model
from evalray.models.registry import as_model

JudgeModel = Any
"""`provider/name`, `provider/name(options)`, whatever else `get_model` takes, or None for EVALRAY_MODEL."""


@dataclass(frozen=True)
class _Limits(ListingEvaluator):
    concurrency: int | None = field(default=None, kw_only=True)
    reasks: int = field(default=2, kw_only=True)
    """How often a verdict that cannot be read is sent back before the row is an error."""


class BaseJudge(_Limits):
    """A subclass is a dataclass with a `model` field, wherever its signature has it, and `rubrics`."""

    model: JudgeModel
    nothing = "There is nothing to judge."
    _prepared: Model | None = None

    def __post_init__(self) -> None:
        if self.concurrency is not None:
            self.with_options(concurrency=self.concurrency)
        check_count("reasks", self.reasks, least=0)
        object.__setattr__(self, "direction", self.rubrics()[0].direction)

    def rubrics(self) -> Sequence[Rubric]:
        """Every rubric that it may use."""
        raise NotImplementedError

    def questions(self, data: Data) -> list[tuple[Rubric, Evidence]]:
        """One for each request. By default those of the first rubric."""
        rubric = self.rubrics()[0]
        return [(rubric, evidence) for evidence in rubric.evidence(data)]

    def get_bounds(self, figure: str) -> Sequence[float]:
        values = [each.value for rubric in self.rubrics() for each in rubric.levels if each.value is not None]
        return self.score_bounds or (float(min([0, *values])), float(max([1, *values])))

    def prepare(self) -> None:
        model = self._placed_model()
        model.check()
        # It travels with the judge, since a worker does not have the driver's environment.
        object.__setattr__(self, "_prepared", model)

    def identity(self) -> Mapping[str, Any]:
        """What a fingerprint covers. It leaves out evalray's source, so the prompts are listed here."""
        settings = {name: value for name, value in sorted(attributes(self).items()) if name != "_prepared"}
        settings["model"] = self._placed_model()
        settings["prompts"] = [(rubric, rubric.instructions) for rubric in self.rubrics()]
        # As an object and not as JSON, so that functions in it count by their code.
        return {"settings": MappingProxyType(settings)}

    async def evaluate_async(self, data: Data) -> list[EvaluationOutput]:
        model = (current_scope.get() and self._prepared) or self._chosen_model()
        # One after another, so that `concurrency` caps requests and not only cases.
        outputs = [await self._ask(model, *question) for question in self.questions(data)]
        return outputs or [nothing_to_judge(self.nothing)]

    def evaluate(self, data: Data) -> list[EvaluationOutput]:
        scope = current_scope.get()
        return run_sync(self.evaluate_async(data), scope.loop if scope else None)

    async def score(self, data: Data) -> Score:
        """The outputs as one score. Its metadata names the model and the prompt."""
        outputs = await self.evaluate_async(data)
        return replace(combine(outputs), metadata=outputs[0].metadata)

    def entry_point(self) -> Callable[[Data], Any]:
        return self.score if type(self).evaluate is BaseJudge.evaluate else self.evaluate

    async def _ask(self, model: Model, rubric: Rubric, evidence: Evidence) -> EvaluationOutput:
        verdict = await model.generate_object(rubric.messages(evidence), rubric.schema, self.reasks)
        output = rubric.read(verdict)
        if evidence.subject:
            output.reason = f"{evidence.subject}: {output.reason}"
        output.metadata = {
            "judge_model": model.name,
            "prompt_version": rubric.version,
            "prompt_hash": digest(rubric.instructions)[:12],
        }
        return output

    def _placed_model(self) -> Model:
        return self._chosen_model().placed(lambda: bool((self.resources or {}).get("GPU")))

    def _chosen_model(self) -> Model:
        # Not get_model's default, under which a model would grade itself without anyone choosing that.
        chosen = os.environ.get("EVALRAY_MODEL") if self.model is None else self.model
        if not chosen:
            raise UsageError(
                f'The judge {self.get_name()} has no model. Give it model="openai/…", or set EVALRAY_MODEL.'
            )
        return as_model(chosen)


@dataclass(frozen=True)
class Judge(BaseJudge):
    """Asks a model the rubric's question about each outcome."""

    rubric: Rubric | str
    model: JudgeModel = None

    def rubrics(self) -> Sequence[Rubric]:
        return [self.rubric if isinstance(self.rubric, Rubric) else Rubric(self.rubric)]

    def identity(self) -> Mapping[str, Any]:
        # The default evidence has a version of its own, since the rubric's is the user's.
        is_default = self.rubrics()[0].evidence is answer_evidence
        return {**super().identity(), **({"evidence_version": 2} if is_default else {})}
