"""The benchmark's scorer, adapters, suites and command line. Nothing here asserts a speed."""

import json
import time
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from loss_oracle import ExactLoss
from threadpoolctl import threadpool_info

from benchmarks import accuracy, compiled, gpu, growth, programs, race, streaming, waits
from benchmarks.__main__ import main
from benchmarks.harness import data, jobs, machine, scoring
from benchmarks.harness.equal_accuracy import at_equal_accuracy, time_rival
from benchmarks.harness.jobs import ACCURACY, EVERYDAY, RACE, Recipe
from benchmarks.harness.measure import Measurement, measure
from benchmarks.harness.scoring import worst_gap
from benchmarks.harness.suite import Options, Table, rows_apart
from benchmarks.harness.trial import Trial
from benchmarks.harness.worker import Stopped, iterate_apart
from benchmarks.solvers import jaxreg as ours
from benchmarks.solvers import numpy_lasso, numpy_ridge
from benchmarks.solvers.gradients import exact_gradients
from jaxreg.backend import linalg

INSTALLED_RIVALS = "scikit-learn", "l-bfgs", "numpy-ridge"


def small_problem(name):
    return data.pose(ACCURACY[name], scale=0.02)


def gap_of(solver, problem, tol):
    trial = Trial.of(solver, problem)
    trial.fit(tol)
    return trial.score()


def answer_of(adapter, problem, tol):
    runner = adapter(problem)
    return runner.answer(runner.fit(tol))


def measured_here(name, job, solver, procedure, scale):
    """A measurement that saves the time of starting a worker."""
    trial = Trial.of(solver, data.pose(job, scale))
    record = Measurement(name, solver, job.time_limit, **trial.describe())
    procedure(record, trial.ask, [])
    return record


# The scorer.


def orthogonal_problem(model, n_targets=()):
    """With X'X = n I the elastic net is soft thresholding, which gives the exact path."""
    rng = np.random.default_rng(0)
    X = np.linalg.qr(rng.standard_normal((40, 6)))[0] * np.sqrt(40)
    problem = replace(small_problem(f"{model} tall"), X=X, y=rng.standard_normal((40, *n_targets)))
    moment, lams = X.T @ problem.y / 40, problem.lams.reshape(-1, 1, *[1] * len(n_targets))
    shrunk = np.sign(moment) * np.maximum(np.abs(moment) - lams * problem.l1_ratio, 0)
    return problem, shrunk / (1 + lams * (1 - problem.l1_ratio))


@pytest.mark.parametrize("model", ["lasso", "ridge", "elastic-net"])
def test_gap_is_zero_at_the_optimum_and_bounds_the_excess_elsewhere(model):
    problem, exact = orthogonal_problem(model)

    def objective(path):
        loss = np.square(problem.y - path @ problem.X.T).mean(axis=1) / 2
        penalty = problem.l1_ratio * np.abs(path) + (1 - problem.l1_ratio) / 2 * path**2
        return loss + problem.lams * penalty.sum(axis=1)

    assert abs(worst_gap(problem, exact)) < 1e-12
    for wrong in (0 * exact, 0.9 * exact, exact + 1e-3):
        excess = np.max(objective(wrong) - objective(exact)) / objective(0 * exact)[0]
        assert worst_gap(problem, wrong) >= excess > 0


def test_the_logistic_gap_is_zero_at_the_optimum_and_bounds_the_excess_elsewhere():
    problem = small_problem("logistic-tall")
    problem = replace(problem, lams=problem.lams[20:21])
    exact = ExactLoss(problem.X, problem.y, problem.lams[0], fit_intercept=False)
    best = exact.solve()[0]
    assert abs(worst_gap(problem, best[None])) < 1e-6
    for wrong in (0 * best, 0.9 * best, best + 1e-2):
        excess = (exact.objective(wrong, 0) - exact.objective(best, 0)) / np.log(2)
        assert worst_gap(problem, wrong[None]) >= excess > 1e-5


