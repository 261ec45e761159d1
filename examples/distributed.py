"""Cross-validates a lasso across processes, each of which reads only its own rows.

With X.npy and y.npy in the folder `data`, start one process for each rank:

    python examples/distributed.py data 127.0.0.1:9000 2 0 &
    python examples/distributed.py data 127.0.0.1:9000 2 1

The address is where rank 0 listens. On Slurm or a TPU pod, `initialize()` needs no arguments.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

import jaxreg

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
for name, kind in [("folder", Path), ("address", str), ("processes", int), ("rank", int)]:
    parser.add_argument(name, type=kind)
folder, address, processes, rank = vars(parser.parse_args()).values()

jax.distributed.initialize(
    address,
    processes,
    rank,
    coordinator_bind_address=address,
    cluster_detection_method="deactivate",
)
X, y = (np.load(folder / f"{name}.npy", mmap_mode="r") for name in "Xy")
own = slice(len(X) * rank // processes, len(X) * (rank + 1) // processes)

mesh = jax.make_mesh((jax.device_count(),), ("rows",))
cv = jaxreg.cross_validate(**jaxreg.shard_rows(mesh, X[own], y[own]))

if rank == 0:  # every process holds the whole result
    print(cv)
    np.savez(folder / "fit.npz", coef=cv.fit.coef, intercept=cv.fit.intercept, mean=cv.mean)
