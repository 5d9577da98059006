"""A user's folder of jobs, tasks and data, and the command line run in it."""

import json
import shlex
import sys
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

import pyarrow as pa
import pyarrow.parquet as pq
from click.testing import CliRunner

from evalray import Run
from evalray.cli.main import cli


def write(files, folder="."):
    """Text is dedented. A list is rows, as Parquet or JSON Lines by the name's ending."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(dedent(content).lstrip("\n"))
        elif path.suffix == ".parquet":
            pq.write_table(pa.Table.from_pylist(content), path)
        else:
            path.write_text("".join(json.dumps(row) + "\n" for row in content))


@contextmanager
def own_imports(folder):
    """Forgets what is imported from `folder`, so that the next test can use the same module names."""
    path = sys.path.copy()
    try:
        yield
    finally:
        sys.path[:] = path
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
                del sys.modules[name]


def evalray(command, code=0):
    result = CliRunner().invoke(cli, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def run_job(arguments, engine="inline"):
    evalray(f"run {arguments} --out out" + (" --inline" if engine == "inline" else ""))
    return Run.open("out")


def refusal(arguments):
    return " ".join(evalray(f"run {arguments} --inline --out out", code=2).stderr.split())


def means(run):
    return {(e["task"], e["model"], e["variant"]): e["mean"] for e in run.summary().to_pylist()}


def text_of(request):
    return "\n".join(message["content"] or "" for message in request["messages"])


def hub_card(subsets):
    """The README.md of a dataset whose files are SUBSET/SPLIT-*, as the Hub writes them."""
    configs = [
        {"config_name": name, "data_files": [{"split": s, "path": f"{name}/{s}-*"} for s in splits]}
        for name, splits in subsets.items()
    ]
    return f"---\nlicense: mit\nconfigs: {json.dumps(configs)}\n---\n# A dataset\n"