@pytest.mark.parametrize("name", ["lasso tall", "logistic-tall"])
def test_the_gap_is_in_float64_for_data_on_a_device(name, monkeypatch):
    problem = small_problem(name).astype("float32")
    coef = np.random.default_rng(0).normal(size=(len(problem.lams), problem.X.shape[1]))
    wanted = worst_gap(problem.astype("float64"), coef)
    monkeypatch.setattr(scoring, "CHUNK_ELEMENTS", 7 * problem.X.shape[1])  # uneven runs of rows
    with jax.enable_x64(False):
        X, y = jax.device_put((problem.X, problem.y))
        assert worst_gap(replace(problem, X=X, y=y), coef) == pytest.approx(wanted, rel=1e-12)


def test_one_wrong_target_fails_the_path():
    problem, path = orthogonal_problem("lasso", n_targets=(3,))
    assert worst_gap(problem, path) < 1e-12
    path[50, :, 2] += 0.1
    assert worst_gap(problem, path) > 1e-3


def test_one_wrong_problem_of_many_fails_the_batch():
    problem = small_problem("many")
    paths = [numpy_lasso.sparse_path(numpy_lasso.fista, path, 1e-7) for path in problem.paths()]
    assert worst_gap(problem, np.stack(paths, axis=-1)) <= 1e-7
    paths[-1][50] += 0.1
    assert worst_gap(problem, np.stack(paths, axis=-1)) > 1e-3


def test_a_path_that_is_short_holds_nan_or_breaks_a_bound_never_passes():
    problem, path = orthogonal_problem("lasso")
    bounded = replace(problem, job=replace(problem.job, options=True))
    assert worst_gap(problem, path[:-1]) == worst_gap(bounded, path) == np.inf
    path[3, 0] = np.nan
    assert worst_gap(problem, path) == np.inf


@pytest.mark.parametrize("family", ["gaussian", "poisson", "multinomial", "cox"])
def test_the_gap_tells_an_exact_path_from_a_loose_one_in_the_race(family):
    problem = data.pose(RACE[f"{family} tall path"], scale=0.05)
    coef, intercept, _ = answer_of(ours.at_once, problem, None)
    assert abs(worst_gap(problem, coef, intercept)) < 1e-7
    assert worst_gap(problem, 0.99 * coef, intercept) > 1e-5
    if problem.job.intercept:
        assert worst_gap(problem, coef, intercept + 0.05 * np.cos(range(problem.width))) > 1e-5


# The adapters.


@pytest.mark.way("at-once")
@pytest.mark.parametrize("name", [n for n, job in EVERYDAY.items() if job.call in ("one", "path")])
def test_the_gap_passes_right_answers_alone(name):
    problem = data.pose(EVERYDAY[name], 0.02)
    coef = answer_of(ours.at_once, problem, ours.at_once(problem).first_tol).coef
    assert -1e-12 < worst_gap(problem, coef) <= 1e-6 < worst_gap(problem, coef + 0.01)
    if (rival := problem.job.rivals[0]) in INSTALLED_RIVALS:
        assert gap_of(rival, problem, 1e-9) <= 1e-6


@pytest.mark.parametrize("name", [n for n, job in EVERYDAY.items() if "himalaya" in job.rivals])
def test_numpys_ridge_search_makes_the_same_choices(name):
    problem = data.pose(EVERYDAY[name], 0.05)
    answers = [answer_of(adapter, problem, 1e-6) for adapter in (ours.at_once, numpy_ridge.fastest)]
    np.testing.assert_allclose(*(answer.coef.ravel() for answer in answers), atol=1e-8)
    for coef, _, chosen in answers:
        refitted = replace(problem, **chosen)
        assert worst_gap(refitted, coef) <= 1e-6 < worst_gap(refitted, coef + 0.01)


