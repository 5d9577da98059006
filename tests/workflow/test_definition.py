import asyncio
from datetime import timedelta

import pytest
from ray import cloudpickle

from evalray import UsageError, workflow
from evalray.workflow.targets import as_target


class Counting:
    calls = 0

    @workflow.entrypoint
    async def count(self, params):
        self.calls += 1
        return self.calls, params


def defined(**options):
    return workflow.define(**options)(type("Child", (Counting,), {}))


def test_each_record_gets_a_fresh_instance_even_after_pickling():
    target = cloudpickle.loads(cloudpickle.dumps(as_target(defined(name="count"))))
    assert [asyncio.run(target({"n": n})) for n in "ab"] == [(1, {"n": "a"}), (1, {"n": "b"})]


def test_a_bare_workflow_has_its_class_name_and_an_hour():
    target = as_target(workflow.define(type("Child", (Counting,), {})))
    assert (target.name, target.timeout) == ("Child", 3600)


@pytest.mark.parametrize("timeout", [90, timedelta(minutes=1.5)])
def test_a_timeout_is_seconds_or_a_timedelta(timeout):
    assert as_target(defined(execution_timeout=timeout)).timeout == 90


@pytest.mark.parametrize("task", [print, Counting, None, type("Undecorated", (defined(),), {})])
def test_only_defined_classes_and_names_are_targets(task):
    assert as_target(task) is None


class TwoEntries:
    @workflow.entrypoint
    async def one(self, params): ...

    @workflow.entrypoint
    async def two(self, params): ...


class Needy(Counting):
    def __init__(self, model): ...


async def without_params(self): ...


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: workflow.define(type("Empty", (), {})), "Empty has no entry point"),
        (lambda: workflow.define(TwoEntries), "several entry points: one, two"),
        (lambda: workflow.define(Needy), "cannot require arguments"),
        (lambda: workflow.define(without_params), "goes on a class"),
        (lambda: workflow.entrypoint(lambda self, params: 1), "must be async"),
        (lambda: workflow.entrypoint(without_params), "takes one dict"),
        (lambda: defined(name=""), "cannot name a workflow"),
        (lambda: defined(name="red\x1b[31m"), "cannot name a workflow"),
        (lambda: defined(execution_timeout=0), "execution_timeout is 0"),
        (lambda: defined(execution_timeout="5m"), "execution_timeout is '5m'"),
        (lambda: workflow.deploy(Counting), "Counting is not a workflow"),
        (lambda: workflow.deploy(defined(), replicas=0), "replicas is 0"),
        (lambda: workflow.deploy(defined(), resources={"GPU": -1}), "resources is -1"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake()
