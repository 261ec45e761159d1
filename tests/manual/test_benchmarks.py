"""The benchmark's scorer, baselines and command line. Nothing here asserts a speed."""

import json
import re
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from loss_oracle import ExactLoss
from sklearn.datasets import load_diabetes

from benchmarks import (
    baselines,
    compiled,
    growth,
    large_problems,
    overheads,
    problems,
    programs,
    scoring,
    streaming,
    waits,
)
from benchmarks.__main__ import main
from benchmarks.grid import cells, peers
from benchmarks.grid import scoring as grid_scoring
from benchmarks.grid.__main__ import main as grid_main
from benchmarks.grid.ours import call
from benchmarks.measure import Effort, measure
from benchmarks.race import jobs as race_jobs
from benchmarks.race.runners import jaxreg_path
from benchmarks.race.scoring import worst_gap as race_gap
from benchmarks.records import Measurement
from benchmarks.solvers.gradients import exact_gradients
from benchmarks.suites import Job, carry_out
from benchmarks.tasks import TASKS
from jaxreg.backend import linalg


def small_problem(task, name):
    return TASKS[task].pose(*problems.load(name, scale=0.02))


def orthogonal_problem(task, n_targets=()):
    """With X'X = n I the elastic net is soft thresholding, which gives the exact path."""
    rng = np.random.default_rng(0)
    X = np.linalg.qr(rng.standard_normal((40, 6)))[0] * np.sqrt(40)
    problem = TASKS[task].pose(X, rng.standard_normal((40, *n_targets)))
    moment, lams = X.T @ problem.y / 40, problem.lams[:, None]
    shrunk = np.sign(moment) * np.maximum(np.abs(moment) - lams * problem.l1_ratio, 0)
    return problem, shrunk / (1 + lams * (1 - problem.l1_ratio))


@pytest.mark.parametrize("task", ["lasso", "ridge", "elastic-net"])
def test_gap_is_zero_at_the_optimum_and_bounds_the_excess_elsewhere(task, monkeypatch):
    monkeypatch.setattr(scoring, "CHUNK_ELEMENTS", 42)  # uneven chunks of 7 rows
    problem, exact = orthogonal_problem(task)

    def objective(path):
        loss = np.square(problem.y - path @ problem.X.T).mean(axis=1) / 2
        penalty = problem.l1_ratio * np.abs(path) + (1 - problem.l1_ratio) / 2 * path**2
        return loss + problem.lams * penalty.sum(axis=1)

    assert abs(scoring.worst_gap(problem, exact)) < 1e-12
    for wrong in (0 * exact, 0.9 * exact, exact + 1e-3):
        excess = np.max(objective(wrong) - objective(exact)) / objective(0 * exact)[0]
        assert scoring.worst_gap(problem, wrong) >= excess > 0


def test_the_logistic_gap_is_zero_at_the_optimum_and_bounds_the_excess_elsewhere():
    problem = small_problem("logistic", "logistic-tall")
    problem = replace(problem, lams=problem.lams[20:21])
    exact = ExactLoss(problem.X, problem.y, problem.lams[0], fit_intercept=False)
    best = exact.solve()[0]
    assert abs(scoring.worst_gap(problem, best[None])) < 1e-6
    for wrong in (0 * best, 0.9 * best, best + 1e-2):
        excess = (exact.objective(wrong, 0) - exact.objective(best, 0)) / np.log(2)
        assert scoring.worst_gap(problem, wrong[None]) >= excess > 1e-5


def test_the_logistic_gap_is_in_float64_for_data_on_a_device(monkeypatch):
    problem = small_problem("logistic", "logistic-tall")
    X, y = (array.astype(np.float32) for array in (problem.X, problem.y))
    coef = np.random.default_rng(0).normal(size=(len(problem.lams), X.shape[1]))
    wanted = scoring.worst_gap(replace(problem, X=X.astype(float)), coef)
    monkeypatch.setattr(scoring, "CHUNK_ELEMENTS", 7 * X.shape[1])
    with jax.enable_x64(False):
        found = scoring.worst_gap(replace(problem, X=jax.device_put(X), y=jax.device_put(y)), coef)
    assert found == pytest.approx(wanted, rel=1e-12)


