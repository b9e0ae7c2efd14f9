"""Decorators that compile kernels. Numba is imported only when the first kernel is called.

A kernel has one signature, read from its annotations. It releases the GIL and allocates nothing, so it needs
no reference counting: the caller passes every array. With `NUMBA_BOUNDSCHECK=1`, an index out of range raises
IndexError.
"""

import functools
import importlib
import threading
from collections.abc import Callable, Generator
from typing import Any, cast, get_args, get_type_hints

import numpy as np
lazy import numba
lazy from numba import from_dtype, types
lazy from numba.core import event
lazy from numba.extending import register_jitable

from montecount.jit.cache import PACKAGE, SOURCE_ROOT, get_cache_directory, read_source
from montecount.jit.compile_clock import COMPILE_CLOCK
from montecount.jit.numba_internals import (
    JIT_OPTIONS,
    compile_overload,
    disable_compilation,
    enable_cache,
    load_cached_overload,
)

_lock = threading.RLock()
_unregistered_helpers: list[Callable[..., Any]] = []
_kernels: list[_LazyKernel] = []


def helper[F: Callable[..., Any]](function: F) -> F:
    """Let kernels call `function`, inlined. Python still calls it uncompiled."""
    _unregistered_helpers.append(function)
    return function


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call, or load it from the cache."""
    _kernels.append(_LazyKernel(function))
    return cast(F, _kernels[-1])


def compile_all() -> int:
    """Fill the cache, and return the number of kernels."""
    for path in sorted((SOURCE_ROOT / PACKAGE).rglob("*.py")):
        if b"\n@kernel" in path.read_bytes():  # Other modules may import optional dependencies.
            importlib.import_module(".".join(path.relative_to(SOURCE_ROOT).with_suffix("").parts))
    for lazy_kernel in _kernels:
        lazy_kernel.get_dispatcher()
    return len(_kernels)


def list_pending_modules() -> list[str]:
    """Return the imported modules with kernels that this process has not loaded, longest source first."""
    modules = {lazy_kernel.__module__ for lazy_kernel in _kernels if not lazy_kernel.is_loaded}
    return sorted(modules, key=lambda module: -len(read_source(module)))


def list_loaded_kernels() -> list[tuple[str, str]]:
    """Return the module and name of each kernel that this process has loaded."""
    return [
        (lazy_kernel.__module__, lazy_kernel.__name__) for lazy_kernel in _kernels if lazy_kernel.is_loaded
    ]


def load_kernels(kernel_names: list[tuple[str, str]]) -> Generator[float]:
    """Load `kernel_names`, which `list_loaded_kernels` returned in another process."""
    for module, name in kernel_names:
        getattr(importlib.import_module(module), name).get_dispatcher()
        yield 0.0


def compile_unclaimed_modules(modules: list[str]) -> Generator[float]:
    """Compile `modules` for another process, except those whose cache directory already exists."""
    for module in modules:
        importlib.import_module(module)
        if not get_cache_directory(module).exists():
            module_kernels = [lazy_kernel for lazy_kernel in _kernels if lazy_kernel.__module__ == module]
            for lazy_kernel in module_kernels:
                lazy_kernel.get_dispatcher()
                yield 0.0


class _LazyKernel:
    """A function that is loaded or compiled on its first call."""

    __name__: str

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._dispatcher: Any = None

    def __call__(self, *arguments: Any) -> Any:
        return (self._dispatcher or self.get_dispatcher())(*arguments)

    @property
    def is_loaded(self) -> bool:
        return self._dispatcher is not None

    def get_dispatcher(self) -> Any:
        with _lock:
            if self._dispatcher is None:
                self._dispatcher = _load_or_compile(self._function)
        return self._dispatcher


def _load_or_compile(function: Callable[..., Any]) -> Any:
    class CompileListener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            COMPILE_CLOCK.start()

        def on_end(self, _: object) -> None:
            COMPILE_CLOCK.stop()

    while _unregistered_helpers:
        register_jitable(forceinline=True, **JIT_OPTIONS)(_unregistered_helpers.pop())
    dispatcher = numba.njit(nogil=True, **JIT_OPTIONS)(function)
    if not enable_cache(dispatcher, get_cache_directory(function.__module__)):
        dispatcher = numba.njit(nogil=True, **JIT_OPTIONS)(function)
    parameters = get_type_hints(function, include_extras=True)
    parameters.pop("return")
    signature = tuple(_to_numba_type(hint) for hint in parameters.values())
    if not load_cached_overload(dispatcher, signature):
        with event.install_listener("numba:compiler_lock", CompileListener()):
            compile_overload(dispatcher, signature)
    disable_compilation(dispatcher)
    return dispatcher


def _to_numba_type(hint: Any) -> Any:
    scalars = {int: types.int64, float: types.float64, bool: types.boolean}
    if hint in scalars:
        return scalars[hint]
    if hasattr(hint, "_fields"):
        fields = get_type_hints(hint, include_extras=True).values()
        return types.BaseTuple.from_types([_to_numba_type(field) for field in fields], hint)
    _, dtype, dimension_count = get_args(hint)
    return types.Array(from_dtype(np.dtype(dtype)), dimension_count, "C")
