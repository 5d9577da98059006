"""Carries a case's bucket and its current span into threads, which start with an empty context."""

import contextvars
import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from opentelemetry import context

from evalray.tracing.bucket import Bucket, chosen_bucket, current_bucket


@functools.cache
def follow_threads() -> None:
    """Wraps `Thread.start` and `ThreadPoolExecutor.submit`. Code that is not traced passes straight by."""
    start = threading.Thread.start
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @functools.wraps(start)
    def traced_start(thread: threading.Thread) -> None:
        if bucket := current_bucket():
            _carry_into(thread, bucket)
        start(thread)

    @functools.wraps(submit)
    def traced_submit(
        pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Future[Any]:
        bucket = current_bucket()
        if bucket is None:
            return submit(pool, function, *args, **kwargs)
        job = functools.partial(_within, bucket, context.get_current(), function)
        # The pool may start a thread now that serves other cases later, so it must inherit nothing.
        bare = contextvars.copy_context()
        bare.run(chosen_bucket.set, None)
        bare.run(context.attach, context.Context())
        return bare.run(submit, pool, job, *args, **kwargs)

    threading.Thread.start = traced_start  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = traced_submit  # type: ignore[method-assign, assignment]


def _carry_into(thread: threading.Thread, bucket: Bucket) -> None:
    run, surrounding = thread.run, context.get_current()

    def traced_run() -> None:
        vars(thread).pop("run", None)  # Or the thread and its spans would wait for the cycle collector.
        _within(bucket, surrounding, run)

    vars(thread)["run"] = traced_run


def _within(
    bucket: Bucket, surrounding: context.Context, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    chosen, attached = chosen_bucket.set(bucket), context.attach(surrounding)
    try:
        return function(*args, **kwargs)
    finally:
        context.detach(attached)
        chosen_bucket.reset(chosen)
