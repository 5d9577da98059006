"""The process that talks to one tracker. It reads a request, and writes what there is to say to a file."""

import json
import signal
import sys
from importlib import import_module
from pathlib import Path

from evalray.reports.trackers.lines import Chart, Line

_GRACE_SECONDS = 30


def main(answer: Path) -> None:
    request = json.load(sys.stdin)
    # The command ends this process when its time is up, unless the command has been killed itself.
    signal.alarm(int(request["timeout"]) + _GRACE_SECONDS)
    lines = [Line(**each | {"charts": [Chart(**c) for c in each["charts"]]}) for each in request["lines"]]
    notes, failure = [], None
    try:
        tracker = import_module(f"{__package__}.to_{request['kind']}")
        for note in tracker.send(lines, request["run"], **request["options"]):
            notes.append(note)
    except Exception as error:
        failure = f"{type(error).__name__}: {error}"
    answer.write_text(json.dumps({"notes": notes, "failure": failure}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
