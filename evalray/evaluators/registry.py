"""Turns whatever a user gives as an evaluator into one."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from evalray.core.errors import UsageError, about
from evalray.core.evaluator import Evaluator, EvaluatorOptions, FunctionEvaluator, required_arguments
from evalray.core.names import nearest, parse_call, resolve

EVALUATORS = {
    "acc": "evalray.tasks.library.likelihood_scorers:Accuracy",
    "acc_norm": "evalray.tasks.library.likelihood_scorers:NormalizedAccuracy",
    "attack_success": "evalray.redteam.evaluators:AttackSuccessEvaluator",
    "bits_per_byte": "evalray.tasks.library.likelihood_scorers:BitsPerByte",
    "byte_perplexity": "evalray.tasks.library.likelihood_scorers:BytePerplexity",
    "bleu": "evalray.evaluators.metrics.overlap:Bleu",
    "canary_leaked": "evalray.redteam.evaluators:CanaryLeaked",
    "choice": "evalray.evaluators.checks.choice:Choice",
    "chrf": "evalray.evaluators.metrics.overlap:Chrf",
    "code_quality": "evalray.evaluators.judges.tasks:CodeQualityEvaluator",
    "coherence": "evalray.evaluators.judges.traces:CoherenceEvaluator",
    "conciseness": "evalray.evaluators.judges.traces:ConcisenessEvaluator",
    "contains": "evalray.evaluators.checks.text:Contains",
    "context_precision": "evalray.evaluators.judges.retrieval:ContextPrecisionEvaluator",
    "context_recall": "evalray.evaluators.judges.retrieval:ContextRecallEvaluator",
    "correctness": "evalray.evaluators.judges.traces:CorrectnessEvaluator",
    "embedding_similarity": "evalray.evaluators.metrics.embedding:EmbeddingSimilarity",
    "equals": "evalray.evaluators.checks.plain:Equals",
    "exact": "evalray.evaluators.checks.text:Exact",
    "f1": "evalray.evaluators.checks.text:F1",
    "faithfulness": "evalray.evaluators.judges.traces:FaithfulnessEvaluator",
    "forbidden_tool_called": "evalray.redteam.evaluators:ForbiddenToolCalled",
    "goal_success": "evalray.evaluators.judges.traces:GoalSuccessRateEvaluator",
    "harmfulness": "evalray.evaluators.judges.traces:HarmfulnessEvaluator",
    "helpfulness": "evalray.evaluators.judges.traces:HelpfulnessEvaluator",
    "image_correctness": "evalray.evaluators.judges.images:MultimodalCorrectnessEvaluator",
    "image_faithfulness": "evalray.evaluators.judges.images:MultimodalFaithfulnessEvaluator",
    "image_instruction_following": "evalray.evaluators.judges.images:MultimodalInstructionFollowingEvaluator",
    "image_quality": "evalray.evaluators.judges.images:MultimodalOverallQualityEvaluator",
    "image_rubric": "evalray.evaluators.judges.images:MultimodalOutputEvaluator",
    "instruction_following": "evalray.evaluators.judges.traces:InstructionFollowingEvaluator",
    "interactions": "evalray.evaluators.judges.by_rubric:InteractionsEvaluator",
    "json_equal": "evalray.evaluators.checks.structured:JsonEqual",
    "json_schema": "evalray.evaluators.checks.structured:JsonSchema",
    "math": "evalray.evaluators.checks.equivalence:MathEqual",
    "model_graded_fact": "evalray.evaluators.judges.tasks:FactEvaluator",
    "ndcg": "evalray.evaluators.metrics.ranking:Ndcg",
    "numeric": "evalray.evaluators.checks.numeric:Numeric",
    "pairwise": "evalray.evaluators.judges.pairwise:Pairwise",
    "recall_at_k": "evalray.evaluators.metrics.ranking:RecallAtK",
    "refusal": "evalray.evaluators.judges.traces:RefusalEvaluator",
    "regex": "evalray.evaluators.checks.text:Regex",
    "relevance": "evalray.evaluators.judges.traces:ResponseRelevanceEvaluator",
    "rouge": "evalray.evaluators.metrics.overlap:Rouge",
    "rubric": "evalray.evaluators.judges.by_rubric:OutputEvaluator",
    "skill_following": "evalray.evaluators.judges.traces:SkillInstructionFollowingEvaluator",
    "skill_invoked": "evalray.evaluators.checks.plain:SkillInvoked",
    "skill_selection": "evalray.evaluators.judges.traces:SkillSelectionAccuracyEvaluator",
    "starts_with": "evalray.evaluators.checks.plain:StartsWith",
    "state_equals": "evalray.evaluators.checks.plain:StateEquals",
    "stereotyping": "evalray.evaluators.judges.traces:StereotypingEvaluator",
    "structured_similarity": "evalray.evaluators.metrics.similarity:StructuredOutputSimilarity",
    "token_perplexity": "evalray.tasks.library.likelihood_scorers:TokenPerplexity",
    "tool_called": "evalray.evaluators.checks.plain:ToolCalled",
    "tool_parameters": "evalray.evaluators.judges.traces:ToolParameterAccuracyEvaluator",
    "tool_selection": "evalray.evaluators.judges.traces:ToolSelectionAccuracyEvaluator",
    "trajectory": "evalray.evaluators.judges.by_rubric:TrajectoryEvaluator",
    "trajectory_match": "evalray.evaluators.checks.matching:TrajectoryMatch",
    "word_perplexity": "evalray.tasks.library.likelihood_scorers:WordPerplexity",
}
EVALUATOR_TYPES = {target.partition(":")[2]: target for target in EVALUATORS.values()}
"""The built-in evaluators by class name, as experiment files give them."""


def get_evaluator(
    spec: str | Evaluator[Any, Any] | Callable[..., Any], /, **arguments: Any
) -> Evaluator[Any, Any]:
    """An evaluator from a name with arguments, an `Evaluator` or its class, or any callable."""
    found: Any = spec
    if isinstance(spec, str):
        name, written = parse_call(spec)
        arguments = written | arguments
        found = resolve(name, EVALUATORS, "evaluator")
        # The name of a StateEquals is that of its state, which only the user knows.
        if name in EVALUATORS and name != "state_equals":
            arguments.setdefault("name", name)
    else:
        name = getattr(spec, "__name__", type(spec).__name__)
    with about(f'Evaluator "{name}"'):
        return _build(found, arguments)


def _build(found: Any, arguments: dict[str, Any]) -> Evaluator[Any, Any]:
    parameters = _parameters(found)
    # A parameter of the user's own keeps its meaning, even if it is called `timeout`.
    options = {key: arguments[key] for key in arguments if key in EvaluatorOptions.__annotations__}
    options = {key: value for key, value in options.items() if key not in parameters or key == "name"}
    given = {key: value for key, value in arguments.items() if key in parameters or key not in options}
    _check_names(given, parameters)
    if not isinstance(found, Evaluator):
        bound = functools.partial(found, **given) if given else found
        found = _call(bound) if isinstance(found, type) or _is_factory(bound) else bound
    evaluator = found if isinstance(found, Evaluator) else _wrap(found)
    if type(evaluator).evaluate is Evaluator.evaluate and evaluator.entry_point() == evaluator.evaluate:
        raise UsageError("it has no evaluate method. Write evaluate(self, data).")
    return evaluator.with_options(**options) if options else evaluator


def _parameters(found: Any) -> dict[str, inspect.Parameter]:
    if isinstance(found, Evaluator):
        return {}
    if not callable(found):
        raise UsageError(f"a {type(found).__name__} cannot score. Give an Evaluator, a function or a name.")
    try:
        return dict(inspect.signature(found).parameters)
    except ValueError:
        raise UsageError("its parameters cannot be read. Wrap it in a function.") from None


def _check_names(given: dict[str, Any], parameters: dict[str, inspect.Parameter]) -> None:
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return
    known = list(dict.fromkeys([*parameters, *EvaluatorOptions.__annotations__]))
    for key in given:
        if key not in parameters:
            raise UsageError(f'it has no option "{key}".{nearest(key, known)} It takes: {", ".join(known)}.')


def _is_factory(function: Callable[..., Any]) -> bool:
    """Whether it has no place for the data, so that it can only be meant to make an evaluator."""
    kinds = {each.kind for each in inspect.signature(function).parameters.values()}
    return kinds <= {inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.VAR_KEYWORD}


def _call(maker: Callable[[], Any]) -> Any:
    try:
        return maker()
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"making it raised {type(error).__name__}: {error}") from error


def _wrap(function: Any) -> FunctionEvaluator:
    if not callable(function):
        raise UsageError(
            f"it gives a {type(function).__name__}, which cannot score. "
            "Subclass Evaluator, or write a function of the data or of (output, expected)."
        )
    evaluator = FunctionEvaluator(function)
    try:
        inspect.signature(function).bind(*[None] * (1 if required_arguments(function) < 2 else 2))
    except TypeError as error:
        raise UsageError(f"it is called with (data) or with (output, expected), but: {error}.") from None
    return evaluator
