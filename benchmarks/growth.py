"""How the time and memory of sparse and Cox paths grow. Run it as `python -m benchmarks.growth`."""

import argparse
import os
import timeit
from functools import partial
from multiprocessing import get_context

import jax

from benchmarks.grid.cells import TEXT, Cell, pose
from benchmarks.grid.ours import call
from benchmarks.worker import peak_bytes

CELLS = [
    Cell("path", "lasso", TEXT, draws=75, n_lams=100),
    Cell("path", "lasso", (10 * TEXT[0], TEXT[1]), draws=75, n_lams=100),
    Cell("path", "lasso", (10**6, 10**6), draws=20, n_lams=10),
    Cell("path", "lasso", (5000, 100), "cox"),
    Cell("path", "lasso", (50_000, 100), "cox"),
]


def measure(cell: Cell, scale: float) -> str:
    """A sparse path's first call, or a Cox path's second compiled one."""
    jax.config.update("jax_enable_x64", True)
    job = pose(cell, scale)
    arrays = (job.X, job.y) if cell.draws else jax.device_put((job.X, job.y))

    def fit() -> None:
        if not call(job, *arrays).converged.all():
            raise ArithmeticError(f"{cell.name} did not converge")

    seconds = timeit.repeat(fit, number=1, repeat=1 if cell.draws else 2)[-1]
    megabytes = (peak_bytes(os.getpid()) or 0) / 1e6
    return f"| {cell.name} | {job.X.size:,} | {seconds:.3g} | {megabytes:.0f} |"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the problems' sizes")
    measured = partial(measure, scale=parser.parse_args(arguments).scale)
    print("| Path | Entries of X | Seconds | The process's peak MB |\n|---|---|---|---|")
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for row in pool.imap(measured, CELLS):
            print(row, flush=True)


if __name__ == "__main__":
    main()
