"""Every use of Numba's private API. Check this module before raising the upper bound on Numba's version."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

lazy from numba import config
lazy from numba.core import cgutils
lazy from numba.core.compiler_lock import global_compiler_lock

# Without `_nrt`, compiled code counts no references and cannot allocate.
JIT_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

_resolved_signatures: dict[tuple, Any] = {}


@functools.cache
def are_bounds_checked() -> bool:
    """Return whether `NUMBA_BOUNDSCHECK` is on.

    The first answer holds for the whole process, since Numba compiles a helper once for all its callers.
    """
    with global_compiler_lock:
        config.reload_config()
        return bool(config.BOUNDSCHECK)


def emit_bounds_check(context: Any, builder: Any, index: Any, length: Any) -> None:
    """In an intrinsic, emit code that raises IndexError unless 0 <= `index` < `length`, if checks are on."""
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, index, length)


def enable_cache(dispatcher: Any, cache_directory: Path) -> bool:
    """Make `dispatcher` cache its code in `cache_directory`, and return whether that is writable.

    After False, discard `dispatcher`: it may have fallen back on another directory.
    """
    with _override_config("CACHE_DIR", str(cache_directory)):
        try:
            dispatcher.enable_caching()
        except RuntimeError:
            return False
    return dispatcher.stats.cache_path.startswith(str(cache_directory))


def load_cached_overload(dispatcher: Any, signature: tuple[Any, ...]) -> bool:
    """Load `signature` from the cache, and return whether it was there.

    Numba's public path first imports all that compiling might need, which takes a third of a second.
    """
    # A damaged file raises whatever unpickling it does. On any error, the caller compiles.
    with global_compiler_lock, contextlib.suppress(Exception):
        if overload := dispatcher._cache._load_overload(signature, dispatcher.targetctx):
            dispatcher.add_overload(overload)
    return bool(dispatcher.overloads)


def compile_overload(dispatcher: Any, signature: tuple[Any, ...]) -> None:
    """Compile `signature` and try to cache it. Numba's caching raises on a damaged file or a full disk."""
    function_cache = dispatcher._cache
    function_cache.disable()
    with _override_config("BOUNDSCHECK", are_bounds_checked()), _memoize_typing(dispatcher.typingctx):
        dispatcher.compile(signature)
    function_cache.enable()
    with global_compiler_lock, contextlib.suppress(OSError):
        try:
            function_cache.save_overload(signature, dispatcher.overloads[signature])
        except OSError:
            raise
        except Exception:  # The index is damaged.
            function_cache.flush()
            function_cache.save_overload(signature, dispatcher.overloads[signature])


def disable_compilation(dispatcher: Any) -> None:
    """Make `dispatcher` raise TypeError for arguments that do not convert to its compiled signature."""
    dispatcher.disable_compile()


@contextlib.contextmanager
def _override_config(name: str, value: object) -> Iterator[None]:
    """Set Numba's setting `name` to `value`, and keep other threads from compiling meanwhile."""
    with global_compiler_lock:
        config.reload_config()  # Otherwise a changed environment would undo the override inside the block.
        previous_value = getattr(config, name)
        setattr(config, name, value)
        try:
            yield
        finally:
            setattr(config, name, previous_value)


@contextlib.contextmanager
def _memoize_typing(typing_context: Any) -> Iterator[None]:
    """Numba retypes each operator in every pass, and recompiles a helper for each kind of caller."""
    resolve = typing_context.resolve_function_type

    def resolve_memoized(function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords or isinstance(function, str):  # These take constants, which may be unhashable.
            return resolve(function, arguments, keywords)
        key = function, tuple(arguments)
        _resolved_signatures[key] = _resolved_signatures.get(key) or resolve(function, arguments, keywords)
        return _resolved_signatures[key]

    with global_compiler_lock:
        typing_context.resolve_function_type = resolve_memoized
        try:
            yield
        finally:
            del typing_context.resolve_function_type
