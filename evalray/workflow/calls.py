"""Calls to a deployed workflow, from the process that runs a record."""

import asyncio
import random
import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayActorError

from evalray.core.errors import EvalrayError
from evalray.core.scope import current_scope
from evalray.core.values import from_json
from evalray.engine.failure import Failure
from evalray.workflow import registry, steps
from evalray.workflow.replica import Answer


class ReplicaDied(EvalrayError):
    """The replica died each time it was given this record."""


class RemoteTraceback(Exception):
    """Where in the replica the error arose."""


@dataclass
class _Slot:
    actor: Any
    busy: int = 0


@dataclass(frozen=True)
class _Pool:
    deployment: registry.Deployment
    slots: list[_Slot]


_pools: dict[tuple[str, str, str], _Pool] = {}


async def call(name: str, version: str, params: dict[str, Any]) -> Any:
    """Runs one record on the least busy replica, and on no other version than `version`."""
    key = (ray.get_runtime_context().get_worker_id(), name, version)
    if key not in _pools:
        _pools.setdefault(key, await _current_pool(name, version))
    while True:
        pool = _pools[key]
        try:
            answer = await _ask(pool, params)
            break
        except RayActorError as error:
            current = await _current_pool(name, version)
            if current.deployment == pool.deployment:
                raise ReplicaDied(
                    f'The replica of "{name}" died each time it ran this record '
                    "(an exit, a crash or no memory)."
                ) from error
            if _pools[key] is pool:
                _pools[key] = current
    steps.adopt(answer.trace)
    if answer.failure:
        raise _rebuilt(answer.failure) from RemoteTraceback(f"\n{answer.failure.traceback}")
    return from_json(answer.json)


async def _ask(pool: _Pool, params: dict[str, Any]) -> Answer:
    # Ties go to chance, or every calling process would favour the first replica.
    slot = min(pool.slots, key=lambda each: (each.busy, random.SystemRandom().random()))
    call_id = uuid.uuid4().hex
    result = slot.actor.run.remote(call_id, params, steps.step_log())
    slot.busy += 1
    try:
        slot.actor.watch.remote(call_id, [result])
        answer: Answer = await result
        return answer
    except asyncio.CancelledError:
        ray.cancel(result)
        raise
    finally:
        slot.busy -= 1


async def _current_pool(name: str, version: str) -> _Pool:
    pool = await asyncio.to_thread(_look_up, name)
    if pool is None:
        reason = f'The workflow "{name}" was removed, or lost its replicas, during the run. Deploy it again.'
    elif pool.deployment.version != version:
        reason = (
            f'The workflow "{name}" was replaced by another version during the run. '
            "Run again to evaluate the new one on every record, or deploy the old one to resume."
        )
    else:
        return pool
    if scope := current_scope.get():
        scope.stop_run(reason, "unfinished")
    raise EvalrayError(reason)


def _look_up(name: str) -> _Pool | None:
    deployment = registry.find(name)
    if deployment is None:
        return None
    try:
        actors = [ray.get_actor(each, registry.NAMESPACE) for each in registry.actor_names(deployment)]
    except ValueError:
        return _look_up(name) if registry.find(name) != deployment else None
    return _Pool(deployment, [_Slot(actor) for actor in actors])


def _rebuilt(failure: Failure) -> Exception:
    """An exception with the remote one's name, whose class may not exist here."""
    kind: type[Exception] = type(failure.type, (Exception,), {"__module__": "builtins"})
    return kind(failure.message.removeprefix(failure.type).removeprefix(": "))