@pytest.mark.slow
def test_streaming_prints_both_sizes(capsys):
    with jax.enable_x64(False):
        streaming.main(["--rows", "1000", "--features", "3", "--batch", "50", "--runs", "1"])
    assert re.findall(r"^\| ([\d,]+) ", capsys.readouterr().out, re.M) == ["100", "1,000"]


def test_the_small_jobs_are_compared_at_the_same_gap():
    X, y = load_diabetes(return_X_y=True)
    ours, (lams, theirs, _) = (call() for call in overheads.small_jobs()["A path"].values())
    np.testing.assert_allclose(ours.lam, lams)
    for coef in ours.coef, theirs.T:
        problem = problems.Problem(X, y - y.mean(), lams, 1.0)
        assert scoring.worst_gap(problem, coef) <= overheads.TOL


@pytest.mark.slow
def test_the_gpu_suite_at_a_small_size(tmp_path):
    selection = "--gpu --problems large-tall --solvers jaxreg-float32 --scale 0.002"
    main([*selection.split(), "--research", "simulation", "--out", str(tmp_path)])
    saved = json.loads((tmp_path / "results.json").read_text())
    assert [m["status"] for m in saved["measurements"]] == ["ok"]
    assert len(saved["checks"]) == 4 and [row["Job"] for row in saved["research"]] == ["simulation"]
    assert all(check["Error over gap"] <= 1 for check in saved["checks"])


@pytest.mark.slow
def test_growth_counts_the_memory_of_x():
    recipe = problems.SYNTHETIC["tall"].scaled(0.02)
    _, size = overheads.time_and_memory(recipe, runs=1)
    assert size > 8 * recipe.n * recipe.p


