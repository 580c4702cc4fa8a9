"""A limit of one BLAS thread: on small products, further threads only spin and occupy cores."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_LOCK = threading.Lock()
_get_controller = cache(ThreadpoolController)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, unless an enclosing or a concurrent call already does.

    The limit applies to the whole process, and threadpoolctl restores it only from the thread that
    set it. So one call at a time owns the limit, and the others leave it unchanged.
    """
    if not _LOCK.acquire(blocking=False):
        yield
        return
    try:
        with _get_controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _LOCK.release()
