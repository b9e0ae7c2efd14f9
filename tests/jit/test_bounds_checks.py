"""`NUMBA_BOUNDSCHECK=1` compiles kernels with bounds checks, into a separate cache."""

import os
import subprocess
import sys

import pytest
from support.paths import TESTS

SCRIPT = TESTS / "support/out_of_bounds_script.py"


@pytest.fixture
def run_script(tmp_path):
    def run(setting, *arguments):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_BOUNDSCHECK": setting}
        # -P keeps `support/statistics.py` from shadowing the standard library.
        command = [sys.executable, "-P", SCRIPT, *arguments]
        return subprocess.check_output(command, env=environment, text=True).split()

    return run


def test_checked_and_unchecked_kernels_have_separate_caches(run_script, tmp_path):
    for _ in range(2):  # The second round loads from the caches.
        assert run_script("1") == ["checked"] * 2
        assert run_script("0") == ["unchecked"] * 2
    checked_files = list(tmp_path.glob("cache/*-boundscheck/**/*.nbc"))
    assert len(checked_files) == 2
    assert len(list(tmp_path.rglob("*.nbc"))) == 4


def test_setting_is_fixed_by_the_first_kernel(run_script):
    assert run_script("0", "1") == ["unchecked"] * 2