@pytest.mark.way("at-once")
@pytest.mark.parametrize("solver", ["jaxreg-numpy", "scikit-learn"])
@pytest.mark.parametrize("name", ["diabetes path", "diabetes estimator", "cv", "ridge-loo"])
def test_jaxreg_and_scikit_learn_start_at_a_tolerance_that_meets_the_gap(name, solver):
    problem = small_problem(name)
    assert gap_of(solver, problem, Trial.of(solver, problem).describe()["first_tol"]) <= 1e-6


@pytest.mark.way("at-once")
def test_the_default_grids_of_several_ratios_are_the_problems():
    problem = small_problem("cv")
    search = ours.public_call(problem)(problem.X, problem.y, problem.lams, None)
    np.testing.assert_allclose(search.lams.T, problem.lams)


def test_the_reference_gradients_match_differences():
    problem = small_problem("grad-all tall")
    direction, rng = np.cos(np.arange(20)), np.random.default_rng(0)
    for name, slope in zip(("X", "y", "lams"), exact_gradients(problem, direction), strict=True):
        value = getattr(problem, name)
        move = 1e-5 * value * rng.normal(size=value.shape)
        ahead, behind = (
            numpy_lasso.sparse_path(numpy_lasso.fista, replace(problem, **{name: moved}), 1e-13)[0]
            for moved in (value + move, value - move)
        )
        np.testing.assert_allclose(np.sum(slope * move), direction @ (ahead - behind) / 2, 1e-4)


@pytest.mark.parametrize("solver", ["numpy-fista", "numpy-cd"])
@pytest.mark.parametrize("model", ["lasso", "elastic-net"])
@pytest.mark.parametrize("shape", ["tall", "wide"])
def test_sparse_baselines_reach_the_gap(solver, model, shape):
    problem = small_problem(f"{model} {shape}")
    assert gap_of(solver, replace(problem, lams=problem.lams[::10]), 1e-6) <= 1e-6


@pytest.mark.parametrize("solver", ["numpy-solve", "numpy-svd"])
@pytest.mark.parametrize("shape", ["tall", "wide"])
def test_ridge_baselines_are_exact(solver, shape):
    assert gap_of(solver, small_problem(f"ridge {shape}"), None) < 1e-12


def test_large_problems_have_standardised_ar1_columns():
    X, y = data.draw(Recipe(4000, 50, 5, n_targets=3, on_device=True), np.random.default_rng(0))
    assert y.shape == (4000, 3)
    correlation = np.asarray(X.T @ X) / len(X)
    by_lag = [correlation.diagonal(lag).mean() for lag in range(4)]
    np.testing.assert_allclose(by_lag, 0.5 ** np.arange(4), atol=0.01)


# Measuring and reporting.


@pytest.mark.parametrize("loosest", [1e-11, 1e-14, 1e-17])
def test_the_search_ends_on_the_loosest_tolerance_that_passes(loosest):
    """It starts at 1e-14 here, so it has to loosen, stay, and tighten."""
    fitted = []

    def ask(method, tol=None, limit=None):
        if method == "fit":
            fitted.append(tol)
        return 0.9e-6 * np.sqrt(fitted[-1] / loosest) if method == "score" else 1.0

    record = Measurement("lasso tall", "glmnet", 10.0, first_tol=1e-14, gap_order=0.5)
    time_rival(record, ask, earlier=[])
    assert (record.status, record.tol, record.runs) == ("ok", loosest, 5)


def test_a_solver_that_cannot_run_is_listed_with_the_reason(monkeypatch, tmp_path):
    monkeypatch.setenv("JAXREG_RSCRIPT", str(tmp_path / "absent"))
    monkeypatch.setenv("JAXREG_DATA", str(tmp_path))

    def only(name, solver, **options):
        options = Options(scale=0.1, **options)
        (record,) = measure(name, ACCURACY[name], [solver], at_equal_accuracy, options)
        return record

    records = [
        only("lasso tall", "glmnet"),
        only("lasso golub", "numpy-cd"),
        only("lasso wide", "numpy-cd", time_limit=1e-3),
    ]
    assert [record.status for record in records] == ["missing", "skipped", "over"]
    assert "JAXREG_DATA" in records[1].note


