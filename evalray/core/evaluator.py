"""The evaluator protocol, and the evidence that an evaluator is given."""

import copy
import functools
import inspect
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Self, TypedDict, Unpack, get_args

from evalray.core.case import CaseContent, EnvironmentState, InputT, OutputT
from evalray.core.errors import UsageError
from evalray.core.identity import stored_as
from evalray.core.reasoning import OPENED, final_answer, opens_reasoning
from evalray.core.score import Verdict
from evalray.core.values import as_text

Direction = Literal["maximize", "minimize"]
Bounds = tuple[float, float]
SHARE: Bounds = (0.0, 1.0)


class EvaluationData(CaseContent[InputT, OutputT], Generic[InputT, OutputT]):
    """A case, and what the task made of it."""

    actual_output: OutputT | None = None
    actual_trajectory: Any = None
    actual_interactions: list[dict[str, Any]] | None = None
    actual_environment_state: list[EnvironmentState] | None = None
    output_metadata: dict[str, Any] | None = None
    finish_reason: str | None = None

    @property
    def answer(self) -> str:
        """The output as text, without the model's reasoning."""
        output = self.actual_output
        if not isinstance(output, str):
            return as_text(output)
        # A chat reply that ended by itself has no end marker if the server took the reasoning out.
        opened = opens_reasoning(self.input) and self.finish_reason != "stop"
        declared = isinstance(self.output_metadata, dict) and OPENED in self.output_metadata
        return final_answer(output, opened or declared)


@dataclass(frozen=True)
class Figure:
    """How one of an evaluator's scores becomes a figure of the run. See `Evaluator.get_figures`."""

    aggregate: Callable[[list[Any]], float] | None = None
    """Takes the place of the mean. It is given the `item` of each scored row, in the dataset's order.

    Items have been through JSON, so a tuple arrives as a list. A score without an item gives its value,
    or else its label. It runs on the driver as the run ends, on the items and then on resamples of
    them, and the results are stored. It must not change the items.
    """
    direction: Direction | None = None
    """By default, the evaluator's."""
    metadata: Mapping[str, Any] | None = None
    """JSON values that are kept with the figure in run.json."""


class EvaluatorOptions(TypedDict, total=False):
    name: str
    direction: Direction
    version: str
    concurrency: int
    timeout: float
    retries: int
    resources: Mapping[str, float]
    reasoning_markers: str | Sequence[str]
    score_bounds: Sequence[float]


def _are_amounts(value: Any) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(name, str) and type(amount) in (int, float) and 0 <= amount < math.inf
        for name, amount in value.items()
    )


def _are_markers(value: Any) -> bool:
    pair = value if isinstance(value, list | tuple) else [value, value]
    return len(pair) == 2 and all(isinstance(each, str) and each.strip() for each in pair)


def _are_bounds(value: Any) -> bool:
    are_numbers = isinstance(value, list | tuple) and all(isinstance(each, int | float) for each in value)
    return are_numbers and len(value) == 2 and -math.inf < value[0] < value[1] < math.inf


def _checked_option(option: str, value: Any) -> Any:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    is_whole = is_number and isinstance(value, int)
    if option in ("name", "version") and is_number:
        return str(value)
    valid, wanted = {
        "name": (value is None or (isinstance(value, str) and bool(value.strip())), "some text"),
        "direction": (value in get_args(Direction), "maximize or minimize"),
        "version": (value is None or isinstance(value, str), "some text"),
        "concurrency": (value is None or (is_whole and value >= 1), "a whole number, 1 or more"),
        "timeout": (value is None or (is_number and value > 0), "a number of seconds above 0"),
        "retries": (is_whole and value >= 0, "a whole number, 0 or more"),
        "resources": (value is None or _are_amounts(value), 'names with amounts, such as {"GPU": 1}'),
        "reasoning_markers": (
            value is None or _are_markers(value),
            'an end marker, or a pair such as ["<a>", "</a>"]',
        ),
        "score_bounds": (value is None or _are_bounds(value), "the lowest and highest score, such as [1, 5]"),
    }[option]
    if not valid:
        raise UsageError(f"{option} is {value!r}. Give {wanted}.")
    return tuple(value) if isinstance(value, list) else value


