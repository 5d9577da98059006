"""A local copy of what is wanted from a remote folder, in which its subsets and splits can be found."""

import atexit
import shutil
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

from pyarrow.fs import FileSelector, FileType

from evalray.core.errors import DatasetError
from evalray.datasets.files import opening
from evalray.datasets.locations import missing_bucket, open_uri


class Mirror:
    """A `hub_layout.Fetch`. The copy lasts until the process ends."""

    def __init__(self, uri: str, name: str) -> None:
        self._name = name
        with opening(name):
            self._system, self._root = open_uri(uri)
            listed = self._system.get_file_info(
                FileSelector(self._root, allow_not_found=True, recursive=True)
            )
        paths = (each.path[len(self._root) + 1 :] for each in listed if each.type == FileType.File)
        # An object's key may hold anything.
        self._paths = [path for path in paths if not {"", ".."} & set(path.split("/"))]
        if not self._paths:
            cause = missing_bucket(self._system, self._root) or "there is no such folder. Check the path"
            raise DatasetError(f"{name}: {cause}.")
        self._folder = Path(tempfile.mkdtemp(prefix="evalray-dataset-"))
        atexit.register(shutil.rmtree, self._folder, ignore_errors=True)

    def __call__(self, patterns: list[str]) -> Path:
        for path in self._paths:
            copy = self._folder / path
            if any(fnmatchcase(path, each.replace("**/", "*")) for each in patterns) and not copy.exists():
                with opening(self._name):
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    source = self._system.open_input_stream(f"{self._root}/{path}", compression=None)
                    with source, copy.open("wb") as target:
                        shutil.copyfileobj(source, target, 8 << 20)
        return self._folder
