"""Win rates and ratings, from the verdicts of a run's pairwise judges on its present outputs."""

from collections.abc import Iterator
from dataclasses import dataclass

from evalray.results.contests import PAIRED, Contest, Pair, contests, entries, pair_name
from evalray.results.view import DEFAULT_VIEW, View
from evalray.stats.intervals import Estimate, Moments, estimate, wilson
from evalray.stats.ratings import rate
from evalray.store.database import Connection
from evalray.store.preferences import judge_folders
from evalray.store.record import CellKey
from evalray.store.tables import Tables

_VERDICTS = """
CREATE OR REPLACE TABLE verdicts AS
SELECT task, o.metadata ->> 'case' AS case_id, (o.metadata ->> 'epoch')::INTEGER AS epoch,
    o.metadata ->> 'mark' AS mark, count(s.value) AS orders, min(s.error) AS error,
    bool_or(s.status = 'error') AS failed,
    min(s.value) AS low, max(s.value) AS high, count(*) FILTER (s.label = 'first') AS firsts,
    list(left(s.reason, 1000) ORDER BY o.metadata ->> 'swapped') AS reasons
FROM judged_outcomes AS o JOIN judged_scores AS s USING (task, outcome_id) GROUP BY ALL;
CREATE OR REPLACE TABLE games (
    one INTEGER, other INTEGER, case_id TEXT, epoch INTEGER, state TEXT, value DOUBLE,
    crashed BOOLEAN, other_crashed BOOLEAN, torn BOOLEAN, to_first BOOLEAN, reasons TEXT[],
    cluster TEXT, error TEXT
)
"""
_GAMES = f"""
INSERT INTO games SELECT $8, $9, case_id, epoch, state, if($10, 1 - value, value),
    if($10, b_crashed, a_crashed), if($10, a_crashed, b_crashed), torn, to_first,
    if($10, list_reverse(reasons), reasons), cluster, error
FROM (
    SELECT a.case_id, a.epoch, a.status <> 'ok' AS a_crashed, b.status <> 'ok' AS b_crashed,
        CASE WHEN a_crashed OR b_crashed THEN 'crash' WHEN orders = 2 THEN 'judged'
            WHEN failed THEN 'error' ELSE 'pending' END AS state,
        CASE WHEN a_crashed <> b_crashed THEN b_crashed::DOUBLE
            WHEN state = 'judged' THEN if(low = high, low, 0.5) END AS value,
        state = 'judged' AND low <> high AS torn, firsts > 0 AS to_first, reasons, a.cluster, v.error
    {PAIRED} LEFT JOIN (FROM verdicts WHERE task = $7) AS v
        ON v.case_id = a.case_id AND v.epoch = a.epoch AND v.mark = a.mark || b.mark
)
"""
_OF_PAIR = "(FROM games WHERE one = $1 AND other = $2)"
_COUNTS = {
    "wins": "value = 1",
    "ties": "value = 0.5",
    "losses": "value = 0",
    "judged": "state = 'judged'",
    "order_decided": "torn",
    "favoured_first": "torn AND to_first",
    "crashes": "crashed AND NOT other_crashed",
    "opponent_crashes": "other_crashed AND NOT crashed",
    "both_crashed": "crashed AND other_crashed",
    "errors": "state = 'error'",
    "pending": "state = 'pending'",
}
_MOMENTS = f"""
WITH clusters AS (
    SELECT sum(value) AS total, count(*) AS size FROM {_OF_PAIR} WHERE value IS NOT NULL GROUP BY cluster
), whole AS (SELECT sum(total) / sum(size) AS mean FROM clusters)
SELECT mean, sum(size), count(*), sum((total - size * mean) ** 2), sum(size ** 2)
FROM clusters, whole GROUP BY mean
"""
_EXAMPLES = f"""
SELECT value, unnest(min_by((case_id, epoch, reasons), (case_id, epoch), 2))
FROM {_OF_PAIR} WHERE state = 'judged' GROUP BY value ORDER BY value DESC
"""
_PATTERNS = """
SELECT pattern, count(*) FROM (
    SELECT list_sort(list((one, other, value))) AS pattern FROM games WHERE value IS NOT NULL GROUP BY cluster
) GROUP BY ALL ORDER BY ALL
"""
_COMMONEST_ERROR = """
SELECT left(error, 300) FROM games WHERE state = 'error' GROUP BY ALL ORDER BY count(*) DESC, 1 LIMIT 1
"""
_SPENT = "SELECT coalesce(sum(input_tokens), 0) + coalesce(sum(output_tokens), 0), sum(cost)"
_RESULTS = {1.0: "win", 0.5: "tie", 0.0: "loss"}
_MOST_DECIDED_BY_ORDER = 1 / 3
_STOPPED = (
    "The run stopped early on its scores, and these intervals do not allow for that. "
    "To judge every case, run it without --until."
)


