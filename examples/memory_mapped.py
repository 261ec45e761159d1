"""A sparse probe on a file that is never in memory whole. Needs tqdm."""

import tempfile
from pathlib import Path

import jax
import numpy as np
from tqdm import tqdm

from jaxreg import streaming
from jaxreg.streaming import Moments

ROWS, FEATURES, BATCH, FOLDS = 200_000, 50, 10_000, 5
SIGNAL = [3, 14, 15]


def write_file(path):
    """A stand-in for saved activations, with the target in the last column."""
    rng = np.random.default_rng(0)
    table = np.lib.format.open_memmap(path, "w+", np.float32, (ROWS, FEATURES + 1))
    for start in range(0, ROWS, BATCH):
        batch = rng.normal(size=(BATCH, FEATURES + 1))
        batch[:, -1] += batch[:, SIGNAL].sum(axis=1)
        table[start : start + BATCH] = batch + 100
    table.flush()


@jax.jit
def add(moments, batch):
    return moments.merge(Moments.of(batch[:, :-1], batch[:, -1]))


def summarise(path):
    table, folds = np.load(path, mmap_mode="r"), [Moments.empty(FEATURES)] * FOLDS
    for number, start in enumerate(tqdm(range(0, len(table), BATCH), unit="batch")):
        fold = number % FOLDS
        # Without the wait, the loop would queue the whole file for the device.
        folds[fold] = jax.block_until_ready(add(folds[fold], table[start : start + BATCH]))
    return folds


def main():
    with tempfile.TemporaryDirectory() as folder:
        write_file(path := Path(folder) / "activations.npy")
        cv = streaming.cross_validate(summarise(path))
    chosen = np.flatnonzero(cv.fit_1se.coef).tolist()
    print(f"{cv}\nChosen features: {chosen}. True features: {SIGNAL}.")
    return chosen


if __name__ == "__main__":
    main()
