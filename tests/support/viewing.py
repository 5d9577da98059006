"""The viewer on a thread, on a free port of loopback."""

import asyncio
import json
import threading
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from evalray.reports.viewer.server import serving
from evalray.store.folder import Folder
from evalray.store.journal import Journal
from evalray.store.writer import RunWriter


@dataclass
class Viewer:
    address: str
    """What the command prints."""
    notes: list

    @property
    def url(self):
        return f"http://{urlsplit(self.address).netloc}"

    def get(self, path, headers=None, method="GET", **query):
        """`path` is sent as it is given. The response has its `text`."""
        with closing(HTTPConnection(urlsplit(self.address).netloc)) as connection:
            connection.request(method, f"{path}?{urlencode(query)}" if query else path, headers=headers or {})
            response = connection.getresponse()
            response.text = response.read().decode()
            return response

    def json(self, path, **query):
        response = self.get(path, **query)
        assert response.status == 200, response.text
        return json.loads(response.text)


@contextmanager
def viewing(location, port=0):
    loop, stack, notes = asyncio.new_event_loop(), AsyncExitStack(), []
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def call(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    try:
        yield Viewer(call(stack.enter_async_context(serving(str(location), port, notes.append))), notes)
    finally:
        call(stack.aclose())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextmanager
def running(launch, path):
    """A run whose writer is at work. `advance(n)` runs and scores the next 5n cases of each cell."""
    with RunWriter(Folder(path), launch.notes.append) as writer:
        launch.begin(writer)
        waiting = sorted(writer.pending().tasks, key=lambda work: int(Path(work.path).stem))

        def advance(steps=1):
            count = steps * len(launch.models)
            launch.do_tasks(
                writer, waiting[:count], Journal(writer.folder, writer.launch, f"w{len(waiting)}")
            )
            del waiting[:count]
            launch.do_scores(writer, writer.pending().scores)
            if not waiting:
                writer.finish(prune=False)

        yield advance
