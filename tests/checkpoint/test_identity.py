"""A checkpoint returns only the answer of the same problem, and files of release 0.4.0 keep opening."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from support.checkpoint_problems import PROBLEM_FACTORIES, create_ball
from support.paths import TESTS
from support.resumed_runs import count_until_opened

import montecount as mc
from montecount.checkpoint import format_v1 as checkpoints
from montecount.checkpoint.journal import ReplayMismatchError
from montecount.checkpoint.saved_answer import select_answer
from montecount.core.exact_number import ExactNumber
from montecount.driver.verification import SavedReplicates

FIXTURE_DIRECTORY = TESTS / "checkpoints" / "format-1"
OPTIONS = {"seed": 1, "exact": False, "workers": 1}


def copy_fixture(name, directory):
    return Path(shutil.copy(FIXTURE_DIRECTORY / f"{name}.jsonl", directory))


def read_answers(path):
    return json.loads(path.read_text().splitlines()[1])


def read_tasks(path):
    """Return the seed, name and JSON text of each task, retired ones included."""
    header, answers, *rounds, _ = map(json.loads, path.read_text().splitlines())
    return {
        (run["seed"], name, json.dumps(entry))
        for run in [*answers["retired"], {"seed": header["seed"], "rounds": rounds}]
        for record in run["rounds"]
        for name, entry in record["entries"].items()
    }


def compute_ball_volume(radius):
    return math.pi**3 / 6 * radius**6


def assert_refused(problem, path, **options):
    content, reported_results = path.read_bytes(), []
    with pytest.raises(mc.InputError, match=r"of another problem: its (replicates|exact count) differ"):
        mc.count(problem, checkpoint=path, progress=reported_results.append, **OPTIONS | options)
    assert path.read_bytes() == content
    assert {result.status for result in reported_results} <= {"unknown"}


@pytest.fixture
def force_divergence(monkeypatch):
    """Return a function that makes the next runs act as another release with another schedule."""

    def raise_mismatch(checkpoint, plan):
        raise ReplayMismatchError

    def apply_patches():
        monkeypatch.setattr(checkpoints, "_describe_environment", lambda: "another release")
        monkeypatch.setattr(checkpoints.Checkpoint, "check_plan", raise_mismatch)

    return apply_patches


@pytest.mark.parametrize("name", PROBLEM_FACTORIES)
def test_format_1_file_loads_completely_and_resumes(name, tmp_path):
    path = copy_fixture(name, tmp_path)
    saved, saved_tasks = read_answers(path)["answer"], read_tasks(path)
    half_width = (saved["log10_high"] - saved["log10_low"]) / 2
    epsilon = 0.9 * (10**half_width - 1)
    problem = PROBLEM_FACTORIES[name]()
    expected_low = None if isinstance(problem, mc.ScoredProblem) else saved["log10_low"]
    assert count_until_opened(problem, path).log10_low == expected_low
    result = mc.count(problem, epsilon=epsilon, checkpoint=path, time=300, **OPTIONS)
    assert result.converged
    assert result.log10 == pytest.approx(saved["log10_low"] + half_width, abs=3 * half_width)
    assert read_tasks(path) > saved_tasks


@pytest.mark.parametrize("radius", [0.5, 0.748, 0.76])
def test_changed_radius_is_refused(radius, tmp_path):
    mc.count(create_ball(0.75), checkpoint=tmp_path / "run", **OPTIONS)
    assert_refused(create_ball(radius), tmp_path / "run")


@pytest.mark.parametrize("radius", [0.5, 0.748, 0.76])
def test_changed_radius_is_recounted_with_older_file(radius, tmp_path):
    path = copy_fixture("Region", tmp_path)
    saved = read_answers(path)["answer"]
    for _ in range(2):
        result = mc.count(create_ball(radius), epsilon=0.5, checkpoint=path, **OPTIONS)
        assert result.log10_low != saved["log10_low"]
        assert result.log10_low < math.log10(compute_ball_volume(radius)) < result.log10_high
    assert read_answers(path)["inherited"] == saved


@pytest.mark.parametrize(("radius", "is_inherited"), [(0.75, True), (0.748, False)])
def test_inherited_answer_of_a_function_needs_matching_replicates(
    radius, is_inherited, tmp_path, force_divergence
):
    saved = mc.count(create_ball(0.75), epsilon=0.02, checkpoint=tmp_path / "run", **OPTIONS)
    force_divergence()
    result = mc.count(create_ball(radius), epsilon=0.3, checkpoint=tmp_path / "run", **OPTIONS)
    assert result.converged
    assert (result.log10 == saved.log10) == is_inherited


@pytest.mark.parametrize("is_older_file", [False, True])
def test_stopped_run_returns_no_unverified_answer(is_older_file, tmp_path, monkeypatch):
    path = copy_fixture("Region", tmp_path) if is_older_file else tmp_path / "run"
    if not is_older_file:
        mc.count(create_ball(0.75), checkpoint=path, **OPTIONS)
    content = path.read_bytes()
    results = [count_until_opened(create_ball(0.5), path)]
    results.append(mc.count(create_ball(0.5), checkpoint=path, time=1e-6, **OPTIONS))
    if not is_older_file:  # The same function, stopped after the rounds were read but before their replay.
        monkeypatch.setattr(SavedReplicates, "verify_replicates", mock.Mock(side_effect=KeyboardInterrupt))
        results.append(mc.count(create_ball(0.75), checkpoint=path, **OPTIONS))
    assert {(result.status, result.log10_low, result.history) for result in results} == {
        ("unknown", None, ())
    }
    assert path.read_bytes() == content


def test_changed_score_with_an_exact_answer_is_refused(tmp_path):
    def create_problem(solution_count):
        def score(points):
            numbers = points @ [2**power for power in range(16)]
            return (numbers >= 12345) & (numbers < 12345 + solution_count)

        return mc.LevelSet(score, 16, 1)

    for _ in range(2):
        assert mc.count(create_problem(3), checkpoint=tmp_path / "run") == 3
    assert_refused(create_problem(4), tmp_path / "run")


@pytest.mark.parametrize(("saved_radius", "radius"), [(0.08, 0.2), (0.2, 0.08)])
def test_change_is_found_among_replicates_that_are_mostly_zero(saved_radius, radius, tmp_path):
    path, point_counts = tmp_path / "run", []

    def contains(points):
        point_counts.append(len(points))
        return (points**2).sum(axis=1) <= saved_radius**2

    problem, options = mc.Region(contains, [-1] * 6, [1] * 6), OPTIONS | {"method": "crude"}
    mc.count(problem, checkpoint=path, progress=lambda result: sum(point_counts) > 4e6, **options)
    logs = [log for *_, entry in read_tasks(path) for log in json.loads(entry).get("logs", [])]
    assert logs.count("-inf") > len(logs) / 2
    assert_refused(create_ball(radius), path, method="crude")


def create_result(status, count, error, epsilon=0.05):
    log10, half_width = math.log10(count), math.log10(1 + error)
    interval = log10 - half_width, log10 + half_width
    return mc.Result(
        status,
        ExactNumber.from_rational(count),
        *interval,
        error <= epsilon,
        epsilon,
        0.05,
        method=None,
        seed=0,
        seconds=0.0,
    )


@pytest.mark.parametrize("status", ["estimate", "guaranteed"])
@pytest.mark.parametrize(("count", "expected"), [(700, 700), (950, 1000), (1050, 1000), (1400, 1400)])
def test_saved_answer_is_checked_from_both_sides(status, count, expected):
    assert select_answer(create_result("estimate", count, 0.2), create_result(status, 1000, 0.01)) == expected


def test_saved_estimate_converges_only_once_it_is_confirmed():
    saved, wide = create_result("estimate", 1000, 0.03), create_result("estimate", 1010, 0.4)
    for current in (wide, replace(wide, status="lower-bound")):
        result = select_answer(current, saved)
        assert (result == 1000, result.converged) == (True, False)
        assert "not confirmed" in result.reason
    assert select_answer(create_result("estimate", 1010, 0.08), saved).converged


def test_low_saved_estimate_is_replaced(tmp_path, force_divergence):
    problem, path = PROBLEM_FACTORIES["Walks"](), tmp_path / "run"
    expected = mc.count(problem, epsilon=0.03, checkpoint=path, **OPTIONS)
    checkpoint = checkpoints.Checkpoint(path, problem, checkpoints.Settings())
    checkpoint.save_result(create_result("estimate", int(expected) * 3 // 4, 0.02), replayed=True)
    force_divergence()
    result = mc.count(problem, checkpoint=path, **OPTIONS)
    assert result.converged
    assert result.log10 == pytest.approx(expected.log10, abs=0.04)


def test_renamed_class_keeps_its_files_by_its_tag(tmp_path):
    class Renamed(mc.Walks):
        checkpoint_tag = "Walks"

    assert mc.count(Renamed(200), epsilon=0.5, checkpoint=copy_fixture("Walks", tmp_path), **OPTIONS).answered
