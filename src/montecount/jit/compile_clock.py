"""The time spent compiling kernels, which no timeout counts."""

import time
from collections.abc import Callable


class CompileClock:
    """A reentrant stopwatch. It is written under Numba's compiler lock, and read from any thread."""

    def __init__(self) -> None:
        self.on_first_start: Callable[[], None] = lambda: None
        self._depth = 0
        # The seconds of finished intervals, and the start of the current one. A tuple is replaced atomically.
        self._state: tuple[float, float | None] = (0.0, None)

    def start(self) -> None:
        self._depth += 1
        if self._depth == 1:
            if not self._state[0]:
                self.on_first_start()
            self._state = (self._state[0], time.monotonic())

    def stop(self) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._state = (self.elapsed_seconds, None)

    @property
    def is_running(self) -> bool:
        return self._state[1] is not None

    @property
    def elapsed_seconds(self) -> float:
        total, start_time = self._state
        return total if start_time is None else total + time.monotonic() - start_time


COMPILE_CLOCK = CompileClock()
