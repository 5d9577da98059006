"""A tracker as `--log-to` names it.

Its library runs in a process of its own. That can be ended when it hangs, and leaves alone any run of the
same tracker that a training script has open.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from evalray.core.errors import ABOVE_ZERO, EvalrayError, UsageError, about, check_number
from evalray.core.names import parse_call, unknown
from evalray.reports.trackers.lines import Line

TRACKERS = {"mlflow": ("uri", "experiment"), "tensorboard": ("dir",), "wandb": ("project", "entity")}
"""The options of each. Its package and its extra have its name."""
_SHARED = ("name", "timeout")
_TIMEOUT = 120.0
_DEFAULTS = {
    # MLflow's seven would outlast the time limit, and the cause would go unsaid.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
}
_OF_ANOTHER_RUN = (
    *("MLFLOW_RUN_ID", "MLFLOW_ACTIVE_MODEL_ID", "_MLFLOW_ACTIVE_MODEL_ID"),
    *("WANDB_SERVICE", "WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH", "WANDB_LAUNCH"),
)


class TrackerError(EvalrayError):
    """A tracker did not get a run's figures. The run itself is whole."""


@dataclass(frozen=True)
class Tracker:
    kind: str
    options: Mapping[str, str]
    name: str | None = None
    """What the run is called there. Runs that are sent under one name add to the same curves."""
    timeout: float = _TIMEOUT

    @classmethod
    def of(cls, spec: str) -> Self:
        """From text such as `mlflow(experiment="nightly")`."""
        with about("--log-to"):
            kind, options = parse_call(spec)
            if kind not in TRACKERS:
                raise unknown("tracker", kind, TRACKERS)
            timeout = options.pop("timeout", _TIMEOUT)
            check_number("timeout", timeout, ABOVE_ZERO, 86_400, "a number of seconds, up to a day")
            for option, value in options.items():
                if option not in (known := (*TRACKERS[kind], *_SHARED)):
                    raise unknown(f"option of {kind}", option, known)
                if not isinstance(value, str) or not value.strip():
                    raise UsageError(f"{option} is {value!r:.80}. Give text, in quotes.")
        name = options.pop("name", None)
        return cls(kind, options, name, timeout)

    def check_installed(self) -> None:
        found = find_spec(self.kind)
        # wandb and tensorboard are also the usual names of their folders, which Python takes for packages.
        if found is None or found.origin is None:
            raise UsageError(
                f'--log-to: the package {self.kind} is not installed. Run: pip install "evalray[{self.kind}]"'
            )

    @property
    def takes_fractions(self) -> bool:
        """Whether a step may be other than a whole number."""
        return self.kind == "wandb"

    def send(self, lines: list[Line], run: str) -> list[str]:
        """Returns what there is to tell the user."""
        options = dict(self.options)
        if self.kind == "mlflow" and (loaded := sys.modules.get("mlflow")):
            options.setdefault("uri", loaded.get_tracking_uri())
        request = asdict(self) | {"options": options, "run": run, "lines": list(map(asdict, lines))}
        with tempfile.TemporaryDirectory(prefix="evalray-") as scratch:
            answer, log = Path(scratch, "answer"), Path(scratch, "log")
            ended = self._call(json.dumps(request).encode(), answer, log)
            if not answer.exists():
                last = log.read_text(errors="replace").strip().rpartition("\n")[2]
                cause = (
                    "its process died" if ended else f"it took longer than timeout={self.timeout:g} seconds"
                )
                raise TrackerError(f"{cause}. Its last words: {last}" if last else cause)
            said = json.loads(answer.read_text())
        if said["failure"]:
            raise TrackerError(said["failure"])
        return list(said["notes"])

    def _call(self, request: bytes, answer: Path, log: Path) -> bool:
        """Whether the process ended by itself."""
        inherited = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_RUN}
        environment = _DEFAULTS | inherited | {"PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-P", "-m", str(__package__), str(answer)]
        with log.open("wb") as sink:
            # In a session of its own, it has no terminal on which to wait for a login.
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=sink,
                stderr=sink,
                env=environment,
                start_new_session=True,
            )
        try:
            process.communicate(request, self.timeout)
        except subprocess.TimeoutExpired:
            return False
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        return True
