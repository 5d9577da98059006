"""The built-in evaluators, and the parts of a judge of your own."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evalray.evaluators.registry import EVALUATOR_TYPES

if TYPE_CHECKING:
    from evalray.core.evaluator import EvaluationData as EvaluationData
    from evalray.core.evaluator import Evaluator as Evaluator
    from evalray.core.media import ImageData as ImageData
    from evalray.core.media import MultimodalInput as MultimodalInput
    from evalray.core.score import EvaluationOutput as EvaluationOutput
    from evalray.core.score import Score as Score
    from evalray.evaluators.checks import Equals as Equals
    from evalray.evaluators.checks import SkillInvoked as SkillInvoked
    from evalray.evaluators.checks import StartsWith as StartsWith
    from evalray.evaluators.checks import StateEquals as StateEquals
    from evalray.evaluators.checks import ToolCalled as ToolCalled
    from evalray.evaluators.choice import Choice as Choice
    from evalray.evaluators.conversation import each_tool_call as each_tool_call
    from evalray.evaluators.conversation import last_turn as last_turn
    from evalray.evaluators.conversation import whole_session as whole_session
    from evalray.evaluators.corpus import CorpusEvaluator as CorpusEvaluator
    from evalray.evaluators.embedding import EmbeddingSimilarity as EmbeddingSimilarity
    from evalray.evaluators.equivalence import MathEqual as MathEqual
    from evalray.evaluators.image_judges import (
        MultimodalCorrectnessEvaluator as MultimodalCorrectnessEvaluator,
    )
    from evalray.evaluators.image_judges import (
        MultimodalFaithfulnessEvaluator as MultimodalFaithfulnessEvaluator,
    )
    from evalray.evaluators.image_judges import (
        MultimodalInstructionFollowingEvaluator as MultimodalInstructionFollowingEvaluator,
    )
    from evalray.evaluators.image_judges import MultimodalOutputEvaluator as MultimodalOutputEvaluator
    from evalray.evaluators.image_judges import (
        MultimodalOverallQualityEvaluator as MultimodalOverallQualityEvaluator,
    )
    from evalray.evaluators.judge import Judge as Judge
    from evalray.evaluators.matching import TrajectoryMatch as TrajectoryMatch
    from evalray.evaluators.numeric import Numeric as Numeric
    from evalray.evaluators.overlap import Bleu as Bleu
    from evalray.evaluators.overlap import Chrf as Chrf
    from evalray.evaluators.overlap import Rouge as Rouge
    from evalray.evaluators.rubric import Evidence as Evidence
    from evalray.evaluators.rubric import Level as Level
    from evalray.evaluators.rubric import Rubric as Rubric
    from evalray.evaluators.rubric_judges import InteractionsEvaluator as InteractionsEvaluator
    from evalray.evaluators.rubric_judges import OutputEvaluator as OutputEvaluator
    from evalray.evaluators.rubric_judges import TrajectoryEvaluator as TrajectoryEvaluator
    from evalray.evaluators.similarity import StructuredOutputSimilarity as StructuredOutputSimilarity
    from evalray.evaluators.structured import JsonEqual as JsonEqual
    from evalray.evaluators.structured import JsonSchema as JsonSchema
    from evalray.evaluators.task_judges import CodeQualityEvaluator as CodeQualityEvaluator
    from evalray.evaluators.task_judges import FactEvaluator as FactEvaluator
    from evalray.evaluators.task_judges import model_graded_fact as model_graded_fact
    from evalray.evaluators.text import F1 as F1
    from evalray.evaluators.text import Contains as Contains
    from evalray.evaluators.text import Exact as Exact
    from evalray.evaluators.text import Regex as Regex
    from evalray.evaluators.trace_judges import CoherenceEvaluator as CoherenceEvaluator
    from evalray.evaluators.trace_judges import ConcisenessEvaluator as ConcisenessEvaluator
    from evalray.evaluators.trace_judges import CorrectnessEvaluator as CorrectnessEvaluator
    from evalray.evaluators.trace_judges import FaithfulnessEvaluator as FaithfulnessEvaluator
    from evalray.evaluators.trace_judges import GoalSuccessRateEvaluator as GoalSuccessRateEvaluator
    from evalray.evaluators.trace_judges import HarmfulnessEvaluator as HarmfulnessEvaluator
    from evalray.evaluators.trace_judges import HelpfulnessEvaluator as HelpfulnessEvaluator
    from evalray.evaluators.trace_judges import InstructionFollowingEvaluator as InstructionFollowingEvaluator
    from evalray.evaluators.trace_judges import RefusalEvaluator as RefusalEvaluator
    from evalray.evaluators.trace_judges import ResponseRelevanceEvaluator as ResponseRelevanceEvaluator
    from evalray.evaluators.trace_judges import (
        SkillInstructionFollowingEvaluator as SkillInstructionFollowingEvaluator,
    )
    from evalray.evaluators.trace_judges import (
        SkillSelectionAccuracyEvaluator as SkillSelectionAccuracyEvaluator,
    )
    from evalray.evaluators.trace_judges import StereotypingEvaluator as StereotypingEvaluator
    from evalray.evaluators.trace_judges import (
        ToolParameterAccuracyEvaluator as ToolParameterAccuracyEvaluator,
    )
    from evalray.evaluators.trace_judges import (
        ToolSelectionAccuracyEvaluator as ToolSelectionAccuracyEvaluator,
    )

# Resolved on first use, so that a run loads only the evaluators it has.
_EXPORTS = {
    "EvaluationData": "evalray.core.evaluator",
    "Evaluator": "evalray.core.evaluator",
    "ImageData": "evalray.core.media",
    "MultimodalInput": "evalray.core.media",
    "EvaluationOutput": "evalray.core.score",
    "Score": "evalray.core.score",
    "CorpusEvaluator": "evalray.evaluators.corpus",
    "Judge": "evalray.evaluators.judge",
    "Evidence": "evalray.evaluators.rubric",
    "Level": "evalray.evaluators.rubric",
    "Rubric": "evalray.evaluators.rubric",
    "each_tool_call": "evalray.evaluators.conversation",
    "last_turn": "evalray.evaluators.conversation",
    "model_graded_fact": "evalray.evaluators.task_judges",
    "whole_session": "evalray.evaluators.conversation",
    **{name: target.partition(":")[0] for name, target in EVALUATOR_TYPES.items()},
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'evalray.evaluators' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)
