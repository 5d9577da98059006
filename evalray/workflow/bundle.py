"""A workflow's code, packed for a process that does not have it on its path."""

import ast
import pickle
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ray import cloudpickle

from evalray.core import fingerprint_project as project
from evalray.core.errors import UsageError
from evalray.core.fingerprint import fingerprint, project_modules

_UPLOADED = {"working_dir_files", "py_modules_files"}


@dataclass(frozen=True, repr=False)
class Bundle:
    """Modules travel as source, so that their clients and locks are made anew and late imports work."""

    files: dict[str, bytes]
    pickled: bytes
    """A reference into `files`, or the class itself where it comes from a script or a function."""
    fingerprint: str

    @classmethod
    def of(cls, kind: type) -> "Bundle":
        try:
            pickled = cloudpickle.dumps(kind)
        except Exception as error:  # Pickling runs users' code, and fails in many ways.
            raise UsageError(
                f"{kind.__qualname__} cannot be sent to the cluster: {error}. "
                "Define it at the top of a module that is imported, not run."
            ) from error
        modules = [each for each in project_modules(kind) if each.__name__ != "__main__"]
        return cls(_sources(each.__name__ for each in modules), pickled, fingerprint([kind, modules]))

    def load(self, folder: Path) -> type:
        for name, source in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(source)
        # The copy in a working_dir goes first, since it has its data files beside it. The node's goes last.
        uploaded = [entry for entry in sys.path if _UPLOADED.intersection(Path(entry).parts)]
        sys.path[:0] = [*uploaded, str(folder)]
        kind: type = pickle.loads(self.pickled)
        return kind


def _sources(names: Iterable[str]) -> dict[str, bytes]:
    """The project's files that importing `names` may run, by their place on an import path."""
    files: dict[str, bytes] = {}
    pending = [module for name in names for module in project.locate(name)]
    while pending:
        module = pending.pop()
        if module.file is None or not module.file.endswith(".py"):
            continue
        parts = module.name.split(".") + ["__init__"] * (module.package == module.name)
        place = f"{PurePosixPath(*parts)}.py"
        if place not in files:
            files[place] = Path(module.file).read_bytes()
            try:
                tree = ast.parse(files[place], module.file)
            except SyntaxError as error:
                raise UsageError(f"{module.file}, line {error.lineno}: {error.msg}.") from None
            imported = project.imports_in(tree, module.package)
            pending += [found for name in imported for found in project.locate(name)]
    return files
