import sys
import textwrap

import pytest


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    """Writes modules under the current folder. They are forgotten before each write, and after the test."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name, module in list(sys.modules.items()):
            names = getattr(module, "__dict__", {})
            if str(tmp_path) in f"{names.get('__file__')} {names.get('__spec__')}":
                del sys.modules[name]

    def write(files):
        forget()
        for name, text in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            # Python tells that a file has changed by its size and time, and the time may be the same.
            padding = "\n" * (path.stat().st_size + 1) if path.exists() else ""
            path.write_text(textwrap.dedent(text) + padding)

    yield write
    forget()