def test_waits_are_counted_as_they_run():
    def halve(value):
        return jax.lax.cond(value > 4, lambda: value // 2, lambda: jax.lax.top_k(ones, 1)[0][0])

    ones = np.ones(3, np.int32)
    with waits.counting() as counts:
        jax.lax.while_loop(lambda value: value > 1, halve, np.int32(16))  # 16, 8, 4, 1
        jax.jit(lambda matrix: linalg.cholesky_solver(matrix)(matrix))(np.eye(2))
    assert counts == {"Loop tests": 4, "Branches": 3, "Selections": 1, "Factorisations": 1}


def test_one_wrong_target_fails_the_path():
    problem, path = orthogonal_problem("lasso", n_targets=(3,))
    assert scoring.worst_gap(problem, path) < 1e-12
    path[50, :, 2] += 0.1
    assert scoring.worst_gap(problem, path) > 1e-3


def test_one_wrong_problem_of_many_fails_the_batch():
    problem = small_problem("sweep", "many")
    paths = [baselines.sparse_path(baselines.fista, path, 1e-7) for path in problem.paths()]
    assert scoring.worst_gap(problem, np.stack(paths, axis=-1)) <= 1e-7
    paths[-1][50] += 0.1
    assert scoring.worst_gap(problem, np.stack(paths, axis=-1)) > 1e-3


def test_the_reference_gradients_match_differences():
    problem = small_problem("grad-all", "tall")
    direction, rng = np.cos(np.arange(20)), np.random.default_rng(0)
    for name, slope in zip(("X", "y", "lams"), exact_gradients(problem, direction), strict=True):
        value = getattr(problem, name)
        move = 1e-5 * value * rng.normal(size=value.shape)
        ahead, behind = (
            baselines.sparse_path(baselines.fista, replace(problem, **{name: moved}), 1e-13)[0]
            for moved in (value + move, value - move)
        )
        np.testing.assert_allclose(np.sum(slope * move), direction @ (ahead - behind) / 2, 1e-4)


@pytest.mark.parametrize("method", [baselines.fista, baselines.coordinate_descent])
@pytest.mark.parametrize("task", ["lasso", "elastic-net"])
@pytest.mark.parametrize("name", ["tall", "wide"])
def test_sparse_baselines_reach_the_gap(method, task, name):
    problem = small_problem(task, name)
    problem = replace(problem, lams=problem.lams[::10])
    assert scoring.worst_gap(problem, baselines.sparse_path(method, problem, 1e-6)) <= 1e-6


@pytest.mark.parametrize("path", [baselines.ridge_by_solves, baselines.ridge_by_svd])
@pytest.mark.parametrize("name", ["tall", "wide"])
def test_ridge_baselines_are_exact(path, name):
    problem = small_problem("ridge", name)
    assert scoring.worst_gap(problem, path(problem)) < 1e-12


def test_large_problems_have_standardised_ar1_columns():
    with jax.numpy_rank_promotion("allow"):  # it shares its response code with NumPy
        X, y = map(np.asarray, large_problems.draw(problems.Recipe(4000, 50, 5, n_targets=3)))
    assert y.shape == (4000, 3)
    correlation = X.T @ X / len(X)
    by_lag = [correlation.diagonal(lag).mean() for lag in range(4)]
    np.testing.assert_allclose(by_lag, 0.5 ** np.arange(4), atol=0.01)


@pytest.mark.parametrize("loosest", [1e-11, 1e-14, 1e-17])
def test_ladder_ends_on_the_loosest_tolerance_that_passes(loosest):
    """The ladder starts at 1e-14 here, so it has to go up, stay, and go down."""
    fitted = []

    def ask(method, limit=None, tol=None):
        if method == "fit":
            fitted.append(tol)
        return 0.9e-6 * np.sqrt(fitted[-1] / loosest) if method == "score" else 1.0

    record = Measurement("lasso", "tall", "glmnet", "peer", "float64")
    measure(record, ask, Effort(10.0, at_defaults=False), rivals=[])
    assert (record.status, record.tol, record.runs) == ("ok", loosest, 5)


def test_a_solver_that_cannot_run_is_listed_with_the_reason(monkeypatch, tmp_path):
    monkeypatch.setenv("JAXREG_RSCRIPT", str(tmp_path / "absent"))
    monkeypatch.setenv("JAXREG_DATA", str(tmp_path))
    jobs = [
        Job("lasso", "tall", "glmnet", Effort(10.0)),
        Job("lasso", "golub", "numpy-cd", Effort(10.0)),
        Job("lasso", "wide", "numpy-cd", Effort(1e-3)),
    ]
    records = list(carry_out(jobs, scale=0.1))
    assert [record.status for record in records] == ["missing", "skipped", "over"]
    assert "JAXREG_DATA" in records[1].note


def test_a_run_is_saved_and_can_be_redrawn(tmp_path, capsys):
    selection = "--tasks ridge --problems tall --solvers jaxreg-numpy numpy-svd --scale 0.01"
    main([*selection.split(), "--out", str(tmp_path)])
    printed = capsys.readouterr().out
    saved = json.loads((tmp_path / "results.json").read_text())["measurements"]
    assert [(m["solver"], m["status"]) for m in saved] == [
        ("jaxreg-numpy", "ok"),
        ("numpy-svd", "ok"),
    ]
    assert all(m["gap"] <= 1e-6 for m in saved)
    assert "| numpy-svd" in printed

    main(["--report", str(tmp_path / "results.json"), "--out", str(tmp_path / "again")])
    assert capsys.readouterr().out == printed


SCORED = [c for c in cells.CELLS if c.call in ("one", "path") and c.family != "quantile"]


@pytest.mark.way("at-once")
@pytest.mark.parametrize("cell", SCORED, ids=lambda cell: cell.name)
def test_the_grids_gap_passes_right_answers_alone(cell):
    job = cells.pose(cell, 0.02)
    coef = np.asarray(call(job, job.X, job.y).coef)
    assert (
        -1e-12
        < grid_scoring.worst_gap(job, coef)
        <= 1e-6
        < grid_scoring.worst_gap(job, coef + 0.01)
    )
    peer = peers.peers_of(cell)[0]
    job = job if cell.draws else job._replace(X=np.asfortranarray(job.X))
    if peer not in ("glmnet", "adelie", "skglm", "glum"):  # which the tests do not install
        assert grid_scoring.worst_gap(job, peers.PEERS[peer][0](job, 1e-9)[1]) <= 1e-6


@pytest.mark.parametrize(
    "cell",
    [c for c in cells.CELLS if "NumPy folds" in peers.peers_of(c)],
    ids=lambda cell: cell.name,
)
def test_the_grids_numpy_ridge_makes_the_same_choices(cell):
    job = cells.pose(cell, 0.05)
    coef = np.asarray(call(job, job.X, job.y).fit.coef).reshape(job.X.shape[1], -1)
    np.testing.assert_allclose(peers.PEERS["NumPy folds"][0](job, 0)[1], coef, atol=1e-8)


@pytest.mark.slow
def test_the_grid_runs(tmp_path):
    grid_main(
        ["--only", "one-ridge", "--scale", "0.01", "--dtypes", "float64", "--out", str(tmp_path)]
    )
    (row,) = json.loads((tmp_path / "grid.json").read_text())
    assert row["float64"] > 0 and row["peers"]["NumPy"] > 0 and (tmp_path / "grid.png").exists()


def test_a_programs_steps_are_found_in_and_out_of_loops():
    def squared(matrix):
        looped = jax.lax.while_loop(lambda m: m[0, 0] < 9, lambda m: jax.numpy.sort(m) + 1, matrix)
        return jax.numpy.sort(looped[0])

    text = jax.jit(squared).lower(np.ones((30, 20), np.float32)).compile().as_text()
    sorts = {(step.size, step.in_loop) for step in programs.steps(text) if step.kind == "sort"}
    assert sorts == {(2400, True), (80, False)}


def test_a_step_that_updates_in_place_writes_only_its_slice():
    def sums(rows):
        return jax.lax.scan(lambda total, row: (total + row, total), rows[0], rows)[1]

    text = jax.jit(sums).lower(np.ones((30, 20), np.float32)).compile().as_text()
    fused = [step for step in programs.steps(text) if step.in_loop and step.kind == "fusion"]
    assert max(step.size for step in fused) == 80


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ridge-head", "sweep"])
def test_a_research_job_agrees_with_its_form_by_hand_and_shows_its_kernels(name, capsys):
    compiled.main(["--jobs", name, "--scale", "0.1"])
    cells = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    assert cells[0] == name and int(cells[1]) > 10 and len(cells) == 6


@pytest.mark.parametrize("schedule", ["auto-cpu", "auto-accelerator"])
def test_only_the_cpus_gradient_steps_branch(schedule, monkeypatch):
    call, recipe = programs.JOBS["large-wide"]
    monkeypatch.setitem(programs.JOBS, "large-wide", (partial(call, solver=schedule), recipe))
    counts = programs.count("large-wide", 0.02, jax.devices()[0], {})
    assert (counts["Branches in gradient steps"] > 0) == (schedule == "auto-cpu")


@pytest.mark.slow
def test_growth_is_measured():
    with_entries = growth.measure(growth.CELLS[0], 0.01).split(" | ")
    assert 200 < int(with_entries[1].replace(",", "")) <= 200 * 75 and float(with_entries[2]) > 0


@pytest.mark.parametrize("family", ["gaussian", "poisson", "multinomial", "cox"])
def test_the_races_scorer_tells_an_exact_path_from_a_loose_one(family):
    job = race_jobs.pose(family, "tall", "path", scale=0.05)
    coef, intercept = jaxreg_path(job)
    assert abs(race_gap(job, coef, intercept)) < 1e-7 < 1e-5 < race_gap(job, 0.99 * coef, intercept)
