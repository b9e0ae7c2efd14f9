"""Diagnostics of child processes and jobs, and the memory of an external counter's descendants."""

import contextlib
import logging
import os
import shlex
import subprocess
import sys
import time

import pytest
from support.jobs import abort_job, call_function

from montecount.core.job import Job
from montecount.core.method import MethodAbortedError
from montecount.runtime.external_counter import ExternalCounter
from montecount.runtime.processes import WorkerProcess
from montecount.runtime.session import Session
from montecount.runtime.settings import Settings


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def child(caplog):
    caplog.set_level(logging.DEBUG, "montecount")
    with contextlib.closing(WorkerProcess()) as process:
        yield process


def test_child_output_is_logged_and_does_not_block(child, caplog):
    child.run_job(Job(call_function, (os.write, 1, b"x" * 200_000 + b"\n")))  # More than a pipe holds.
    child.run_job(Job(call_function, (os.write, 2, b"invalid \xff byte\n")))
    wait_until(lambda: "invalid \ufffd byte" in caplog.text)
    assert {record.name for record in caplog.records} == {WorkerProcess.__module__}


def test_crash_reports_last_stderr_line(child):
    source = "import os; os.write(2, b'first\\nassertion failed\\n\\n'); os._exit(1)"
    with pytest.raises(MethodAbortedError, match=r"process died; its last output was 'assertion failed'$"):
        child.run_job(Job(call_function, (exec, source)))


def test_kill_reason_is_logged_and_raised(child, caplog):
    child.kill("it ran out of memory")
    with pytest.raises(MethodAbortedError, match=r"^it ran out of memory$"):
        child.run_job(Job(abort_job))
    assert "it ran out of memory" in caplog.text


def test_aborted_job_is_logged_below_warning_level(caplog):
    caplog.set_level(logging.DEBUG, "montecount")
    session = Session(Settings())
    with session.start_workers(), pytest.raises(MethodAbortedError):
        session.run_job(Job(abort_job))
    assert "aborted: no budget" in caplog.text
    assert max(record.levelno for record in caplog.records) < logging.WARNING  # So nothing is printed.


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no process groups to find orphans by")
@pytest.mark.parametrize("launch", ["{}; :", "({} &); sleep 100"], ids=["grandchild", "orphan"])
def test_memory_limit_includes_descendants_of_external_counter(launch):
    source = "import time; data = b'x' * (400 << 20); time.sleep(100)"
    command = ["sh", "-c", launch.format(shlex.join([sys.executable, "-c", source]))]
    session = Session(Settings(memory=400 << 20))
    with session.start_workers():
        job = Job(call_function, (subprocess.call, command))
        counter = session.external_counter = ExternalCounter("test", job, session.worker_pool)
        while not counter.error:
            session.wait_for_tick()
    assert counter.error == "it ran out of memory"
