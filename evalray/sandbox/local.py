"""A temporary folder. Commands run as the user, with no isolation."""

import os
import shlex
import sys
from collections.abc import Mapping

from evalray.sandbox.box import Box
from evalray.sandbox.process import Launch
from evalray.sandbox.toolchains import python_bin, search_path


class LocalBox(Box):
    @property
    def root(self) -> str:
        return str(self.scratch.workspace)

    async def open(self) -> None:
        if not (python_bin() / "python").exists():
            alias = self.scratch.path / "bin" / "python"
            alias.parent.mkdir()
            alias.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
            alias.chmod(0o700)

    def launch(self, command: list[str], cwd: str, env: Mapping[str, str]) -> Launch:
        path = os.pathsep.join([str(self.scratch.path / "bin"), search_path()])
        return Launch(command, {**os.environ, "PATH": path, "TMPDIR": str(self.scratch.tmp), **env}, cwd)
