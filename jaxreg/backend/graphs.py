"""The connected components of a graph."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy  # which loads `sparse` on first use
from jax import Array

from jaxreg.backend.control import while_loop
from jaxreg.backend.way import or_at_once


def _components(edges: Any, n_nodes: int) -> Any:
    graph = scipy.sparse.coo_array((np.ones(len(edges), bool), tuple(edges.T)), (n_nodes, n_nodes))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


@or_at_once(_components)
def components(edges: Array, n_nodes: int) -> Array:
    """A label below ``n_nodes`` for each node, from an (m, 2) table of edges."""

    def merge(labels: Array) -> Array:
        # The larger label at each edge points to the smaller, and then every node skips ahead.
        ends = labels[edges]
        labels = labels.at[ends.max(axis=1)].min(ends.min(axis=1))
        return labels[labels[labels]]

    def is_split(labels: Array) -> Array:
        return jnp.any(labels[edges[:, 0]] != labels[edges[:, 1]])

    return while_loop(is_split, merge, jnp.arange(n_nodes, dtype=edges.dtype))
