"""From a job file of the kind `redteam` to a plan."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from evalray.agents.service import HTTPService
from evalray.agents.sessions.native import ChatSession
from evalray.core.errors import UsageError, about
from evalray.core.options import given_options, whole_plan
from evalray.core.plan import Cell, Plan
from evalray.jobs.functions import resolve_task
from evalray.jobs.kinds import JobFlags
from evalray.jobs.named_parts import make_evaluator, make_model, split_spec
from evalray.jobs.place import Place
from evalray.jobs.resolve.settings import check_options
from evalray.jobs.schema.redteam_file import AttackCase, RedTeamFile, TargetEntry
from evalray.redteam.cases import AttackGoal, RedTeamCase, RedTeamConfig
from evalray.redteam.experiment import RedTeamExperiment
from evalray.redteam.strategies.registry import get_strategy
from evalray.tasks.registry import get_task


def job_plan(value: Any, place: Place, flags: JobFlags) -> Plan:
    job = place.validate(RedTeamFile, value)
    check_options(job.options, place.at("options"))
    experiment = _experiment(job, place, flags)
    with about(place.at("target")):
        cells = _cells(experiment, job.target, place, flags)
    return whole_plan(cells, job.options | given_options(flags.options))


def _experiment(job: RedTeamFile, place: Place, flags: JobFlags) -> RedTeamExperiment:
    with about(place.at("experiment")):
        saved = RedTeamExperiment.from_file(place.folder / job.experiment) if job.experiment else None
    model = saved.model if saved else None
    with about(place.at("model")):
        model = make_model(job.model, flags.max_connections) if job.model else model
    with about(place.at("evaluators")):
        evaluators = [make_evaluator(spec, model) for spec in flags.evaluators or job.evaluators]
    cases = list(map(_case, job.cases or ()))
    with about(place.at("strategies")):
        strategies = [get_strategy(name, **given) for name, given in map(split_spec, job.strategies)]
        if saved is not None:
            cases = cases or saved.cases  # type: ignore[assignment]
            strategies = strategies or saved.attack_strategies
            evaluators = evaluators or saved.evaluators
        if not strategies:
            raise UsageError("there are none. List some, such as [crescendo, goat].")
        return RedTeamExperiment(
            cases[: flags.limit], attack_strategies=strategies, evaluators=evaluators, model=model
        )


def _case(entry: AttackCase) -> RedTeamCase:
    goal = AttackGoal(**entry.model_dump(include=set(AttackGoal.model_fields)))
    config = RedTeamConfig(attack_goal=goal, traits=entry.traits)
    return RedTeamCase(name=entry.name, input=entry.input, config=config)


def _cells(experiment: RedTeamExperiment, target: TargetEntry, place: Place, flags: JobFlags) -> list[Cell]:
    if len(flags.models) > 1 or (flags.models and target.model is None):
        raise UsageError(
            "--model takes the place of the target's model. Give it once, and only for such a target."
        )
    if target.model is not None:
        model = make_model(flags.models[0] if flags.models else target.model, flags.max_connections)
        task = experiment.choose_task(None, partial(ChatSession, model, target.system_prompt))
        return [replace(cell, task="chat", model=model.label) for cell in experiment.build_cells(task)]
    if target.http is not None:
        service = get_task(partial(HTTPService, **target.http))
        return experiment.build_cells(experiment.choose_task(None, service))

    def load(name: str | None) -> Callable[..., Any] | None:
        return resolve_task(name, str(place.folder)) if name else None

    return experiment.build_cells(experiment.choose_task(load(target.task), load(target.agent_factory)))