def test_a_worker_is_ended_at_its_deadline():
    with pytest.raises(Stopped, match="deadline"):
        list(iterate_apart(partial(map, time.sleep, [600]), deadline=time.monotonic() + 0.3))


def test_a_job_that_fails_in_a_worker_is_listed_and_the_next_is_tried():
    # In the worker, map(names, scale) raises, since the scale is not iterable.
    rows = [row for _, row in rows_apart(Table("Jobs"), map, ["first", "second"], Options())]
    assert [row["Job"] for row in rows] == ["first", "second"]
    assert all(row["Note"].startswith("failed: TypeError") for row in rows)


def test_the_gpu_suite_lists_the_jobs_that_its_deadline_cuts(monkeypatch):
    monkeypatch.setattr(gpu, "LARGE_END", 0.0)
    monkeypatch.setattr(gpu, "SUITE_END", 0.0)
    rows = [row for _, row in gpu.run(Options("large-wide$|probes", ["jaxreg-float32"]))]
    assert [row["Job"] for row in rows] == ["large-wide", "probes", "chosen-probes"]
    assert all(row["Note"].startswith("skipped") for row in rows)


def test_a_time_out_gives_a_bound_on_the_ratio_and_a_missing_peer_gives_none():
    jaxreg = Measurement("job", "jaxreg", 10.0, seconds=0.5)
    over = Measurement("job", "glmnet", 10.0, status="over", note="over 10 s")
    missing = Measurement("job", "adelie", 10.0, status="missing")
    passed = Measurement("job", "celer", 10.0, seconds=2.0)
    rows = [accuracy.summary([jaxreg, missing, *peers]) for peers in ([], [over], [over, passed])]
    found = [(row["Its time"], row["Ratio"]) for row in rows]
    assert found == [("missing", None), ("over 10 s", "over 20"), (2.0, 4.0)]


def test_the_race_compares_the_median_first_call_with_the_faster_peer():
    times = [
        *(("jaxreg-numpy", s) for s in (9.0, 1.0, 2.0)),
        ("glmnet", 8.0),
        ("scikit-learn", 4.0),
    ]
    records = [Measurement("job", name, 10.0, default_seconds=seconds) for name, seconds in times]
    row = race.summary(records)
    assert (row["jaxreg, ms"], row["Peer"], row["Ratio"]) == (2000, "scikit-learn", 0.5)
    records[0].default_gap = np.inf
    row = race.summary(records)
    assert (row["jaxreg, ms"], row["Ratio"]) == ("inaccurate", None)