@dataclass(frozen=True)
class Example:
    case_id: str
    epoch: int
    result: str
    reasons: list[str]
    """With the entrant's answer first, and then with its opponent's first."""


@dataclass(frozen=True, kw_only=True)
class Matchup:
    """Counts are of pairs of outcomes, as `entrant` sees them."""

    entrant: str
    opponent: str
    win_rate: float | None
    stderr: float | None
    ci_low: float | None
    ci_high: float | None
    wins: int
    ties: int
    losses: int
    judged: int
    order_decided: int
    """The two orders gave different verdicts. These are among `ties`."""
    favoured_first: int
    crashes: int
    """Only the entrant's task failed. These are among `losses`, as `opponent_crashes` are among `wins`."""
    opponent_crashes: int
    both_crashed: int
    errors: int
    pending: int
    unpaired: int
    """Outcomes of either that have no counterpart."""
    examples: list[Example]


@dataclass(frozen=True)
class Rating:
    entrant: str
    rating: float | None
    ci_low: float | None
    ci_high: float | None
    note: str | None


@dataclass(frozen=True, kw_only=True)
class Preferences:
    """What one judge made of the cells that answer the same cases."""

    evaluator: str
    tasks: list[str]
    baseline: str | None
    path: str
    """The judge's own run, which has every verdict and reason."""
    matchups: list[Matchup]
    ratings: list[Rating]
    """The best first, with any that beat all the rated ones above those. Empty for two entrants."""
    tokens: int
    cost: float | None
    warnings: list[str]

    @property
    def error_share(self) -> float:
        asked = sum(each.judged + each.errors + each.pending for each in self.matchups)
        return sum(each.errors for each in self.matchups) / (asked or 1)


def read_preferences(tables: Tables, view: View = DEFAULT_VIEW) -> list[Preferences]:
    """Of the view, `cluster_by` and `seed` apply."""
    if not (folders := judge_folders(tables.folder)):
        return []
    with entries(tables, cluster_by=view.cluster_by) as db:
        judges = ((name, Tables(folder)) for name, folder in folders.items())
        return [each for name, judged in judges for each in _of_judge(db, tables, name, judged, view)]


def _of_judge(db: Connection, tables: Tables, name: str, judged: Tables, view: View) -> Iterator[Preferences]:
    for table, source in judged.sources().items():
        db.register(f"judged_{table}", source)
    db.execute(_VERDICTS)
    stored = sorted(judged.stored.cells, key=lambda cell: cell.kept)
    stopped = [_STOPPED] if tables.stored.stopping and tables.stored.stopping.cells else []
    tasks = {task for cell in stored for task in cell.settings["tasks"]}
    for contest in contests([cell for cell in tables.stored.cells if cell.task in tasks]):
        latest = next(cell for cell in stored if set(cell.settings["tasks"]) & set(contest.tasks))
        baseline = latest.evaluators[0].settings.get("baseline")
        db.execute("DELETE FROM games")
        pairs, against = contest.pairs(baseline), contest.named(baseline)
        matchups = [_matchup(db, contest, pair, against, view) for pair in pairs]
        [(tokens, cost)] = db.execute(
            f"{_SPENT} FROM judged_scores WHERE list_contains(?, task)", [list(map(pair_name, pairs))]
        ).fetchall()
        yield Preferences(
            evaluator=name,
            tasks=contest.tasks,
            baseline=baseline,
            path=judged.folder.uri,
            matchups=matchups,
            ratings=_ratings(db, contest, view.seed) if len(contest.cells) > 2 else [],
            tokens=tokens,
            cost=cost,
            warnings=[*stopped, *_warnings(matchups, db.execute(_COMMONEST_ERROR).fetchone())],
        )


