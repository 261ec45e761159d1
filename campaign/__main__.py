"""Fit seeded awkward problems, and try to refute every fit. Exits with 1 if any is at fault."""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from campaign import stored
from campaign.problems import FAMILIES
from campaign.trials import (
    FAULTS,
    FIRST_STRUCTURED,
    PROBLEMS_PER_PROGRAM,
    Verdict,
    judge_all,
    problem_of,
)

COLUMNS = "fits", "compiled", "ordinary", "converged", "contested", *FAULTS


def counts(verdict: Verdict) -> Counter:
    flags = True, verdict.compiled, verdict.ordinary, verdict.status == 0, verdict.contested
    return Counter([*(name for name, on in zip(COLUMNS, flags, strict=False) if on), verdict.fault])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m campaign", description=__doc__)
    parser.add_argument("--at-once", type=int, default=5700, help="problems, of 14 fits each")
    parser.add_argument("--compiled", type=int, default=1700, help="problems, of 12 fits each")
    parser.add_argument(
        "--structured", action="store_true", help="constraints, Fused, operators and kernels"
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--losses", nargs="+", choices=FAMILIES, default=FAMILIES, metavar="LOSS")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="saves each problem at fault there"
    )
    options = parser.parse_args()
    first = options.first + options.structured * FIRST_STRUCTURED
    batches = [
        (range(first, first + count)[start : start + size], compiled)
        for count, size, compiled in [
            (options.compiled, PROBLEMS_PER_PROGRAM, True),
            (options.at_once, 20, False),
        ]
        for start in range(0, count, size)
    ]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each worker has one core
    totals: dict[str, Counter] = {}
    judge = partial(judge_all, families=options.losses)
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        for verdicts in pool.map(judge, *zip(*batches, strict=True)):
            for verdict in verdicts:
                totals.setdefault(
                    f"{verdict.structure or verdict.family}, {verdict.dtype}", Counter()
                ).update(counts(verdict))
                if verdict.fault and options.keep:
                    problem = problem_of(verdict.seed, verdict.compiled)
                    stored.save(problem, options.keep / f"{verdict.family}-{verdict.seed}.npz")
                if verdict.fault:
                    way = "compiled" if verdict.compiled else "at once"
                    print(
                        verdict.fault,
                        f"| seed {verdict.seed} {way}",
                        verdict.family,
                        verdict.dtype,
                        verdict.detail,
                        flush=True,
                    )
    totals = dict(sorted(totals.items())) | {"all": sum(totals.values(), Counter())}
    print("| |", " | ".join(COLUMNS), "|\n" + "|---" * (len(COLUMNS) + 1) + "|")
    for name, total in totals.items():
        print(f"| {name} |", " | ".join(f"{total[column]:,}" for column in COLUMNS), "|")
    sys.exit(any(totals["all"][fault] for fault in FAULTS))


if __name__ == "__main__":
    main()