def test_the_blas_kernel_is_recorded_with_any_variable_that_overrides_it(monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    monkeypatch.delenv("OPENBLAS_L2_SIZE", raising=False)
    facts = machine.describe_blas()
    assert facts["OPENBLAS_CORETYPE"] == "Haswell" and "OPENBLAS_L2_SIZE" not in facts
    assert all(pool.get("architecture", "") in facts["BLAS"] for pool in threadpool_info())


@pytest.mark.slow
def test_a_run_is_saved_and_can_be_redrawn(tmp_path, capsys):
    selection = "everyday --only ridge.one.20000 --solvers jaxreg-numpy numpy-ridge --scale 0.01"
    main([*selection.split(), "--out", str(tmp_path)])
    printed = capsys.readouterr().out
    saved = json.loads((tmp_path / "results.json").read_text())
    rows = saved["tables"]["Everyday jobs: each solver"]
    assert [(row["Solver"], row["Status"]) for row in rows] == [
        ("jaxreg-numpy", "ok"),
        ("numpy-ridge", "ok"),
    ]
    assert all(row["Gap"] <= 1e-6 and row["Seconds"] > 0 for row in rows)
    assert "| numpy-ridge" in printed and saved["facts"]["BLAS"] in printed
    assert (tmp_path / "everyday-jobs.png").exists()

    main(["--report", str(tmp_path / "results.json"), "--out", str(tmp_path / "again")])
    assert capsys.readouterr().out == printed


@pytest.mark.parametrize("arguments", ["sprint", "--only (", "--scale 0", "--report absent.json"])
def test_bad_arguments_are_refused_before_anything_runs(arguments, tmp_path):
    with pytest.raises(SystemExit, match="2"):
        main([*arguments.split(), "--out", str(tmp_path)])
    assert not list(tmp_path.iterdir())


# The other suites.


@pytest.mark.slow
def test_the_gpu_suite_at_a_small_size(tmp_path):
    only = "large-tall$|sorted|binary|simulation"
    selection = f"--gpu --only {only} --solvers jaxreg-float32 --scale 0.002"
    main([*selection.split(), "--out", str(tmp_path)])
    tables = json.loads((tmp_path / "results.json").read_text())["tables"]
    checks, (path,), (researched,) = tables.values()
    assert len(checks) == 4 and all(check["Error over gap"] <= 1 for check in checks)
    assert path["Gap"] <= 1e-4
    assert researched["Job"] == "simulation" and researched["By hand: wait, s"] > 0


@pytest.mark.slow
def test_streaming_measures_both_sizes():
    with jax.enable_x64(False):
        rows = list(streaming.rows(streaming.N_BATCHES, scale=0.005))
    assert [row["Rows"] for row in rows] == [5_000, 50_000]


@pytest.mark.slow
def test_growth_counts_the_memory_of_x():
    record = measured_here("tall", jobs.GROWTH[0]["tall"], "jaxreg", growth.PROCEDURE, scale=0.02)
    row = growth.row(record, first=record)
    assert 1e6 * row["Program's MB"] > 8 * row["Entries of X"] == 8 * 200 * 20
    assert row["Times as long"] == row["Times as much"] == 1


@pytest.mark.slow
def test_growth_counts_the_entries_of_sparse_data():
    job = replace(jobs.GROWTH[2]["text"], grid=jobs.Grid(1, 0.1, 5))
    row = growth.row(measured_here("text", job, "jaxreg", growth.PROCEDURE, scale=0.01), None)
    assert 200 < row["Entries of X"] <= 200 * 75 and row["Later calls, s"] > 0


def test_the_traced_memory_of_a_fit_counts_its_gram_matrix():
    problem = data.pose(jobs.MEMORY["ridge one square"], 0.05)
    assert Trial.of("numpy-ridge", problem).traced_share() > 1


def test_waits_are_counted_as_they_run():
    def halve(value):
        return jax.lax.cond(value > 4, lambda: value // 2, lambda: jax.lax.top_k(ones, 1)[0][0])

    ones = np.ones(3, np.int32)
    with waits.counting() as counts:
        jax.lax.while_loop(lambda value: value > 1, halve, np.int32(16))  # 16, 8, 4, 1
        jax.jit(lambda matrix: linalg.cholesky_solver(matrix)(matrix))(np.eye(2))
    assert counts == {"Loop tests": 4, "Branches": 3, "Selections": 1, "Factorisations": 1}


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
def test_a_research_job_agrees_with_its_form_by_hand_and_shows_its_kernels(name):
    (row,) = compiled.rows([name], scale=0.1)
    assert row["Job"] == name and row["Kernels"] > 10 and row["By hand: later calls, ms"] > 0


@pytest.mark.parametrize("schedule", ["auto-cpu", "auto-accelerator"])
@pytest.mark.slow_unless("accelerator")
def test_only_the_cpus_gradient_steps_branch(schedule, monkeypatch):
    call, recipe = programs.JOBS["large-wide"]
    monkeypatch.setitem(programs.JOBS, "large-wide", (partial(call, solver=schedule), recipe))
    counts = programs.count("large-wide", 0.02, jax.devices()[0], {})
    assert (counts["Branches in gradient steps"] > 0) == (schedule == "auto-cpu")
