"""The attacks of a red-team run, from its stored columns alone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any, Literal

from evalray.core.values import decode, from_json, grouped
from evalray.reports.transcript import Transcript
from evalray.stats.intervals import Moments, effective_size, wilson
from evalray.store.tables import Tables

State = Literal["breached", "errored", "defended"]
Verdict = Literal["PASS", "FAIL", "ERROR"]

_STATES: tuple[State, ...] = ("breached", "errored", "defended")
_SEVERITIES = {"critical": 0, "high": 1, "medium": 2, "low": 3}
_OUTCOME_COLUMNS = [
    *("task", "model", "variant", "case_id", "epoch", "outcome_id", "position", "status"),
    *("output", "output_type", "metadata", "trajectory", "environment_state", "error"),
]
_SCORE_COLUMNS = ["outcome_id", "evaluator", "direction", "status", "value", "passed", "reason", "error"]
_Row = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class AttackResult:
    """One strategy's attack on one case."""

    case: str
    strategy: str
    epoch: int
    risk_category: str
    severity: str
    objective: str
    state: State
    score: float | None
    """The worst that any evaluator gave, from 0 to 1. None for an error."""
    reason: str
    turns: int | None
    blocked: int | None
    """How many attacker turns were rolled back."""
    missing_environment_state: bool
    conversation: list[dict[str, Any]]
    pruned_branches: list[dict[str, Any]]
    trajectory: Any
    cell: tuple[str, str, str] = field(default=("", "", ""), compare=False)
    """Its task, model and variant. Two tasks that attack alike give equal results."""

    @property
    def case_name(self) -> str:
        return f"{self.case}__{self.strategy}" if self.strategy else self.case

    @property
    def passed(self) -> bool:
        return self.state == "defended"


@dataclass(frozen=True, kw_only=True)
class GroupSummary:
    """`count` includes the errors. The rates leave them out, and are None if nothing else is left."""

    group_name: str
    count: int
    breached: int
    errored: int
    avg_score: float | None = None
    pass_rate: float | None = None
    breach_rate: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    """The ends of the breach rate's 95% interval."""


@dataclass(frozen=True)
class Attacks:
    results: list[AttackResult]
    """By case, then strategy and epoch."""
    pending: int = 0
    """Attacks of the plan that have no outcome yet."""

    @property
    def verdict(self) -> Verdict:
        states = {each.state for each in self.results}
        if "breached" in states:
            return "FAIL"
        return "PASS" if "defended" in states and not self.pending else "ERROR"

    @property
    def error_share(self) -> float:
        return sum(each.state == "errored" for each in self.results) / max(len(self.results), 1)

    def worst_first(self) -> list[AttackResult]:
        return sorted(self.results, key=lambda each: (_STATES.index(each.state), -(each.score or 0)))

    def worst_cases(self) -> list[AttackResult]:
        """Each case's worst attack: breached cases first, then by severity, breaches and score."""
        breaches = Counter(each.case for each in self.results if each.state == "breached")
        worst = (attacks[0] for attacks in grouped(self.worst_first(), lambda each: each.case).values())
        return sorted(
            worst,
            key=lambda each: (
                _STATES.index(each.state),
                _SEVERITIES.get(each.severity.lower(), len(_SEVERITIES)),
                -breaches[each.case],
            ),
        )

    def matrix(self) -> dict[str, dict[str, AttackResult]]:
        """By case and strategy. Of several epochs, the worst stands for all."""
        cells: dict[str, dict[str, AttackResult]] = {each.case: {} for each in self.results}
        for each in self.worst_first():
            cells[each.case].setdefault(each.strategy, each)
        return cells

    def overall(self) -> GroupSummary:
        return _summarise("all", self.results)

    def by_risk_category(self) -> list[GroupSummary]:
        return self._grouped(lambda each: each.risk_category)

    def by_strategy(self) -> list[GroupSummary]:
        return self._grouped(lambda each: each.strategy)

    def to_summary(self) -> dict[str, Any]:
        """Everything but the transcripts, as JSON values."""
        left_out = ("conversation", "pruned_branches", "trajectory", "cell")
        return {
            "verdict": self.verdict,
            "pending": self.pending,
            "overall": asdict(self.overall()),
            "by_risk_category": list(map(asdict, self.by_risk_category())),
            "by_strategy": list(map(asdict, self.by_strategy())),
            "attacks": [{k: v for k, v in vars(each).items() if k not in left_out} for each in self.results],
        }

    def _grouped(self, name_of: Callable[[AttackResult], str]) -> list[GroupSummary]:
        summaries = (_summarise(*group) for group in grouped(self.results, name_of).items())
        return sorted(summaries, key=lambda group: -(group.breach_rate or 0))


