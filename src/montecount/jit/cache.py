"""The location of compiled kernels.

Numba detects edits only to a kernel's own file, so the name of each module's cache directory is a hash that
covers the modules of its callees too.
"""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import sys
from pathlib import Path

import platformdirs

from montecount.jit.numba_internals import are_bounds_checked

PACKAGE = __name__.partition(".")[0]
SOURCE_ROOT = Path(__file__).parents[__name__.count(".")]  # The directory that contains the package.
# Read from the source, since a constant does not tell where it came from. No kernel uses a lazy import.
# Only the import statements are parsed, as whole modules would slow every start.
_IMPORT_STATEMENT = re.compile(r"\n *((?:from +[\w.]+ +)?import +(?:\([^)]*\)|.*))")


def get_cache_directory(module: str) -> Path:
    """Return the directory for the kernels of `module`. Code with bounds checks has its own."""
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_path(PACKAGE, appauthor=False)
    suffix = "-boundscheck" if are_bounds_checked() else ""
    return Path(root) / f"{sys.implementation.cache_tag}-{_compute_fingerprint(module)}{suffix}"


@functools.cache
def _compute_fingerprint(module: str) -> str:
    """Return a hash of `module` and of all that it imports, transitively, from this package."""
    visited, stack = set(), [module]
    while stack:
        name = stack.pop()  # The top package only lists the public names.
        if name not in visited and name != PACKAGE and _find_source_file(name):
            visited.add(name)
            stack += _list_imports(name)
    return hashlib.sha256(b"".join(map(read_source, sorted(visited)))).hexdigest()[:16]


@functools.cache
def _list_imports(module: str) -> list[str]:
    """Return the absolute names that `module` imports. Some may be attributes rather than modules."""
    package = module if _is_package(module) else module.rpartition(".")[0]
    source = "\n" + read_source(module).decode().replace("\r", "").replace("\\\n", "")
    names = []
    for statement in _IMPORT_STATEMENT.findall(source):
        if PACKAGE not in statement and not statement.startswith("from ."):
            continue
        with contextlib.suppress(SyntaxError):  # It is a line of a docstring.
            match ast.parse(statement).body[0]:
                case ast.Import(names=aliases):
                    names += [alias.name for alias in aliases]
                case ast.ImportFrom(module=origin, names=aliases, level=level):
                    base = importlib.util.resolve_name("." * level + (origin or ""), package)
                    names += [base, *(f"{base}.{alias.name}" for alias in aliases if _is_package(base))]
    return names


def _is_package(module: str) -> bool:
    path = _find_source_file(module)
    return path is not None and path.endswith("__init__.py")


@functools.cache
def _find_source_file(module: str) -> str | None:
    """Return None unless `module` is a module of this package."""
    if module.partition(".")[0] != PACKAGE:
        return None
    stem = os.path.join(SOURCE_ROOT, *module.split("."))
    return next(filter(os.path.isfile, (f"{stem}.py", os.path.join(stem, "__init__.py"))), None)


@functools.cache
def read_source(module: str) -> bytes:
    return Path(_find_source_file(module) or sys.modules[module].__file__ or "").read_bytes()
