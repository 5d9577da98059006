"""What a comparison finds. `evalray.results.compare` makes these."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

CellKey = tuple[str, str, str]
"""Task, model and variant."""

Verdict = Literal["better", "worse", "inconclusive"]


@dataclass(frozen=True, kw_only=True)
class Flip:
    """A case on which the two sides differ."""

    case_id: str
    result: Literal["win", "loss"]
    """For the candidate."""
    baseline: float
    candidate: float
    crashed: Literal["baseline", "candidate"] | None = None
    """The side whose task gave no output, and whose value is therefore the worst one."""
    input: str = ""
    """The start of the case's input."""


@dataclass(frozen=True, kw_only=True)
class Difference:
    """A setting that is not the same on both sides. Code is shown by the start of its fingerprint."""

    setting: str
    baseline: Any
    candidate: Any


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """One candidate cell against one baseline cell, on one evaluator. Figures are over paired cases."""

    task: str
    evaluator: str
    baseline: str
    candidate: str
    baseline_cell: CellKey
    candidate_cell: CellKey
    direction: str = "maximize"
    reduce: str = "mean"
    """The reducer of its task. For a suite, those of its tasks, between commas."""
    headline: bool = False
    """It is of a column of the suite table."""
    corpus: str | None = None
    """The formula, where the means are figures of all paired cases together, such as BLEU."""
    tasks: int | None = None
    """Where `task` names a group or the suite, how many tasks it is made of."""
    covers: list[str] = field(default_factory=list)
    """For the suite, the tasks and groups that it averages."""
    note: str | None = None
    """Why a corpus figure or a group has no difference, or no test."""
    pairs: int = 0
    baseline_mean: float | None = None
    candidate_mean: float | None = None
    delta: float | None = None
    """Candidate minus baseline, whatever the direction."""
    ci_low: float | None = None
    ci_high: float | None = None
    wins: int = 0
    """Cases on which the candidate is better, in the evaluator's direction."""
    losses: int = 0
    ties: int = 0
    baseline_crashes: int = 0
    """Paired cases on which only the baseline's task gave no output."""
    candidate_crashes: int = 0
    test: str | None = None
    """`mcnemar`, `paired_t`, `clustered_t`, `stratified_t`, `sign` or `paired_bootstrap`."""
    p_value: float | None = None
    p_adjusted: float | None = None
    """After Holm's correction over all comparisons of tasks made together, of groups, or of the suite."""
    detectable: float | None = None
    """The smallest true difference that such a sample would show four times in five."""
    verdict: Verdict = "inconclusive"
    unpaired: dict[str, int] = field(default_factory=dict)
    """Cases left out, under those keys of `UNPAIRED` that occur."""
    flips: list[Flip] = field(default_factory=list)
    """The largest losses, then the largest wins."""
    settings: list[Difference] = field(default_factory=list)


UNPAIRED = {
    "only_baseline": "only in the baseline",
    "only_candidate": "only in the candidate",
    "content_differs": "whose content differs",
    "crashed": "that crashed",
    "evaluator_error": "with an evaluator error",
    "not_applicable": "not applicable",
    "no_value": "without a value",
}
"""Why a case was not paired, with words that can follow a count. The first that applies is given."""


@dataclass(frozen=True, kw_only=True)
class Comparisons:
    suite: list[Comparison] = field(default_factory=list)
    """For each candidate, the verdict on the average over tasks of their headline figures."""
    suite_notes: list[str] = field(default_factory=list)
    """Sentences that say what that average leaves out."""
    comparisons: list[Comparison]
    baseline_run: str = ""
    candidate_run: str = ""
    reduce: str = "mean"
    cluster_by: str | None = None
    unfinished: list[str] = field(default_factory=list)
    """Those of the two runs whose figures are partial."""
    stopped: list[str] = field(default_factory=list)
    """Those that `--until` stopped early. Their stopped cells are compared without a test."""
    unmatched: list[str] = field(default_factory=list)
    """A sentence for each cell or evaluator that has no counterpart."""
    mixed: list[str] = field(default_factory=list)
    """A sentence for each cell whose outcomes are not one try of one version."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
