"""Runs pairwise judges: each gets a plan whose cases are pairs of a run's stored outcomes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from threading import Event
from typing import Any

from evalray.core.errors import Interrupted, RunUnfinished, UsageError
from evalray.core.evaluator import Evaluator
from evalray.core.plan import Cell, Plan, Policy
from evalray.core.progress import Observer
from evalray.core.reasoning import without_reasoning
from evalray.core.source import Source
from evalray.core.values import as_text
from evalray.datasets.records import Derived, Origin, Record
from evalray.engine.driver import Rescored, execute, rescore
from evalray.engine.scoring import Revision, chosen_tasks
from evalray.engine.stages.scoring import EVIDENCE, evaluation_data
from evalray.evaluators.judges.pairwise import SWAPPED, Pairwise
from evalray.evaluators.judges.rubric import answer_evidence
from evalray.results.contests import PAIRED, Contest, Pair, contests, entries, pair_name
from evalray.results.gates import Gates
from evalray.store.database import Connection
from evalray.store.folder import Folder
from evalray.store.preferences import REMOVED, judge_folder, judge_folders
from evalray.store.record import read_record
from evalray.store.tables import Tables

Judges = Mapping[str, Mapping[str, Pairwise]]
"""By name, and then by task."""

_ANSWERED = f"{PAIRED} WHERE a.status = 'ok' AND b.status = 'ok'"
_ROWS_AT_ONCE = 256
_TOO_FEW = (
    'The judge "{}" compares two models, variants or tasks on the same cases, and this run has no such two. '
    "Give another --model, or add one to the run with --add."
)


def split_plan(plan: Plan) -> tuple[Plan, Judges]:
    """The plan without its pairwise judges, which no single outcome can be given to, and those."""
    judges: dict[str, dict[str, Pairwise]] = {}
    cells = []
    for cell in plan.cells:
        own = {each.get_name(): each for each in cell.evaluators if isinstance(each, Pairwise)}
        if cell.headline in own:
            raise UsageError(f'"{cell.headline}" scores pairs, so it cannot be a headline. Choose another.')
        for name, judge in own.items():
            judges.setdefault(name, {})[cell.task] = judge
        cells.append(replace(cell, evaluators=tuple(e for e in cell.evaluators if e.get_name() not in own)))
    return (replace(plan, cells=tuple(cells)) if judges else plan), judges


def refuse_gates_on(judges: Judges, gates: Gates) -> None:
    for name in judges.keys() & {each.rpartition(":")[2] for each in gates.thresholds}:
        raise UsageError(
            f'"{name}" scores pairs, so no gate can name it. Read its win rates from --format json.'
        )


def execute_with_judges(
    plan: Plan, observer: Observer, interrupt: Event | None, run: Callable[[Plan], str]
) -> str:
    """`run` does the tasks and the other evaluators, and gives the run's path."""
    plan, judges = split_plan(plan)
    if not judges:
        return run(plan)
    policy = plan.policy
    for name, by_task in judges.items():
        rivals = Contest(tuple(cell.key for cell in plan.cells if cell.task in by_task))
        if len(rivals.cells) < 2 and not policy.add:
            raise UsageError(_TOO_FEW.format(name))
        for task, judge in by_task.items():
            judge.prepare()
            own = Contest(tuple(key for key in rivals.cells if key[0] == task))
            if not (policy.add or rivals.named(judge.baseline) or own.named(judge.baseline)):
                rivals.check(judge.baseline)
    if policy.out:
        plan = replace(plan, policy=less_spent(policy, judge_folders(Folder(policy.out), removed_too=True)))
    path = run(plan)
    folder = Folder(policy.out or path)
    if read_record(folder).status == "finished":
        # New outputs are judged anyway, and with chosen cases the other pairs are not to be paid for again.
        policy = replace(policy, rerun=policy.rerun and not (policy.case_ids or policy.failed))
        judge_pairs(folder, judges, policy, observer, interrupt)
    return path


def less_spent(policy: Policy, others: Mapping[str, Folder]) -> Policy:
    """A run and its judges' runs share one budget."""
    if policy.token_budget is None and policy.cost_budget is None:
        return policy
    records = [read_record(folder) for folder in others.values()]
    tokens, cost = policy.token_budget, policy.cost_budget
    return replace(
        policy,
        token_budget=tokens and max(0, tokens - sum(each.spent_tokens for each in records)),
        cost_budget=cost and max(0.0, cost - sum(each.spent_cost for each in records)),
    )


def judge_pairs(
    run: Folder, judges: Judges, policy: Policy, observer: Observer, interrupt: Event | None = None
) -> list[Folder]:
    """Judges the pairs that lack a current verdict, and gives the runs of the judges that had any pairs."""
    tables, judged = Tables(run), []
    for name, by_task in judges.items():
        folder = judge_folder(run, name)
        others = {each: own for each, own in judge_folders(run, removed_too=True).items() if each != name}
        own_policy = replace(
            less_spent(policy, {"": run, **others}),
            out=folder.location,
            add=any(cell.task not in by_task for cell in tables.stored.cells),
            case_ids=(),
            failed=False,
            no_trial=True,
            tags={},
        )
        with entries(tables, list(dict.fromkeys(EVIDENCE))) as db:
            cells = tuple(_cells(db, tables, name, by_task, policy))
            if not cells:
                observer.note(f'The judge "{name}" has nothing to compare: no case has two answers.')
                continue
            observer.note(f'Judging pairs with "{name}", in both orders.')
            folder.delete_file(REMOVED)
            try:
                execute(Plan(cells, own_policy), observer, interrupt)
            except Interrupted:
                raise Interrupted(run.uri) from None
            except RunUnfinished as error:
                shared = policy.token_budget or policy.cost_budget
                left = " Its budget is what the rest of the run had left." if shared else ""
                raise RunUnfinished(f'The judge "{name}" has pairs left. {error}{left}', run.uri) from None
        judged.append(folder)
    return judged


