"""scikit-learn's own tests of its linear models, run on ours in a process of their own."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import sklearn
from known_differences import KNOWN, WORDING

HERE, INSTALLED = Path(__file__).parent, Path(sklearn.__file__).parent


def run_swapped(module, folder):
    """Each test's outcome and message."""
    outcomes = folder / "outcomes.json"
    command = [sys.executable, "-B", "-m", "pytest", "-p", "swapped_in", "-p", "no:cacheprovider"]
    command += ["-c", os.devnull, f"--rootdir={INSTALLED}", f"--confcutdir={INSTALLED}"]
    command += [f"--outcomes={outcomes}", str(INSTALLED / f"linear_model/tests/test_{module}.py")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, [HERE, HERE.parents[1]])),
        "LOKY_MAX_CPU_COUNT": "1",  # or scikit-learn gives BLAS every core
    }
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert ended.returncode in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED), ended.stdout
    return json.loads(outcomes.read_text())


@pytest.mark.slow
@pytest.mark.skipif(not sklearn.__version__.startswith("1.9."), reason="the list is for 1.9")
@pytest.mark.parametrize("module", KNOWN)
def test_only_the_known_differences_fail(module, tmp_path):
    outcomes, known = run_swapped(module, tmp_path), KNOWN[module]
    failed = {name: message for name, (outcome, message) in outcomes.items() if outcome == "failed"}
    counts = Counter(outcome for outcome, _ in outcomes.values())
    print(module, dict(counts))
    assert {name: message for name, message in failed.items() if name not in known} == {}
    assert known.keys() - failed.keys() == set(), "these pass: take them off the list"
    for name, reason in known.items():
        assert reason != WORDING or "Regex pattern did not match" in failed[name], name
    assert counts["passed"] > 0
