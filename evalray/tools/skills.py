"""The tool with which a model loads a skill: instructions, and the files that they refer to."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel, ValidationError

from evalray.core.errors import EvalrayError, UsageError
from evalray.sandbox.base import PathError
from evalray.sandbox.session import current_sandbox
from evalray.tools.base import MAX_CHARACTERS, Tool, ToolError
from evalray.tools.function import tool

_FOLDER = ".skills"


class _Skill(BaseModel, frozen=True, extra="forbid"):
    name: str
    description: str = ""
    instructions: str
    files: dict[str, str] = {}


@dataclass(frozen=True)
class _Loader:
    skills: dict[str, _Skill]

    async def __call__(self, skill: str) -> str:
        if (chosen := self.skills.get(skill)) is None:
            raise ToolError(f"There is no skill {skill!r:.80}. Skills: {', '.join(self.skills)}.")
        return chosen.instructions + await _install(chosen)


def skill(skills: Iterable[Mapping[str, Any]]) -> Tool:
    """Offers skills, each a mapping of name, description, instructions and files ({path: text})."""
    by_name: dict[str, _Skill] = {}
    for each in map(_read, skills):
        if by_name.setdefault(each.name, each) != each:
            raise UsageError(f"Two skills are named {each.name}. Rename one.")
    if not by_name:
        raise UsageError("The skill tool has no skills. Give at least one, or leave the tool out.")
    catalogue = "\n".join(f"- {each.name}: {' '.join(each.description.split())}" for each in by_name.values())
    return tool(
        _Loader(by_name),
        name="skill",
        description="Load a skill by name, to get instructions for one kind of work. "
        f"If one suits your task, load it before you start.\n\n### Available skills\n{catalogue}",
        # Instructions that lost their middle would be another skill.
        max_characters=MAX_CHARACTERS + max(len(each.instructions) for each in by_name.values()),
    )


def _read(given: Mapping[str, Any]) -> _Skill:
    try:
        found = _Skill.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        raise UsageError(
            f"Skill {given!r:.60}: {'.'.join(map(str, fault['loc']))} {fault['msg']}. "
            "Give name, description, instructions and, if it has any, files."
        ) from None
    if not re.fullmatch(r"[^/\0]+", found.name) or found.name in (".", ".."):
        raise UsageError(f"A skill is named {found.name!r:.80}. Give a name that a folder could have.")
    for path in map(PurePosixPath, found.files):
        if path.is_absolute() or ".." in path.parts:
            raise UsageError(
                f"Skill {found.name}: {path} is outside its folder. Give a relative path without '..'."
            )
    return found


async def _install(chosen: _Skill) -> str:
    """Puts the skill's files in the sandbox, and says where."""
    if not chosen.files:
        return ""
    try:
        box = current_sandbox()
    except EvalrayError:
        return "\n\nThis task has no workspace, so the skill's other files are not available."
    folder = f"{box.root}/{_FOLDER}/{chosen.name}"
    try:
        for path, text in chosen.files.items():
            await box.write_file(f"{folder}/{path}", text)
    except PathError as error:
        raise ToolError(str(error)) from None
    if scripts := [f"{folder}/{path}" for path, text in chosen.files.items() if text.startswith("#!")]:
        await box.exec(["chmod", "+x", "--", *scripts])
    return f"\n\nThe skill's files are in {folder}: {', '.join(chosen.files)}."
