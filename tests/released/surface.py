"""Describes the released surface as JSON: signatures, fields, flags, and the keys of job files.

    python -m tests.released.surface > FILE

is run once for a release, with that release installed.
"""

import dataclasses
import enum
import inspect
import json
import subprocess
import sys
import tempfile
import typing
from importlib import import_module
from pathlib import Path

import click
from pydantic import BaseModel

from evalray import Evaluator
from evalray.cli.main import cli
from evalray.cli.run_evals import run_evals
from evalray.core.reducers import UNASKED

MODULES = (
    *("", ".evaluators", ".solvers", ".tools", ".redteam", ".workflow", ".evaluation", ".evaluation.types"),
    *(".types", ".types.evaluation", ".types.evaluation_report", ".types.multimodal", ".types.trace"),
    *(".telemetry", ".mappers", ".core.trajectory"),
    *(".sandbox.session", ".sandbox.workspace", ".stats.bootstrap"),
)
# UNASKED equals the released "mean", and means that for any task with no reducer of its own.
_PLAIN = (str, int, float, bool, type(None), type(UNASKED))


def exports(module):
    if hasattr(module, "__all__"):
        return module.__all__
    own = (name for name, each in vars(module).items() if getattr(each, "__module__", "") == module.__name__)
    return [name for name in own if not name.startswith("_")]


def parameters(function):
    """Each as `name` or `name=DEFAULT`. Those after `*` are only taken by keyword."""
    positional, keywords = [], []
    for each in inspect.signature(function).parameters.values():
        plain = each.default is each.empty or type(each.default) in _PLAIN
        shown = str(each.replace(annotation=each.empty, default=each.default if plain else ...))
        if typing.get_origin(each.annotation) is typing.Unpack:
            keywords += [f"{name}=None" for name in typing.get_args(each.annotation)[0].__annotations__]
        else:
            (keywords if each.kind >= each.KEYWORD_ONLY else positional).append(shown)
    return [*positional, "*", *sorted(keywords), *["async"] * inspect.iscoroutinefunction(function)]


def describe(name, value, inherited):
    """Without `inherited`, what every evaluator has is listed for `Evaluator` alone."""
    if not inspect.isclass(value):
        return {name: parameters(value) if inspect.isfunction(value) else []}
    if issubclass(value, enum.Enum):
        return {f"{name}.{each.name}": [each.value] for each in value}
    ours = [base for base in value.__mro__ if base.__module__.startswith("evalray")]
    names = {each for base in ours for each in (*vars(base), *vars(base).get("__annotations__", ()))}
    built = dataclasses.is_dataclass(value) or issubclass(value, BaseModel) or "__init__" in names
    if not inherited and value is not Evaluator and issubclass(value, Evaluator):
        names -= set(dir(Evaluator))
    found = {name: parameters(value) if built else []}
    for each in sorted(each for each in names if not each.startswith(("_", "model_config"))):
        member = inspect.getattr_static(value, each, None)
        member = getattr(member, "__func__", member)
        found[f"{name}.{each}"] = parameters(member) if inspect.isfunction(member) else []
    return found


def flags(name, command):
    """For each flag, how many values it takes and any that it is limited to."""
    found = {}
    for each in command.params:
        facts = ["*", f"takes={0 if getattr(each, 'is_flag', False) else each.nargs}"]
        facts += [f"choice={choice}" for choice in getattr(each.type, "choices", ())]
        facts += ["repeats=True"] * each.multiple + ["required"] * each.required
        spelt = [*each.opts, *each.secondary_opts] if isinstance(each, click.Option) else [each.name.upper()]
        found |= {f"{name} {flag}": facts for flag in spelt}
    for inner, each in getattr(command, "commands", {}).items():
        found |= flags(f"{name} {inner}", each)
    return found


def file_keys():
    """Every key that a kind of file may hold, at any depth."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "evalray.config.json_schema", folder], check=True)
        schemas = {path.name: json.loads(path.read_text()) for path in sorted(Path(folder).iterdir())}
    return {
        f"{name} {key}": [] for name, each in schemas.items() for key in sorted(_keys(each, each, "", ()))
    }


def _keys(node, root, path, seen):
    if not isinstance(node, dict):
        return set()
    if (reference := node.get("$ref")) and reference not in seen:
        return _keys(root["$defs"][reference.rpartition("/")[2]], root, path, (*seen, reference))
    found = set()
    for name, each in node.get("properties", {}).items():
        found |= {f"{path}{name}", *_keys(each, root, f"{path}{name}.", seen)}
    for each in (*node.get("anyOf", ()), node.get("items"), node.get("additionalProperties")):
        found |= _keys(each, root, path, seen)
    return found


def surface(inherited=True):
    found = {}
    for module in (import_module(f"evalray{name}") for name in MODULES):
        for name in sorted(exports(module)):
            found |= describe(f"{module.__name__}.{name}", getattr(module, name), inherited)
    return found | flags("evalray", cli) | flags("run-evals", run_evals) | file_keys()


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in surface(inherited=False).items())
    print("{", ",\n".join(lines), "}", sep="\n")
