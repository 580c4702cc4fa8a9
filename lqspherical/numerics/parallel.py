"""Long computations: an interruptible map over threads, and a delayed progress bar."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

PROGRESS_DELAY_SECONDS = 1.0
NOTEBOOK_REFRESH_SECONDS = 0.2
#: A bounded queue keeps memory low, and submitting every task at once can lose a Ctrl-C.
QUEUED_TASKS_PER_THREAD = 4


def get_default_core_count() -> int:
    """``NUMBA_NUM_THREADS`` if it is set, and otherwise the cores that this process may use."""
    return int(os.environ.get("NUMBA_NUM_THREADS") or os.process_cpu_count() or 1)


def map_in_threads[T](
    task: Callable[[int], T], count: int, cores: int | None = None
) -> Iterator[T]:
    """``map(task, range(count))`` on threads, for tasks that release the GIL.

    Numba's own threads would not survive a fork in a later ``pm.sample``, and joblib polls for
    results every 10 ms, which is longer than a small posterior takes.
    """
    thread_count = min(count, cores or get_default_core_count())
    if thread_count <= 1:
        yield from map(task, range(count))
        return
    pool = ThreadPoolExecutor(thread_count)
    try:
        yield from pool.map(task, range(count), buffersize=QUEUED_TASKS_PER_THREAD * thread_count)
    finally:
        pool.shutdown(cancel_futures=True)  # after Ctrl-C, wait only for the running tasks


def track_progress[T](
    items: Iterable[T], total: int | None, description: str = "Sampling", *, show: bool = True
) -> Iterator[T]:
    """The same items, with a progress bar once they have taken ``PROGRESS_DELAY_SECONDS``."""
    remaining = iter(items)
    start_time = time.monotonic()
    for completed, item in enumerate(remaining, start=1):
        yield item
        is_slow = time.monotonic() - start_time > PROGRESS_DELAY_SECONDS
        if show and is_slow and completed != total:
            yield from _show_progress(remaining, total, description, completed)


def _show_progress[T](
    items: Iterator[T], total: int | None, description: str, completed: int
) -> Iterator[T]:
    from rich import get_console
    from rich.progress import track

    console = get_console()
    if console.is_jupyter:
        yield from _show_notebook_progress(items, total, description, completed)
    elif console.is_terminal:
        yield from track(items, description, total, completed=completed, transient=True)
    else:  # a log file would get blank lines
        yield from items


def _show_notebook_progress[T](
    items: Iterator[T], total: int | None, description: str, completed: int
) -> Iterator[T]:
    """A bar in plain HTML. Rich's is a widget, which a reloaded notebook shows as an error."""
    from IPython.display import display

    def render(count: int) -> dict[str, str]:
        value = f' value="{count}" max="{total}"' if total else ""
        return {"text/html": f"{description} <progress{value}></progress>"}

    handle = display(render(completed), raw=True, display_id=True)
    update_time = time.monotonic()
    try:
        for count, item in enumerate(items, start=completed + 1):
            yield item
            if time.monotonic() - update_time > NOTEBOOK_REFRESH_SECONDS:
                handle.update(render(count), raw=True)
                update_time = time.monotonic()
    finally:
        handle.update({"text/plain": ""}, raw=True)
