"""From the names that users type to the objects they mean."""

import ast
import difflib
import importlib
import importlib.util
import os
import re
import sys
import traceback
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from evalray.core.errors import UsageError
from evalray.core.values import digest

_PIECE = re.compile(r""" "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | \\. | . """, re.VERBOSE | re.DOTALL)
# As a string, "false" would be true.
_WORDS = {"true": True, "false": False, "null": None}
_MOST_LISTED = 20


def parse_call(text: str) -> tuple[str, dict[str, Any]]:
    """Splits `NAME` or `NAME(key=value, …)`. A value is a Python literal, or else a string as it stands."""
    name, opened, rest = text.strip().partition("(")
    if not name.strip():
        raise UsageError(f'"{text}" has no name. Write NAME or NAME(key=value).')
    if opened and not rest.endswith(")"):
        raise UsageError(f'"{text}" does not end with ")". Write NAME(key=value).')
    arguments: dict[str, Any] = {}
    for argument in _split(rest[:-1]):
        key, equals, value = (part.strip() for part in argument.partition("="))
        if not (equals and key.isidentifier() and value):
            raise UsageError(
                f'In "{text}", "{argument}" is not key=value. '
                "Name every argument, and put quotes around a value that holds a comma."
            )
        if key in arguments:
            raise UsageError(f'In "{text}", "{key}" is given twice.')
        arguments[key] = _value(value, text)
    return name.strip(), arguments


def _split(arguments: str) -> list[str]:
    parts: list[list[str]] = [[]]
    depth = 0
    for piece in _PIECE.findall(arguments):
        depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
        if piece == "," and depth == 0:
            parts.append([])
        else:
            parts[-1].append(piece)
    return [text for part in parts if (text := "".join(part).strip())]


class _BareWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(_WORDS.get(node.id.lower(), node.id))


def _value(value: str, call: str) -> Any:
    if re.fullmatch(r"[^\W\d]\w*", value) and value != "None":
        return _WORDS.get(value.lower(), value)
    try:
        # A pattern such as "\d+" is fine as it is; Python would warn of its escape.
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(value, mode="eval")
        # The parser drops what follows a "#", as in `C#`.
        if ast.get_source_segment(value, tree.body) == value:
            return ast.literal_eval(_BareWords().visit(tree))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    if value[0] in "\"'{" or re.search(r"[\"',]", value):
        raise UsageError(f'In "{call}", {value} is not a Python literal. Check its quotes and brackets.')
    return value


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, with a space before it, or nothing."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f' Did you mean "{close[0]}"?' if close else ""


def unknown(kind: str, name: str, known: Collection[str]) -> UsageError:
    return UsageError(f'There is no {kind} "{name}".{nearest(name, known)} Choose from: {", ".join(known)}.')


def picked(patterns: Iterable[str], tasks: Collection[str], owner: str) -> set[str]:
    """The tasks that are named, or else matched by a glob. Each pattern must give one."""
    found: set[str] = set()
    for pattern in patterns:
        matches = [pattern] if pattern in tasks else [name for name in tasks if fnmatchcase(name, pattern)]
        if not matches:
            some = ", ".join([*tasks][:_MOST_LISTED]) + (", …" if len(tasks) > _MOST_LISTED else "")
            raise UsageError(f'{owner} has no task "{pattern}".{nearest(pattern, tasks)} It has: {some}.')
        found.update(matches)
    return found


def resolve(name: str, table: Mapping[str, str], kind: str, also: Iterable[str] = ()) -> Any:
    """The object for a short name, `module:attr`, `path/to/file.py:attr` or a dotted path.

    A short name is in `table`, or else is an entry point in the group of its kind, such as `evalray.tasks`.
    `also` holds names that the caller has already tried, to suggest after a misspelling.
    """
    if name in table:
        module, _, attribute = table[name].partition(":")
        return getattr(importlib.import_module(module), attribute)
    place = f'Cannot load the {kind} "{name}"'
    added = {entry.name: entry for entry in entry_points(group=f"evalray.{kind}s")}
    if name in added:
        return _attribute(_import(added[name].module, place), added[name].attr or name, place)
    if name.endswith(".py"):
        raise UsageError(f"{place}: it names a file. Say what to take from it, as in {name}:NAME.")
    where, colon, attribute = name.rpartition(":")
    if not all(part.isidentifier() for part in attribute.split(".")) or not (where or "." in name):
        raise UsageError(
            f'There is no {kind} "{name}".{nearest(name, [*table, *added, *also])} '
            f"Built in: {', '.join(sorted(table)) or 'none'}. Name your own as module:attr or file.py:attr."
        )
    _search_in(os.getcwd())
    if where.endswith(".py"):
        found = load_file(Path(where).expanduser(), place)
    elif colon:
        found = _import(where, place)
    else:
        found, attribute = _longest_module(name, place)
    return _attribute(found, attribute, place)


def _search_in(folder: str) -> None:
    if folder not in sys.path:
        sys.path.insert(0, folder)
    importlib.invalidate_caches()


@contextmanager
def _users_code(module: str, place: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            here = [path.stem for path in Path().glob("*.py")]
            raise UsageError(
                f'{place}: there is no module "{error.name}" in {os.getcwd()} or among the installed '
                f"packages.{nearest(module, here)}"
            ) from None
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        line = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise UsageError(
            f"{place}: importing {module} raised {type(error).__name__}: {error}{line}"
        ) from error


def _import(module: str, place: str) -> ModuleType:
    if not all(module.split(".")) or "/" in module:
        raise UsageError(f'{place}: "{module}" is neither a module nor a path that ends with .py.')
    with _users_code(module, place):
        return importlib.import_module(module)


def _longest_module(name: str, place: str) -> tuple[ModuleType, str]:
    first, *rest = name.split(".")
    module = _import(first, place)
    while len(rest) > 1 and hasattr(module, "__path__"):
        inner = f"{module.__name__}.{rest[0]}"
        if importlib.util.find_spec(inner) is None:
            break
        module, rest = _import(inner, place), rest[1:]
    return module, ".".join(rest)


def load_file(path: Path, place: str) -> ModuleType:
    if not path.is_file():
        beside = [str(other) for other in path.parent.glob("*.py")]
        raise UsageError(f"{place}: there is no file {path.absolute()}.{nearest(str(path), beside)}")
    path = path.resolve()
    root = path.parent
    while (root / "__init__.py").is_file():
        root = root.parent
    _search_in(str(root))
    name = ".".join(path.relative_to(root).with_suffix("").parts)
    if "." not in path.stem and _is_found_under(name.partition(".")[0], root):
        return _import(name, place)
    # The file's own name is not importable, or belongs to another module.
    name = f"{path.stem.replace('.', '_')}_{digest(str(path))[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            with _users_code(path.name, place):
                spec.loader.exec_module(module)
        except UsageError:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _is_found_under(top: str, root: Path) -> bool:
    if top in sys.modules:
        origin = getattr(sys.modules[top], "__file__", None)
    else:
        origin = getattr(importlib.util.find_spec(top), "origin", None)
    return origin is not None and Path(origin).resolve() in (root / f"{top}.py", root / top / "__init__.py")


def _attribute(found: Any, path: str, place: str) -> Any:
    for part in path.split("."):
        try:
            found = getattr(found, part)
        except AttributeError:
            public = [name for name in dir(found) if not name.startswith("_")]
            owner = getattr(found, "__file__", None) or getattr(found, "__name__", type(found).__name__)
            raise UsageError(f'{place}: {owner} has no "{part}".{nearest(part, public)}') from None
    return found
