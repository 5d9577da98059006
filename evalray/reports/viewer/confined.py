"""Keeps the viewer's reads within the folder that it was given."""

import os

from evalray.core.errors import StoreError
from evalray.store.folder import Folder


class OutsideFolder(StoreError):
    """A link leads out of the served folder."""


class Confined(Folder):
    """A local run. Each read resolves its path, so a link that appears later is refused too."""

    def __init__(self, run: Folder, served: Folder) -> None:
        super().__init__(run.location)
        self._served = served

    def below(self, path: str) -> "Confined":
        return Confined(super().below(path), self._served)

    def resolve(self, path: str) -> str:
        resolved = super().resolve(path)
        if not is_within(resolved, self._served):
            raise OutsideFolder(outside(self.describe(path), self._served))
        return resolved


def is_within(path: str, served: Folder) -> bool:
    root = os.path.realpath(served.resolve(""))
    return os.path.commonpath([root, os.path.realpath(path)]) == root


def outside(place: str, served: Folder) -> str:
    return f"{place} is not served: a link takes it out of {served.uri}. View a folder that holds its target."
