"""A pytest plugin that fails the run unless its tests have called every kernel in this process."""

import pytest

from montecount.jit.decorators import compile_all, list_loaded_kernels


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop():
    result = yield
    called_kernels = set(list_loaded_kernels())
    compile_all()
    if uncalled_kernels := sorted(set(list_loaded_kernels()) - called_kernels):
        names = ", ".join(map(".".join, uncalled_kernels))
        pytest.exit(f"no selected test calls these kernels: {names}", pytest.ExitCode.TESTS_FAILED)
    return result