def rescore_with_judges(
    path: str,
    evaluators: Sequence[Evaluator[Any, Any]],
    policy: Policy,
    observer: Observer,
    sample: int | None,
    seed: int,
    revision: Revision,
) -> Rescored:
    """As `rescore`. Each verdict of a pairwise judge counts as a score."""
    run = Folder(path)
    pairwise = [each for each in evaluators if isinstance(each, Pairwise)]
    others = [each for each in evaluators if not isinstance(each, Pairwise)]
    if pairwise and sample is not None:
        raise UsageError(
            "A pairwise judge takes no --sample. To see what it costs, give --token-budget N or "
            "--cost-budget AMOUNT in its place: the same command without them judges the rest."
        )
    for judge in pairwise:
        judge.prepare()
    removed = judge_folders(run).keys() & set(revision.remove)
    if removed and revision.tasks:
        raise UsageError(f'"{min(removed)}" can be removed only from the whole run. Leave out --task.')
    revision = replace(revision, remove=[name for name in revision.remove if name not in removed])
    done = Rescored(run.uri, 0, 0, 0, None, 0, None)
    if others or revision.remove or revision.remove_models:
        left = less_spent(policy, judge_folders(run, removed_too=True))
        done = rescore(path, others, left, observer, sample=sample, seed=seed, revision=revision)
    for name in removed:
        judge_folder(run, name).write_bytes(REMOVED, b"")
    if not pairwise:
        return done
    tasks = chosen_tasks(read_record(run), revision.tasks)
    judges = {judge.get_name(): dict.fromkeys(tasks, judge) for judge in pairwise}
    for judged in judge_pairs(run, judges, policy, observer):
        done = _with_verdicts(done, Tables(judged))
    return done


def _with_verdicts(done: Rescored, judged: Tables) -> Rescored:
    sums = (
        "count(*), coalesce(sum(input_tokens), 0) + coalesce(sum(output_tokens), 0), coalesce(sum(cost), 0)"
    )
    with judged.connect() as db:
        (count, tokens, cost), (_, all_tokens, whole_cost) = (
            db.execute(f"SELECT {sums} FROM scores WHERE launch >= ?", [launch]).fetchall()[0]
            for launch in (judged.stored.launch, 0)
        )
    return replace(
        done,
        scored=done.scored + count,
        tokens=done.tokens + tokens,
        cost=(done.cost or 0) + cost or None,
        projected_tokens=done.projected_tokens + all_tokens,
        projected_cost=(done.projected_cost or 0) + whole_cost or None,
    )


def _cells(
    db: Connection, tables: Tables, name: str, by_task: Mapping[str, Pairwise], policy: Policy
) -> Iterator[Cell]:
    entrants = [cell for cell in tables.stored.cells if cell.task in by_task or (policy.add and cell.kept)]
    found = [each for each in contests(entrants) if by_task.keys() & set(each.tasks)]
    # The first model of a run that is to grow has no rival yet.
    if not found and not policy.add:
        raise UsageError(_TOO_FEW.format(name))
    for contest in found:
        judge = next(by_task[task] for task in contest.tasks if task in by_task)
        contest.check(judge.baseline)
        for pair in contest.pairs(judge.baseline):
            if db.execute(f"SELECT 1 {_ANSWERED} LIMIT 1", [*pair[0], *pair[1]]).fetchall():
                rows = Derived(pair_name(pair), partial(_records, db, pair, judge))
                settings = {"tasks": [cell[0] for cell in pair], "models": [cell[1] for cell in pair]}
                yield Cell(
                    rows.name, Source(rows, output="output"), None, evaluators=(judge,), settings=settings
                )


def _records(db: Connection, pair: Pair, judge: Pairwise) -> Iterator[Record]:
    """Each order is a case of its own, so that a verdict is stored as soon as it is paid for."""
    origin, number = Origin(pair_name(pair), "item"), 0
    query = f"SELECT a.mark || b.mark, a.outcome, b.outcome {_ANSWERED} ORDER BY a.position, a.epoch"
    with db.cursor() as cursor:
        cursor.execute(query, [*pair[0], *pair[1]])
        while rows := cursor.fetchmany(_ROWS_AT_ONCE):
            for mark, *outcomes in rows:
                one, other = (_evidence(each, judge) for each in outcomes)
                case, epoch = outcomes[0]["case_id"], outcomes[0]["epoch"]
                for order, sides in (("ab", (one, other)), ("ba", (other, one))):
                    number += 1
                    row = {
                        "id": f"{case}/{epoch}/{order}",
                        "input": as_text(one["input"]),
                        "output": _sections(*sides),
                        "metadata": {"case": case, "epoch": epoch, "mark": mark, SWAPPED: order == "ba"},
                    }
                    yield origin, number, row


def _evidence(outcome: dict[str, Any], judge: Pairwise) -> Mapping[str, Any]:
    data = evaluation_data(outcome)
    if judge.reasoning_markers and isinstance(data.actual_output, str):
        data.actual_output = without_reasoning(data.actual_output, judge.reasoning_markers)
    return answer_evidence(data)[0].sections


def _sections(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """What both sides have alike is shown once. No name of a model is shown."""
    shared = {name: first[name] for name in first if name != "answer" and first[name] == second[name]}
    sides = {"first": first, "second": second}
    own = {
        f"{side}_{name}": each[name] for side, each in sides.items() for name in each if name not in shared
    }
    return {name: value for name, value in (shared | own).items() if value is not None}
