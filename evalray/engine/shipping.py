"""Makes a job fit to travel to other processes."""

import os
import sys
from dataclasses import replace
from importlib.machinery import PathFinder
from types import ModuleType

from ray import cloudpickle

from evalray.core.errors import UsageError
from evalray.core.fingerprint import project_modules
from evalray.engine.job import Job, Surroundings, is_users_setting

_SHIPPED_SETTINGS = ("EVALRAY_", "OPENAI_", "OTEL_")


def ship(job: Job, *, same_machine: bool) -> Job:
    """On this machine workers get all of the environment. Elsewhere they keep their own, and get ours."""
    parcels = job.parcels()
    modules = [each for each in project_modules([p.peek() for p in parcels]) if each.__name__ != "__main__"]
    by_value = [module for module in modules if not _importable(module)]
    for module in by_value:
        cloudpickle.register_pickle_by_value(module)
    try:
        for parcel, what in parcels.items():
            try:
                parcel.pack()
            except Exception as error:  # Pickling runs users' code, and fails in many ways.
                raise UsageError(
                    f"{what} cannot be sent to Ray's workers: {error}. Make clients, locks and open files "
                    "inside the task, or in the constructor of a task class, or run with --inline."
                ) from error
    finally:
        for module in by_value:
            cloudpickle.unregister_pickle_by_value(module)
    wanted = is_users_setting if same_machine else lambda name: name.startswith(_SHIPPED_SETTINGS)
    surroundings = Surroundings(
        path=tuple(map(os.path.abspath, sys.path)) if same_machine else (),
        environment={name: value for name, value in os.environ.items() if wanted(name)},
        replaces_environment=same_machine,
        folder=os.getcwd() if same_machine else None,
        modules=tuple(module.__name__ for module in modules),
    )
    return replace(job, surroundings=surroundings)


def _importable(module: ModuleType) -> bool:
    """False for a module that was loaded from a path, or by a finder that workers lack."""
    return PathFinder.find_spec(module.__name__.partition(".")[0]) is not None
