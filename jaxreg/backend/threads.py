"""Keeps BLAS to one thread on the host, except for work that is large enough to share.

Threads wait for each other at the end of every product. While other processes keep the cores busy,
that wait can be a hundred times as long as a small product itself.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  It brings a BLAS of its own, which must be loaded to be found.
from threadpoolctl import ThreadpoolController

_WORTH_SHARING = 2**25  # multiplications, which take one core about a millisecond
_READ_COST = 16  # multiplications that take as long as reading one element from memory


class _Pools:
    """BLAS's limit holds for the whole process, so the wishes of all its threads are counted."""

    def __init__(self) -> None:
        self._controller = ThreadpoolController().select(user_api="blas")
        self._lock, self._limit, self._is_limited = threading.Lock(), ExitStack(), False
        self._wishes = {"one": 0, "all": 0}

    @contextmanager
    def wishing_for(self, threads: str) -> Iterator[None]:
        self._count(threads, 1)
        try:
            yield
        finally:
            self._count(threads, -1)

    def _count(self, threads: str, change: int) -> None:
        with self._lock:
            self._wishes[threads] += change
            is_limited = self._wishes["one"] > 0 and self._wishes["all"] == 0
            if not is_limited:
                self._limit.close()
            elif not self._is_limited:
                self._limit.enter_context(self._controller.limit(limits=1))
            self._is_limited = is_limited


_pools = _Pools()


def one_thread() -> Any:
    return _pools.wishing_for("one")


def shared_if_large(multiplications: float, routine: Callable, *arrays: Any, **options: Any) -> Any:
    if multiplications < _WORTH_SHARING:
        return routine(*arrays, **options)
    with _pools.wishing_for("all"):
        return routine(*arrays, **options)


def matmul(left: np.ndarray, right: np.ndarray) -> Any:
    size, other = left.size, right.size
    if size * other < _WORTH_SHARING // _READ_COST:
        return left @ right
    products = size * other // max(left.shape[-1], 1) if left.ndim < 3 else size * right.shape[-1]
    return shared_if_large(max(products, _READ_COST * max(size, other)), np.matmul, left, right)
