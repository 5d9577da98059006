"""The built-in evaluators, and the parts of a judge of your own."""

from typing import TYPE_CHECKING

from evalray.core.exports import lazy_exports
from evalray.evaluators.registry import EVALUATOR_TYPES

if TYPE_CHECKING:
    from evalray.core.evaluator import EvaluationData as EvaluationData
    from evalray.core.evaluator import Evaluator as Evaluator
    from evalray.core.media import ImageData as ImageData
    from evalray.core.media import MultimodalInput as MultimodalInput
    from evalray.core.score import EvaluationOutput as EvaluationOutput
    from evalray.core.score import Score as Score
    from evalray.evaluators.checks.choice import Choice as Choice
    from evalray.evaluators.checks.equivalence import MathEqual as MathEqual
    from evalray.evaluators.checks.matching import TrajectoryMatch as TrajectoryMatch
    from evalray.evaluators.checks.numeric import Numeric as Numeric
    from evalray.evaluators.checks.plain import Equals as Equals
    from evalray.evaluators.checks.plain import SkillInvoked as SkillInvoked
    from evalray.evaluators.checks.plain import StartsWith as StartsWith
    from evalray.evaluators.checks.plain import StateEquals as StateEquals
    from evalray.evaluators.checks.plain import ToolCalled as ToolCalled
    from evalray.evaluators.checks.structured import JsonEqual as JsonEqual
    from evalray.evaluators.checks.structured import JsonSchema as JsonSchema
    from evalray.evaluators.checks.text import F1 as F1
    from evalray.evaluators.checks.text import Contains as Contains
    from evalray.evaluators.checks.text import Exact as Exact
    from evalray.evaluators.checks.text import Regex as Regex
    from evalray.evaluators.judges.by_rubric import InteractionsEvaluator as InteractionsEvaluator
    from evalray.evaluators.judges.by_rubric import OutputEvaluator as OutputEvaluator
    from evalray.evaluators.judges.by_rubric import TrajectoryEvaluator as TrajectoryEvaluator
    from evalray.evaluators.judges.conversation import each_tool_call as each_tool_call
    from evalray.evaluators.judges.conversation import last_turn as last_turn
    from evalray.evaluators.judges.conversation import whole_session as whole_session
    from evalray.evaluators.judges.images import (
        MultimodalCorrectnessEvaluator as MultimodalCorrectnessEvaluator,
    )
    from evalray.evaluators.judges.images import (
        MultimodalFaithfulnessEvaluator as MultimodalFaithfulnessEvaluator,
    )
    from evalray.evaluators.judges.images import (
        MultimodalInstructionFollowingEvaluator as MultimodalInstructionFollowingEvaluator,
    )
    from evalray.evaluators.judges.images import MultimodalOutputEvaluator as MultimodalOutputEvaluator
    from evalray.evaluators.judges.images import (
        MultimodalOverallQualityEvaluator as MultimodalOverallQualityEvaluator,
    )
    from evalray.evaluators.judges.judge import Judge as Judge
    from evalray.evaluators.judges.pairwise import Pairwise as Pairwise
    from evalray.evaluators.judges.retrieval import ContextPrecisionEvaluator as ContextPrecisionEvaluator
    from evalray.evaluators.judges.retrieval import ContextRecallEvaluator as ContextRecallEvaluator
    from evalray.evaluators.judges.rubric import Evidence as Evidence
    from evalray.evaluators.judges.rubric import Level as Level
    from evalray.evaluators.judges.rubric import Rubric as Rubric
    from evalray.evaluators.judges.tasks import CodeQualityEvaluator as CodeQualityEvaluator
    from evalray.evaluators.judges.tasks import FactEvaluator as FactEvaluator
    from evalray.evaluators.judges.tasks import model_graded_fact as model_graded_fact
    from evalray.evaluators.judges.traces import CoherenceEvaluator as CoherenceEvaluator
    from evalray.evaluators.judges.traces import ConcisenessEvaluator as ConcisenessEvaluator
    from evalray.evaluators.judges.traces import CorrectnessEvaluator as CorrectnessEvaluator
    from evalray.evaluators.judges.traces import FaithfulnessEvaluator as FaithfulnessEvaluator
    from evalray.evaluators.judges.traces import GoalSuccessRateEvaluator as GoalSuccessRateEvaluator
    from evalray.evaluators.judges.traces import HarmfulnessEvaluator as HarmfulnessEvaluator
    from evalray.evaluators.judges.traces import HelpfulnessEvaluator as HelpfulnessEvaluator
    from evalray.evaluators.judges.traces import (
        InstructionFollowingEvaluator as InstructionFollowingEvaluator,
    )
    from evalray.evaluators.judges.traces import RefusalEvaluator as RefusalEvaluator
    from evalray.evaluators.judges.traces import ResponseRelevanceEvaluator as ResponseRelevanceEvaluator
    from evalray.evaluators.judges.traces import (
        SkillInstructionFollowingEvaluator as SkillInstructionFollowingEvaluator,
    )
    from evalray.evaluators.judges.traces import (
        SkillSelectionAccuracyEvaluator as SkillSelectionAccuracyEvaluator,
    )
    from evalray.evaluators.judges.traces import StereotypingEvaluator as StereotypingEvaluator
    from evalray.evaluators.judges.traces import (
        ToolParameterAccuracyEvaluator as ToolParameterAccuracyEvaluator,
    )
    from evalray.evaluators.judges.traces import (
        ToolSelectionAccuracyEvaluator as ToolSelectionAccuracyEvaluator,
    )
    from evalray.evaluators.metrics.corpus import CorpusEvaluator as CorpusEvaluator
    from evalray.evaluators.metrics.embedding import EmbeddingSimilarity as EmbeddingSimilarity
    from evalray.evaluators.metrics.overlap import Bleu as Bleu
    from evalray.evaluators.metrics.overlap import Chrf as Chrf
    from evalray.evaluators.metrics.overlap import Rouge as Rouge
    from evalray.evaluators.metrics.ranking import Ndcg as Ndcg
    from evalray.evaluators.metrics.ranking import RecallAtK as RecallAtK
    from evalray.evaluators.metrics.similarity import StructuredOutputSimilarity as StructuredOutputSimilarity
    from evalray.stats.corpus import OfSums as OfSums

# Resolved on first use, so that a run loads only the evaluators it has.
_REGISTERED = {name: target.partition(":")[0] for name, target in EVALUATOR_TYPES.items()}
__all__, __getattr__ = lazy_exports(__name__, _REGISTERED)
