"""Limits BLAS to one thread during a run.

The workers already occupy the cores, and the last digits of a matrix product depend on the thread count.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

lazy from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
# One entry for each open context. The first is the limiter, which stores the user's setting; others are None.
_limiters: list[Any] = []


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread until the last of any concurrent contexts exits."""
    with _lock:
        _limiters.append(None if _limiters else _get_controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            if limiter := _limiters.pop():
                limiter.restore_original_limits()


@functools.cache
def _get_controller() -> Any:
    return ThreadpoolController()
