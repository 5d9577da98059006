"""Imports the packages that only an extra installs."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from evalray.core.errors import UsageError


def require_extra(package: str, extra: str) -> None:
    """Raises UsageError if `package` is not installed, without importing it."""
    if find_spec(package) is None:
        raise UsageError(f'The package {package} is not installed. Run: pip install "evalray[{extra}]"')


def import_extra(module: str, extra: str) -> ModuleType:
    require_extra(module.partition(".")[0], extra)
    return import_module(module)
