"""Finds the function that makes an Inspect task, and calls it in the same way on the driver and in actors."""

import contextvars
import copy
import inspect
import random
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from inspect_ai import Task
from inspect_ai._eval.context import init_model_context
from inspect_ai._util.registry import is_registry_object, registry_lookup, registry_unqualified_name
from inspect_ai.model import Model as InspectModel

from evalray.compat.inspect.catalogue import PREFIX, installed_tasks
from evalray.core.errors import UsageError
from evalray.core.names import load_file, nearest, unknown
from evalray.core.overrides import override
from evalray.core.values import digest
from evalray.fingerprint.project import is_project_module

_SEED = 0
BUILDING = threading.RLock()
"""The current folder and the random generators belong to the whole process."""


@dataclass(frozen=True, eq=False)
class Named:
    """A `@task` function and its arguments. Each actor calls it, since many tasks cannot be pickled."""

    module: ModuleType
    function: str
    arguments: Mapping[str, Any]

    def identity(self) -> dict[str, Any]:
        """A fingerprint follows the imports of the project's modules, but knows others only by name."""
        code = self.module if is_project_module(self.module) else _installed(self.module)
        return {"code": code, "function": self.function, "arguments": dict(self.arguments)}

    def build(self, model: InspectModel, roles: Mapping[str, Any]) -> Task:
        def call() -> Any:
            init_model_context(model, dict(roles))
            return getattr(self.module, self.function)(**copy.deepcopy(dict(self.arguments)))

        with BUILDING, ExitStack() as stack:
            if (
                is_project_module(self.module)
                and (folder := Path(self.module.__file__ or "").parent).is_dir()
            ):
                stack.enter_context(chdir(folder))
            stack.enter_context(_seeded())
            try:
                return _numbered(contextvars.copy_context().run(call))
            except UsageError:
                raise
            except (Exception, SystemExit) as error:
                cause = getattr(error, "message", None) or error
                raise UsageError(f"building it raised {type(error).__name__}: {cause}") from error


@dataclass(frozen=True, eq=False)
class Given:
    """A Task that the user has built. It reaches the actors pickled."""

    task: Task

    def identity(self) -> dict[str, Any]:
        fields = {name: each for name, each in vars(self.task).items() if not name.startswith("_")}
        return {name: each for name, each in fields.items() if name not in ("dataset", "epochs")}

    def build(self, model: InspectModel, roles: Mapping[str, Any]) -> Task:
        return _numbered(copy.copy(self.task))


def find(name: str, arguments: Mapping[str, Any], root: str | None) -> Named:
    """`name` is `PACKAGE/TASK`, `FILE.py@TASK`, or a file with one task."""
    file, at, wanted = name.rpartition("@") if ".py@" in name else (name, "", "")
    if file.endswith(".py"):
        path = Path(root or "", Path(file).expanduser()).absolute()
        with BUILDING, _seeded(), chdir(path.parent if path.is_file() else "."):
            module = load_file(path, "it cannot be loaded")
        function = _chosen(module, file, wanted if at else None)
    elif name.startswith("inspect_evals/") and find_spec("inspect_evals") is None:
        raise UsageError("its package is not installed. Run: pip install inspect-evals")
    else:
        with BUILDING, _seeded():
            function = registry_lookup("task", name)
        if function is None:
            files = {each.name: each.file for each in installed_tasks()}
            if home := files.get(PREFIX + name):
                raise UsageError(f"its package defines it in {home}, but does not register it with Inspect.")
            close = nearest(PREFIX + name, files)
            raise UsageError(
                f"no installed package has it.{close} `evalray tasks` lists those that there are. "
                f"Name your own as {PREFIX}FILE.py@TASK."
            )
        module = sys.modules[function.__module__]
    parameters = inspect.signature(function).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        for argument in arguments.keys() - parameters.keys():
            raise unknown("argument", argument, parameters)
    attribute = next((key for key, each in vars(module).items() if each is function), None)
    if attribute is None:
        raise UsageError(f"its function is not at the top of {module.__name__}, where workers look for it.")
    return Named(module, attribute, arguments)


def _chosen(module: ModuleType, file: str, wanted: str | None) -> Any:
    functions = (each for each in vars(module).values() if inspect.isfunction(each))
    tasks = {registry_unqualified_name(each): each for each in functions if is_registry_object(each, "task")}
    own = [name for name, each in tasks.items() if each.__module__ == module.__name__]
    if not tasks:
        raise UsageError(f"{file} has no function with Inspect's @task.")
    if wanted is None and len(own) != 1:
        raise UsageError(f"choose one of its tasks, as in {PREFIX}{file}@NAME: {', '.join(own or tasks)}.")
    if wanted is not None and wanted not in tasks:
        raise unknown("task", wanted, tasks)
    return tasks[wanted or own[0]]


def _installed(module: ModuleType) -> list[str]:
    """The package's version, and the source of the task's folder, because people edit installed tasks."""
    top = module.__name__.partition(".")[0]
    file = Path(module.__file__ or "")
    files = sorted(file.parent.rglob("*.py")) if module.__package__ else [file]
    try:
        versions = [version(top)]
    except ImportError:
        versions = [version(each) for each in packages_distributions().get(top, ())]
    return [module.__name__, *versions, digest(*(each.read_text("latin-1") for each in files))]


def _numbered(task: Task) -> Task:
    if not isinstance(task, Task):
        raise UsageError(f"its function returned a {type(task).__name__}. Return an Inspect Task.")
    if task.sample_source is not None or task.early_stopping is not None:
        what = "a SampleSource" if task.sample_source is not None else "early_stopping"
        raise UsageError(f"it has {what}, and a run needs to know all its cases at the start.")
    for place, sample in enumerate(task.dataset, 1):
        if sample.id is None:
            sample.id = place
    return task


@contextmanager
def _seeded() -> Iterator[None]:
    """A shuffle without a seed comes out the same each time, so a limit and a resume keep their cases."""
    thread, made, seed = threading.get_ident(), Counter[str](), random.Random.seed

    def fixed_seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        if a is None and threading.get_ident() == thread:
            # Counted by caller, since a library may make a generator only when its cache is cold.
            frame = sys._getframe(1)
            while frame.f_back and frame.f_globals is vars(random):
                frame = frame.f_back
            if frame.f_globals.get("__name__") != "tempfile":
                made[caller := frame.f_code.co_qualname] += 1
                a = f"{caller} {made[caller]}"
        seed(self, a, version)

    with ExitStack() as until:
        until.callback(random.setstate, random.getstate())
        until.callback(np.random.set_state, np.random.get_state())
        random.seed(_SEED)
        np.random.seed(_SEED)
        override(until, random.Random, seed=fixed_seed)
        yield
