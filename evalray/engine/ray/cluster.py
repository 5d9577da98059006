"""Chooses the Ray cluster that a run uses, and connects to it without Ray's chatter.

Importing this module does not import Ray.
"""

import logging
import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from evalray.core.errors import RunUnfinished, UsageError
from evalray.engine.ray.vitals import Vitals

if TYPE_CHECKING:
    from ray.data import DataContext

_ANSWER_SECONDS = 5
_WANTS_TOKEN = "the head wants its token. Set RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH."
_connecting = threading.Lock()
_embedded_nodes: set[str] = set()
_vitals: Vitals | None = None


@dataclass(frozen=True)
class Cluster:
    """The cluster that this process is connected to. An embedded one ends with the process."""

    embedded: bool


def connect(address: str | None = None) -> Cluster:
    """Keep Ray's current connection, else join `address` or `RAY_ADDRESS`, else start a cluster.

    A Ray job's entrypoint finds the surrounding cluster through `RAY_ADDRESS`.
    """
    global _vitals
    with _connecting:
        import ray

        from evalray.engine.ray.internals import embedded

        _end_if_dead()
        if not ray.is_initialized():
            address = _chosen(address)
            if address == "local":
                _vitals = embedded.start()
                _embedded_nodes.add(ray.get_runtime_context().get_node_id())
            else:
                _join(address)
        return Cluster(embedded=ray.get_runtime_context().get_node_id() in _embedded_nodes)


@contextmanager
def watched(address: str | None, path: str) -> Iterator[None]:
    """Around the run at `path`: if the embedded cluster dies, that is the error, whatever else it broke."""
    if not connect(address).embedded or (vitals := _vitals) is None:
        yield
        return
    try:
        with vitals.during_run(path):
            yield
    except Exception:
        if cause := vitals.death():
            raise RunUnfinished(cause) from None
        raise
    finally:
        with _connecting:
            _end_if_dead()


def is_dead() -> bool:
    """Whether the embedded cluster has lost a process that it cannot do without."""
    return bool(_vitals and _vitals.death())


def _end_if_dead() -> None:
    """The next run then starts another cluster."""
    if is_dead():
        from evalray.engine.ray.internals import embedded

        embedded.abandon()


def is_joined(address: str | None) -> bool:
    """Whether `connect` would give a cluster that is not embedded, without starting one."""
    ray = sys.modules.get("ray")
    return not connect().embedded if ray and ray.is_initialized() else _chosen(address) != "local"


def _chosen(address: str | None) -> str:
    return address or os.environ.get("RAY_ADDRESS") or "local"


def quiet_data_context() -> "DataContext":
    """A private copy of Ray Data's settings, under which a pipeline prints nothing and never times out."""
    from ray.data import DataContext

    from evalray.engine.ray.internals.guard import unless_changed

    # Importing Ray Data resets this level. What it logs as an error it also raises or retries.
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    context = DataContext.get_current().copy()
    context.enable_progress_bars = False
    context.enable_operator_progress_bars = False
    context.enable_rich_progress_bars = False
    context.enable_auto_log_stats = False
    context.print_on_execution_start = False
    context.execution_no_progress_timeout_s = -1
    context.memory_usage_poll_interval_s = None  # or each open block has a thread that feeds a statistic
    # The detector of hanging tasks asks the dashboard, and takes a slow model for a hang.
    with unless_changed("Ray Data may take a slow model for a hang, and say so"):
        context.issue_detectors_config.detectors = []
    return context


def _join(address: str) -> None:
    from ray.exceptions import RayError

    from evalray.engine.ray.internals.quiet_init import init_quietly
    from evalray.engine.ray.internals.services import locate

    def refusal(cause: str) -> UsageError:
        return UsageError(
            f"Ray address {address!r}: {cause} To run on this machine alone, "
            "leave out --address and unset RAY_ADDRESS."
        )

    if "://" in address:
        raise refusal(
            "Ray Data needs its driver on a node of the cluster. Run evalray there, and give the head as "
            "HOST:PORT (usually port 6379), or use evalray submit, which takes the dashboard's URL."
        )
    try:
        head, on_a_node = locate(address)
        if head != "auto":
            _expect_grpc(head)
    except ValueError:
        raise refusal("expected HOST:PORT, such as 10.0.0.5:6379, or auto.") from None
    except OSError as error:
        raise refusal(f"no Ray head answers there ({error}).") from None
    if not on_a_node:
        raise refusal("this machine is not a node of a cluster. Run evalray on one, or as a Ray job.")
    try:
        init_quietly(head)
    except (ConnectionError, RuntimeError, RayError) as error:
        cause = f"{error.__cause__ or error}"
        # Ray 2.56 has the error's type only in the text of another.
        if "AuthenticationError" in f"{error!r} {cause}":
            cause = _WANTS_TOKEN
        raise refusal(cause) from error


def _expect_grpc(address: str) -> None:
    """Ray retries a closed port, or the dashboard's, for many minutes."""
    import grpc  # type: ignore[import-untyped]

    parts = urlsplit(f"//{address}")
    socket.create_connection((parts.hostname, parts.port or 0), _ANSWER_SECONDS).close()
    with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
        try:
            # A head that uses TLS refuses this channel, so there the open port has to do.
            if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
                grpc.channel_ready_future(channel).result(_ANSWER_SECONDS)
        except grpc.FutureTimeoutError:
            raise ConnectionError("another service has that port; a head's is usually 6379") from None
