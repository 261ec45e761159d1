"""Streams float32 batches into moments and fits a lasso path, at two numbers of rows.

Run it as `python -m benchmarks.streaming`. The batches come in turn from a small pool on the
host, so the time includes their transfer but neither a disk nor a random generator.
"""

import argparse
import os
import statistics
import timeit
from functools import partial
from itertools import cycle, islice

import jax
import numpy as np

from benchmarks import machine
from benchmarks.problems import Array
from benchmarks.worker import peak_bytes
from jaxreg import streaming
from jaxreg.streaming import Moments

POOL = 10  # batches


@jax.jit
def add(moments: Moments, X: Array, y: Array) -> Moments:
    return moments.merge(Moments.of(X, y))


def stream(pool: list[tuple[Array, Array]], n_batches: int) -> None:
    moments = Moments.empty(pool[0][0].shape[1])
    for batch in islice(cycle(pool), n_batches):
        moments = jax.block_until_ready(add(moments, *batch))
    if not streaming.path(moments).converged.all():
        raise SystemExit("the path did not converge")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in [("rows", 10**7), ("features", 200), ("batch", 10**4), ("runs", 3)]:
        parser.add_argument(f"--{flag}", type=int, default=default)
    options, rng = parser.parse_args(arguments), np.random.default_rng(0)
    designs = [
        rng.standard_normal((options.batch, options.features), np.float32) for _ in range(POOL)
    ]
    pool = [(X, X[:, :20].sum(axis=1) + rng.standard_normal(len(X), np.float32)) for X in designs]

    print("; ".join(f"{name}: {value}" for name, value in machine.describe().items()), end="\n\n")
    print("| Rows | Seconds | Peak memory, MB |\n|---|---|---|")
    stream(pool, 2)  # compiles
    for rows in (options.rows // 10, options.rows):
        n_batches = -(-rows // options.batch)
        times = timeit.repeat(partial(stream, pool, n_batches), number=1, repeat=options.runs)
        seconds, peak = statistics.median(times), peak_bytes(os.getpid()) or np.nan
        print(f"| {n_batches * options.batch:,} | {seconds:.3g} | {peak / 1e6:.0f} |")


if __name__ == "__main__":
    main()
