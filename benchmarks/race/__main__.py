"""Time jaxreg's first call beside the faster of glmnet and scikit-learn, each at its defaults."""

import argparse
import re
import statistics
import subprocess
import sys
import warnings
from itertools import product

from benchmarks.problems import REPOSITORY
from benchmarks.race import runners
from benchmarks.race.jobs import SOURCES, pose
from benchmarks.race.scoring import worst_gap


def race(family: str, shape: str, call: str, scale: float, repeats: int) -> float:
    """Prints the job's row of the table, and returns jaxreg's time over the peer's."""
    job, peers = pose(family, shape, call, scale), {}
    command = [sys.executable, "-m", runners.__name__, family, shape, call, str(scale)]
    firsts = [float(subprocess.check_output(command, cwd=REPOSITORY)) for _ in range(repeats)]
    ours = runners.Run(statistics.median(firsts), *runners.jaxreg_path(job))
    try:
        peers["glmnet"] = runners.glmnet(job)
    except FileNotFoundError:
        print("glmnet is missing: set JAXREG_RSCRIPT", file=sys.stderr)
    if family == "gaussian":
        with warnings.catch_warnings(action="ignore"):  # Its gap is in the table.
            peers["scikit-learn"] = runners.scikit_learn(job)
    if not peers:
        raise SystemExit(f"there is no peer for the {family} loss")

    name = min(peers, key=lambda name: peers[name].seconds)
    ratio = ours.seconds / peers[name].seconds
    figures = [
        f"{1000 * run.seconds:,.{int(run.seconds < 0.1)}f} | {worst_gap(job, *run[1:]):.0e}"
        for run in (ours, peers[name])
    ]
    size = "{:,} x {:,}".format(*job.X.shape)
    print(f"| {family}", size, call, figures[0], name, figures[1], f"{ratio:.2f} |", sep=" | ")
    return ratio


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__)
    add = parser.add_argument
    add("--only", default="", metavar="PATTERN", help="for names such as 'cox wide cv'")
    add("--scale", type=float, default=1.0, help="multiplies the sizes of synthetic data")
    add("--repeats", type=int, default=3, help="fresh processes, whose median time counts")
    options = parser.parse_args(arguments)
    names = [(*source, call) for source, call in product(SOURCES, ["path", "cv"])]
    if not (names := [name for name in names if re.search(options.only, " ".join(name))]):
        parser.error("no job has such a name")
    print("| Loss | Data | Call | jaxreg, ms | Gap | Peer | Peer, ms | Gap | Ratio |")
    print("|---|---|---|--:|--:|---|--:|--:|--:|")
    ratios = [race(*name, options.scale, options.repeats) for name in names]
    print(f"\nThe geometric mean of the ratios is {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
