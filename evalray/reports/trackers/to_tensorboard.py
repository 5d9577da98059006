"""TensorBoard: a folder for each line, with one file of events.

TensorBoard takes a step that goes backwards for a restart, and drops the later ones. So the file is written
anew, in the order of the steps.
"""

import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.scalar.metadata import create_summary_metadata
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from evalray.reports.trackers.lines import Chart, Line, Step, Update, file_name, held_charts, update
from evalray.store.folder import Folder

_BASIS = "evalray basis "
_SUFFIX = ".evalray"


def send(lines: list[Line], run: str, *, dir: str = "tensorboard") -> Iterator[str]:
    root, added = Folder(dir), 0
    root.check_access()
    for line in lines:
        folder = root.below("/".join(map(file_name, line.name.split(" / "))))
        own = [name for name in folder.names() if name.endswith(_SUFFIX)]
        with tempfile.TemporaryDirectory(prefix="evalray-") as scratch:
            change = update(_read(folder, own[-1], Path(scratch)) if own else [], line.charts)
            if change.new or change.replaces:
                # A running TensorBoard goes on only to a file whose name sorts later.
                own.append(f"events.out.tfevents.{time.time():017.6f}{_SUFFIX}")
                folder.write_bytes(own[-1], _events(change, Path(scratch, "new")))
        for name in own[:-1]:
            folder.delete_file(name)
        added += len(change.new)
    yield f"TensorBoard's files in {root.uri} have the figures. New values: {added:,}."


def _read(folder: Folder, name: str, scratch: Path) -> list[Chart]:
    copy = scratch / "held"
    copy.write_bytes(folder.read_bytes(name))
    bases: dict[str, str] = {}
    values: dict[str, dict[Step, float]] = defaultdict(dict)
    for event in LegacyEventFileLoader(str(copy)).Load():
        for value in event.summary.value:
            values[value.tag][event.step] = value.simple_value
            if description := value.metadata.summary_description:
                bases[value.tag] = description.removeprefix(_BASIS)
    return held_charts(bases, values.__getitem__)


def _events(change: Update, scratch: Path) -> bytes:
    bases = {chart.key: chart.basis for chart in change.charts}
    writer = EventFileWriter(str(scratch))
    for name, step, value in change.scalars:
        event = Event(wall_time=time.time(), step=int(step))
        added = event.summary.value.add(tag=name, simple_value=value)
        if name in bases:
            added.metadata.CopyFrom(create_summary_metadata(name, _BASIS + bases[name]))
        writer.add_event(event)
    writer.close()
    return next(scratch.iterdir()).read_bytes()