class Evaluator(Generic[InputT, OutputT]):
    """Scores one outcome. Subclass it, usually as a frozen dataclass, and write `evaluate`.

    A plain `evaluate` runs on a worker's main thread, one outcome after another. An `async` one, or
    any with a `concurrency` or `resources`, is taken to wait on a service or a device: many run at
    once, and each is committed as it ends.
    """

    name: str | None = None
    """The name in results. By default, that of the class."""
    direction: Direction = "maximize"
    version: str | None = None
    """Change it to score again after a change that the fingerprint cannot see."""
    concurrency: int | None = None
    """The most evaluations at once in the whole run. By default, the run's own cap."""
    timeout: float | None = None
    """Seconds for one evaluation. By default 600 on the main thread, and otherwise 3,600."""
    retries: int = 0
    resources: Mapping[str, float] | None = None
    """What each of its actors reserves: `CPU`, `GPU`, `memory` in bytes, or a custom resource."""
    reasoning_markers: str | Sequence[str] | None = None
    """The markers around reasoning that a run takes out of the output, or only the one that ends it."""
    score_bounds: Sequence[float] | None = None
    """The lowest and the highest value that it can give. A run can stop early only by a score with bounds."""

    def __init__(self, name: str | None = None) -> None:
        if name is not None:
            self.name = name

    def evaluate(self, data: EvaluationData[Any, Any], /) -> Verdict | Awaitable[Verdict]:
        raise NotImplementedError(f"{type(self).__name__} has no evaluate method")

    def get_name(self) -> str:
        return self.name or type(self).__name__

    def get_figures(self) -> Mapping[str, Figure]:
        """The figures to report, in order, by name. By default, the mean under the evaluator's name.

        Each is reported, compared and gated as an evaluator of its own. If `evaluate` returns a dict,
        a figure takes the score under its name, and is not applicable where the dict lacks it. Any
        other key is reported as a mean named `EVALUATOR.KEY`. A single score goes to every figure.
        """
        return {}

    def final_figures(self, items: list[Any]) -> Mapping[str, Figure]:
        """Write it where only the scores tell which figures there are. It replaces `get_figures`.

        It is called on the driver as the run ends, with the items of the first of `get_figures`.
        """
        return self.get_figures()

    def get_bounds(self, figure: str) -> Sequence[float] | None:
        """Write it where the figures differ in their `score_bounds`."""
        return self.score_bounds

    def with_options(self, **options: Unpack[EvaluatorOptions]) -> Self:
        """A copy with other options, such as a name, a version or a timeout."""
        changed = copy.copy(self)
        for option, value in options.items():
            if option not in EvaluatorOptions.__annotations__:
                known = ", ".join(EvaluatorOptions.__annotations__)
                raise UsageError(f'An evaluator has no option "{option}". Choose from: {known}.')
            object.__setattr__(changed, option, _checked_option(option, value))
        return changed

    def prepare(self) -> None:
        """Called on the driver before any task, and before the evaluator is sent to the workers.

        It looks up what the evaluator needs, such as a model, and raises UsageError for what cannot work.
        """

    def entry_point(self) -> Callable[[EvaluationData[Any, Any]], Any]:
        """What the engine calls for each outcome."""
        return getattr(self, "evaluate_async", self.evaluate)


@dataclass(frozen=True)
class NamedEvaluator(Evaluator[Any, Any]):
    """Base of the built-in evaluators: it gives them a `name` argument."""

    name: str | None = field(default=None, kw_only=True)


@stored_as("FunctionEvaluator")
@dataclass(frozen=True)
class FunctionEvaluator(NamedEvaluator):
    """A function of `EvaluationData`, or of the output and the expected output."""

    function: Callable[..., Any]

    def get_name(self) -> str:
        function = unbound(self.function)
        return self.name or str(getattr(function, "__name__", type(function).__name__))

    def get_bounds(self, figure: str) -> Sequence[float] | None:
        returns = getattr(unbound(self.function), "__annotations__", {}).get("return")
        return self.score_bounds or (SHARE if returns in (bool, "bool") else None)

    def entry_point(self) -> Callable[[EvaluationData[Any, Any]], Any]:
        function = self.function
        if required_arguments(function) < 2:
            return function

        async def pair_async(data: EvaluationData[Any, Any]) -> Any:
            return await function(data.actual_output, data.expected_output)

        if is_async(function):
            return pair_async
        return lambda data: function(data.actual_output, data.expected_output)

    def evaluate(self, data: EvaluationData[Any, Any], /) -> Any:
        return self.entry_point()(data)


def unbound(function: Callable[..., Any]) -> Any:
    """The function or class behind any partials."""
    return unbound(function.func) if isinstance(function, functools.partial) else function


def is_async(function: Callable[..., Any]) -> bool:
    function = unbound(function)
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def required_arguments(function: Callable[..., Any]) -> int:
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = inspect.signature(function).parameters.values()
    return sum(each.kind in positional and each.default is each.empty for each in parameters)
