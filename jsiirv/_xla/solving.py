"""Small systems of linear equations, without LAPACK.

On a CPU, a batch of LAPACK calls waits for XLA's thread pool from inside it. Several such programs at once, as on many
CPU devices, can deadlock.
"""

import jax.numpy as jnp
from jax import Array, lax


def solve_definite(matrix: Array, right: Array) -> Array:
    """The solution of `matrix @ x = right[n, columns]`, for a positive definite matrix, which needs no pivoting."""
    return lax.platform_dependent(matrix, right, cpu=_by_elimination, default=jnp.linalg.solve)


def _by_elimination(matrix: Array, right: Array) -> Array:
    def clear_column(column: Array, both: Array) -> Array:
        row = both[column] / both[column, column]
        return jnp.where(jnp.arange(len(both))[:, None] == column, row, both - both[:, column, None] * row)

    return lax.fori_loop(0, len(matrix), clear_column, jnp.hstack([matrix, right]))[:, len(matrix) :]
