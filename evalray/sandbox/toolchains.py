"""Finds programs on the worker, and the least of its file system that they need."""

import os
import shutil
import sys
from pathlib import Path

_PYTHON_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")


def python_bin() -> Path:
    return Path(sys.executable).parent


def search_path() -> str:
    """The running Python comes first, whether or not its environment was activated."""
    return os.pathsep.join([str(python_bin()), os.environ.get("PATH", os.defpath)])


def find(command: str) -> Path | None:
    if found := shutil.which(command, path=search_path()):
        return Path(found).absolute()
    return Path(sys.executable) if command == "python" else None


def python_installation() -> list[Path]:
    """Parts and not whole prefixes, since a project may be its own environment, and pip.conf holds keys."""
    prefixes = [Path(sys.prefix), Path(sys.base_prefix), Path(sys.base_prefix).resolve()]
    step = Path(sys.executable)
    while step.is_symlink():  # The links may pass through an alias of the installation, as uv's do.
        step = Path(os.path.normpath(step.parent / step.readlink()))
        prefixes.append(step.parent.parent)
    parts = (prefix / part for prefix in dict.fromkeys(prefixes) for part in _PYTHON_PARTS)
    return [part for part in parts if part.exists()] + [step]


def installation(program: Path) -> Path:
    """The folder above a program's `bin`, or the program alone if that folder holds more than software."""
    program = program.resolve()
    prefix = program.parent.parent
    return program if program.parent.name != "bin" or _is_personal(prefix) else prefix


def _is_personal(folder: Path) -> bool:
    home = Path.home().resolve()
    holds_settings = folder.parent == home and folder.name.startswith(".")
    return holds_settings or home.is_relative_to(folder) or Path.cwd().is_relative_to(folder)