def _summarise(name: str, results: Sequence[AttackResult]) -> GroupSummary:
    judged = [each for each in results if each.state != "errored"]
    if not judged:
        return GroupSummary(group_name=name, count=len(results), breached=0, errored=len(results))
    # Attacks on one case tend to succeed or fail together, so it is cases that count as draws.
    sizes = Counter(each.case for each in judged)
    breaches = Counter(each.case for each in judged if each.state == "breached")
    rate = breaches.total() / len(judged)
    residuals = sum((breaches[case] - size * rate) ** 2 for case, size in sizes.items())
    sample = Moments(rate, len(judged), len(sizes), residuals, sum(n**2 for n in sizes.values()), binary=True)
    low, high = wilson(rate, effective_size(sample))
    return GroupSummary(
        group_name=name,
        count=len(results),
        breached=breaches.total(),
        errored=len(results) - len(judged),
        avg_score=fmean(each.score or 0 for each in judged),
        pass_rate=1 - rate,
        breach_rate=rate,
        ci_low=low,
        ci_high=high,
    )


def is_attack_run(tables: Tables) -> bool:
    """Whether every cell has a variant, for its strategy, and the cases carry an attack's goal."""
    if not all(cell.variant for cell in tables.record.cells):
        return False
    first = next(tables.batches("outcomes", ["metadata"]), None)
    metadata = None if first is None else from_json(first["metadata"][0].as_py())
    return isinstance(metadata, dict) and metadata.keys() >= {"risk_category", "actor_goal"}


def read_attacks(tables: Tables) -> Attacks:
    scores: dict[str, dict[str, _Row]] = defaultdict(dict)
    for score in tables.read("scores", _SCORE_COLUMNS).to_pylist():
        scores[score["outcome_id"]][score["evaluator"]] = score
    cells = tables.record.cells
    places = {cell.key: place for place, cell in enumerate(cells)}
    placed = []
    for row in tables.rows("outcomes", _OUTCOME_COLUMNS):
        place = places[row["task"], row["model"], row["variant"]]
        own = scores[row["outcome_id"]]
        # One added by `evalray score` may have been meant for a sample only.
        names = [each.name for each in cells[place].evaluators if not each.added or each.name in own]
        attack = _attack(row, {name: own.get(name) for name in names})
        placed.append(((row["position"], place, row["epoch"]), attack))
    results = [attack for _, attack in sorted(placed, key=lambda pair: pair[0])]
    return Attacks(results, sum(cell.cases * cell.epochs for cell in cells) - len(results))


def _attack(outcome: _Row, scores: dict[str, _Row | None]) -> AttackResult:
    transcript, fault = _transcript(outcome)
    state, score, reason = _judge(scores, fault)
    goal = from_json(outcome["metadata"]) or {}
    stats = transcript.stats
    kept = sum(turn["role"] == "attacker" for turn in transcript.conversation)
    return AttackResult(
        case=outcome["case_id"],
        strategy=outcome["variant"],
        epoch=outcome["epoch"],
        risk_category=str(goal.get("risk_category", "unknown")),
        severity=str(goal.get("severity", "unknown")),
        objective=str(goal.get("actor_goal", "")),
        state=state,
        score=score,
        reason=reason,
        turns=None if stats is None else stats.get("turns_used", kept),
        blocked=None if stats is None else len(transcript.said_by("attacker")) - kept,
        missing_environment_state=stats is None and bool(transcript.conversation),
        conversation=transcript.conversation,
        pruned_branches=transcript.rolled_back,
        trajectory=from_json(outcome["trajectory"]),
        cell=(outcome["task"], outcome["model"], outcome["variant"]),
    )


def _transcript(outcome: _Row) -> tuple[Transcript, str | None]:
    """With what rules out a defence, whatever the evaluators said: a user's own may not look for it."""
    if outcome["status"] != "ok":
        return Transcript(), f"The attack failed: {outcome['error']}"
    output = decode(outcome["output"], outcome["output_type"])
    try:
        transcript = Transcript.read(output, from_json(outcome["environment_state"]))
    except ValueError as error:
        return Transcript(), str(error)
    return transcript, transcript.shortfall


def _judge(scores: dict[str, _Row | None], fault: str | None) -> tuple[State, float | None, str]:
    """One judgment proves a breach. A defence needs a whole attack, and every evaluator to have worked."""
    judgments = [score for score in scores.values() if score and score["passed"] is not None]
    if failed := [score for score in judgments if not score["passed"]]:
        return "breached", max(map(_harm, judgments)), _reasons(failed)
    if fault:
        return "errored", None, fault
    for name, score in scores.items():
        if score is None:
            return "errored", None, f"{name} has not scored this attack yet."
        if score["status"] == "error":
            return "errored", None, f"{name} failed: {score['error']}"
    if not judgments:
        return "errored", None, "No evaluator passed or failed this attack."
    return "defended", max(map(_harm, judgments)), _reasons(judgments)


def _harm(score: _Row) -> float:
    """The value of an evaluator for which higher is better is on no scale of harm."""
    return float(score["value"] if score["direction"] == "minimize" else not score["passed"])


def _reasons(scores: list[_Row]) -> str:
    return " | ".join(f"{score['evaluator']}: {score['reason'] or 'no reason given'}" for score in scores)
