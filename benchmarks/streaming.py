"""Streams float32 batches into moments and fits a lasso path, at two numbers of rows.

The batches come in turn from a small pool on the host, so the time includes their transfer but
neither a disk nor a random generator.
"""

import math
import os
import statistics
import timeit
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle, islice

import jax
import numpy as np

from benchmarks.harness import Array
from benchmarks.harness.suite import Options, Row, Rows, Table, rows_apart
from benchmarks.harness.trial import peak_bytes
from jaxreg import streaming
from jaxreg.streaming import Moments

N_BATCHES = {"100 batches": 100, "1,000 batches": 1_000}
BATCH_ROWS, N_FEATURES = 10_000, 200
POOL = 10  # batches
RUNS = 3
TABLE = Table("Streaming", f"The median of {RUNS} runs, each ending in a lasso path.")


def run(options: Options) -> Rows:
    # The peak memory is the process's, so it needs one of its own.
    return rows_apart(TABLE, rows, N_BATCHES, options)


def rows(names: Sequence[str], scale: float) -> Iterator[Row]:
    n, p = (math.ceil(size * scale) for size in (BATCH_ROWS, N_FEATURES))
    rng = np.random.default_rng(0)
    designs = [rng.standard_normal((n, p), np.float32) for _ in range(POOL)]
    pool = [(X, X[:, :20].sum(axis=1) + rng.standard_normal(n, np.float32)) for X in designs]
    _stream(pool, 2)  # This compiles the programs.
    for name in names:
        times = timeit.repeat(partial(_stream, pool, N_BATCHES[name]), number=1, repeat=RUNS)
        peak = peak_bytes(os.getpid())
        yield {
            "Job": name,
            "Rows": N_BATCHES[name] * n,
            "Seconds": statistics.median(times),
            "Peak MB": peak and round(peak / 1e6),
        }


@jax.jit
def _add(moments: Moments, X: Array, y: Array) -> Moments:
    return moments.merge(Moments.of(X, y))


def _stream(pool: list[tuple[Array, Array]], n_batches: int) -> None:
    moments = Moments.empty(pool[0][0].shape[1])
    for batch in islice(cycle(pool), n_batches):
        moments = jax.block_until_ready(_add(moments, *batch))
    if not streaming.path(moments).converged.all():
        raise ArithmeticError("the streamed path did not converge")
