"""Saving, resuming and refusing checkpoint files."""

import errno
import itertools
import json
import logging
import os
import shutil
import subprocess
import time
from pathlib import Path

import networkx as nx
import pytest
from support.command_line import COMMAND, make_random_dimacs, run_command
from support.paths import ROOT, TESTS
from support.resumed_runs import FORMULA, OPTIONS, count_until_opened, get_answer

import montecount as mc
from montecount.checkpoint import format_v1 as checkpoints
from montecount.engines.annealing import method as anneal

FIXTURE_DIRECTORY = TESTS / "checkpoints"


def read_tasks(path):
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    return [(name, entry) for line in lines[2:-1] for name, entry in line["entries"].items()]


def create_stop_callback(call_count):
    call_indices = itertools.count()
    return lambda result: next(call_indices) >= call_count


@pytest.mark.parametrize(
    "problem",
    [FORMULA, mc.Walks(400), mc.Forests(nx.complete_graph(30)), mc.LevelSet(lambda x: x.sum(axis=1), 60, 52)],
)
def test_resumed_run_equals_uninterrupted_run(problem, tmp_path):
    uninterrupted, path = mc.count(problem, epsilon=0.02, **OPTIONS), tmp_path / "run"
    first = mc.count(problem, epsilon=0.02, checkpoint=path, progress=create_stop_callback(1), **OPTIONS)
    assert uninterrupted.converged
    assert not first.converged or uninterrupted.seconds < 0.3
    for call_count in (2, 3, 10**6):
        last = mc.count(
            problem, epsilon=0.02, checkpoint=path, exact=False, progress=create_stop_callback(call_count)
        )
    assert get_answer(last) == get_answer(uninterrupted)


def test_smaller_epsilon_keeps_every_replicate_and_repeats_none(tmp_path):
    path = tmp_path / "run"
    coarse, before = mc.count(FORMULA, epsilon=0.1, checkpoint=path, **OPTIONS), read_tasks(path)
    fine, after = mc.count(FORMULA, epsilon=0.03, checkpoint=path, time=50, **OPTIONS), read_tasks(path)
    assert fine.relative_error <= 0.03 < coarse.relative_error
    assert after[: len(before)] == before
    logs = [log for _, entry in after for log in entry.get("logs", []) if log != "-inf"]
    assert len(set(logs)) == len(logs) > 100
    assert get_answer(mc.count(FORMULA, epsilon=0.2, checkpoint=path, **OPTIONS)) == get_answer(fine)
    assert get_answer(mc.count(FORMULA, epsilon=0.2, checkpoint=path, time=1e-3, **OPTIONS))[0] in (
        "unknown",
        "estimate",
    )
    assert read_tasks(path) == after


def test_run_resumes_after_sigkill(tmp_path):
    formula, path = tmp_path / "f.cnf", tmp_path / "run"
    formula.write_text(make_random_dimacs(200, 720))
    arguments = ["cnf", str(formula), "--json", "--no-exact", "--seed", "1", "-e", "0.013", "--time", "200"]
    with subprocess.Popen([*COMMAND, *arguments, "--checkpoint", str(path), "--workers", "1"]) as process:
        while process.poll() is None and not (path.exists() and len(read_tasks(path)) > 30):
            time.sleep(0.05)
        process.kill()
    assert process.returncode != 0
    resumed, uninterrupted = (
        json.loads(run_command(*arguments, *extra_arguments)[1])
        for extra_arguments in (["--checkpoint", str(path)], [])
    )
    assert resumed | {"seconds": 0} == uninterrupted | {"seconds": 0}


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: data, "of another problem"),
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: data.replace(b'"work": 0.0', b'"work": 0.1', 1), "damaged"),
        (lambda data: b"p cnf 1 0\n", "not a montecount checkpoint"),
        (lambda data: b"", "not a montecount checkpoint"),
    ],
)
def test_foreign_or_damaged_file_is_refused_and_unchanged(corrupt, message, tmp_path):
    path, data = tmp_path / "run", corrupt((FIXTURE_DIRECTORY / "version-1.jsonl").read_bytes())
    path.write_bytes(data)
    status, stdout, stderr = run_command("cnf", "-", "--checkpoint", str(path), text="p cnf 2 1\n1 2 0\n")
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr
    assert path.read_bytes() == data
    assert os.listdir(tmp_path) == ["run"]


def test_version_1_opens(tmp_path):
    path = Path(shutil.copy(FIXTURE_DIRECTORY / "version-1.jsonl", tmp_path))
    formula = mc.CNF.read(ROOT / "examples/random.cnf")
    saved = json.loads(path.read_text().splitlines()[1])
    result = count_until_opened(formula, path, epsilon=0.1)
    assert (result.log10_low, result.log10_high) == pytest.approx(
        [saved["answer"][end] for end in ("log10_low", "log10_high")]
    )
    assert not result.converged
    assert mc.count(formula, epsilon=0.03, checkpoint=path, exact=False).relative_error <= 0.03


def test_changed_engines_keep_the_saved_answer_and_its_rounds(tmp_path, monkeypatch, caplog):
    path = tmp_path / "run"
    before, tasks = mc.count(FORMULA, epsilon=0.04, checkpoint=path, **OPTIONS), read_tasks(path)
    monkeypatch.setattr(anneal.PopulationAnnealing, "is_applicable", staticmethod(lambda formula: False))
    stopped = count_until_opened(FORMULA, path, epsilon=0.04)
    assert (get_answer(stopped)[:4], stopped.converged) == (get_answer(before)[:4], False)
    with caplog.at_level(logging.INFO, "montecount"):
        assert mc.count(FORMULA, epsilon=0.04, checkpoint=path, **OPTIONS).converged
    assert "diverges from its checkpoint" in caplog.text
    assert json.loads(path.read_text().splitlines()[1])["inherited"]["log10_low"] == before.log10_low
    (retired,) = json.loads(path.read_text().splitlines()[1])["retired"]
    assert [item for record in retired["rounds"] for item in record["entries"].items()] == tasks


def test_exact_count_is_saved_and_options_must_match(tmp_path):
    for _ in range(2):
        assert mc.count(mc.CNF([[1, 2]], 200), checkpoint=tmp_path / "run") == 3 << 198
    with pytest.raises(mc.InputError, match="created with method='auto', but this run has method='list'"):
        mc.count(mc.CNF([[1, 2]], 200), checkpoint=tmp_path / "run", method="list")


def test_full_disk_keeps_previous_file(tmp_path, monkeypatch):
    path = tmp_path / "run"
    mc.count(FORMULA, epsilon=0.2, checkpoint=path, **OPTIONS)
    before = path.read_bytes()

    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoints.os, "fsync", raise_disk_full)
    with pytest.warns(mc.InputWarning, match="No space left"):
        assert mc.count(FORMULA, epsilon=0.05, checkpoint=path, **OPTIONS).converged
    assert path.read_bytes() == before
    assert os.listdir(tmp_path) == ["run"]
