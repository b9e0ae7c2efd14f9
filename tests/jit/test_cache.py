"""A damaged or unwritable kernel cache costs time only."""

import errno

import pytest
from numba.core.caching import IndexDataCacheFile

from montecount.jit import cache, decorators


def add_one(number: int) -> int:
    return number + 1


def compile_kernel():
    """Return True if the kernel was compiled, and False if it was loaded."""
    dispatcher = decorators._load_or_compile(add_one)
    assert dispatcher(41) == 42
    return bool(dispatcher.stats.cache_misses)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept_fraction", [0, 0.02, 0.5, 0.99])
def test_truncated_file_is_replaced(suffix, kept_fraction, cache_directory):
    assert compile_kernel()
    (path,) = cache_directory.rglob(f"*.{suffix}")
    content = path.read_bytes()
    path.write_bytes(content[: int(kept_fraction * len(content))])
    assert compile_kernel()
    assert not compile_kernel()


@pytest.mark.parametrize("failing_method", ["_save_index", "_save_data"])
def test_failing_write_is_ignored(failing_method, cache_directory, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, failing_method, raise_disk_full)
        assert compile_kernel()
    assert compile_kernel()
    assert not compile_kernel()


def clear_memoized_sources():
    for function in (
        cache._compute_fingerprint,
        cache._list_imports,
        cache._find_source_file,
        cache.read_source,
    ):
        function.cache_clear()


@pytest.mark.parametrize(
    ("statement", "is_followed"),
    [
        ("from montecount.inner.callee import f", True),
        ("from montecount.inner import callee", True),
        ("from montecount.inner import (\r\n    other,\r\n    callee as c,\r\n)", True),
        ("from montecount.inner \\\n    import callee", True),
        ("import os, montecount.inner.callee as c", True),
        ("from . import callee", True),
        ("from ..inner.callee import f", True),
        ("if True:\n    from .callee import f", True),
        ('"""Text.\n\nimport it from montecount.inner.callee\n"""', False),
        ("import os", False),
    ],
)
def test_fingerprint_follows_imports(statement, is_followed, tmp_path, monkeypatch, request):
    package = tmp_path / "montecount" / "inner"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "caller.py").write_bytes(statement.encode())
    monkeypatch.setattr(cache, "SOURCE_ROOT", tmp_path)
    request.addfinalizer(clear_memoized_sources)
    fingerprints = set()
    for source in ("f = 1", "f = 2"):
        (package / "callee.py").write_text(source)
        clear_memoized_sources()
        fingerprints.add(cache._compute_fingerprint("montecount.inner.caller"))
    assert len(fingerprints) == 1 + is_followed