def _ratings(db: Connection, contest: Contest, seed: int) -> list[Rating]:
    rated = rate(len(contest.cells), db.execute(_PATTERNS).fetchall(), seed)
    ranked = sorted(
        zip(contest.cells, rated, strict=True), key=lambda at: (-at[1].reaches, -(at[1].rating or 0))
    )
    return [Rating(contest.name_of(cell), r.rating, r.ci_low, r.ci_high, r.note) for cell, r in ranked]


def _win_rate(sample: Moments, *, pooled: bool) -> Estimate:
    if sample.squared_residuals == 0 and sample.clusters > 1:
        # Nothing shows how alike the pairs of a cluster are, so they count as copies.
        return Estimate(sample.mean, 0.0, *wilson(sample.mean, sample.count**2 / sample.squared_sizes))
    return estimate(sample, pooled=pooled, share=True)


def _matchup(db: Connection, contest: Contest, pair: Pair, against: list[CellKey], view: View) -> Matchup:
    entrant, opponent = sorted(pair, key=lambda cell: (cell in against, contest.cells.index(cell)))
    places = [contest.cells.index(entrant), contest.cells.index(opponent)]
    db.execute(_GAMES, [*pair[0], *pair[1], pair_name(pair), *places, entrant != pair[0]])
    filters = ", ".join(f"count(*) FILTER ({condition})" for condition in _COUNTS.values())
    [(paired, *numbers)] = db.execute(f"SELECT count(*), {filters} FROM {_OF_PAIR}", places).fetchall()
    [(outcomes,)] = db.execute(
        "SELECT count(*) FROM entries WHERE (task, model, variant) IN ((?, ?, ?), (?, ?, ?))",
        [*entrant, *opponent],
    ).fetchall()
    counts, found = dict(zip(_COUNTS, numbers, strict=True)), Estimate()
    for mean, count, clusters, residuals, sizes in db.execute(_MOMENTS, places).fetchall():
        sample = Moments(mean, count, clusters, residuals, sizes, binary=not counts["ties"])
        found = _win_rate(sample, pooled=view.cluster_by is not None)
    return Matchup(
        entrant=contest.name_of(entrant),
        opponent=contest.name_of(opponent),
        win_rate=found.value,
        stderr=found.stderr,
        ci_low=found.ci_low,
        ci_high=found.ci_high,
        **counts,
        unpaired=outcomes - 2 * paired,
        examples=[
            Example(case_id, epoch, _RESULTS[value], reasons)
            for value, (case_id, epoch, reasons) in db.execute(_EXAMPLES, places).fetchall()
        ],
    )


def _warnings(matchups: list[Matchup], error: tuple[str] | None) -> Iterator[str]:
    total = {name: sum(getattr(each, name) for each in matchups) for name in (*_COUNTS, "unpaired")}
    if not matchups:
        yield "The baseline is no longer in the run. Score the run again with another."
    if total["order_decided"] > _MOST_DECIDED_BY_ORDER * total["judged"]:
        yield (
            f"The order of the answers decided {total['order_decided']:,} of {total['judged']:,} pairs, "
            f"{total['favoured_first']:,} of them for the one shown first. They count as ties, which pulls "
            "win rates towards 50%. Try a stronger judge, or sharper criteria."
        )
    if error:
        yield (
            f"Pairs left out because the judge failed: {total['errors']:,}. The same command tries them "
            f"again. The most common error: {error[0]}"
        )
    sentences = {
        "Pairs lost because the task failed": total["crashes"] + total["opponent_crashes"],
        "Pairs left out because both tasks failed": total["both_crashed"],
        "Pairs left out because they are not judged yet, or an answer has changed since": total["pending"],
        "Outcomes left out because the opponent lacks that case or epoch": total["unpaired"],
    }
    yield from (f"{sentence}: {count:,}." for sentence, count in sentences.items() if count)
