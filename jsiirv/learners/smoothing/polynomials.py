"""Polynomials that are orthonormal under masses on nodes, and how far to trust a series in them."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _devices
from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.reducing import in_stacks, partial_sums
from jsiirv._xla.running import running_total

# A polynomial that is this small before it is scaled is rounding alone: there are too few nodes for its degree.
_LEAST_NORM = 1e-3
# Only at a node of next to no mass can a value be this large. It is held there, lest it overflow.
_LARGEST = 1e6


def orthonormal(variable: Array, masses: Array, degree: int) -> Array:
    """`[degree, nodes]`: those from degree 1 on, by Stieltjes' recurrence. `variable` has a variance near 1."""

    variable, masses = cpu_barrier((variable.reshape(-1), masses.reshape(-1)))

    def raise_degree(state: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, Array, Array], Array]:
        previous, last, middle = state
        raised = cpu_barrier(jnp.clip((variable - middle) * last - previous, -_LARGEST, _LARGEST))
        square, moment = _totals(masses * raised**2, masses * raised**2 * variable)
        scale = jnp.where(square > _LEAST_NORM**2, lax.rsqrt(jnp.maximum(square, _LEAST_NORM**2)), 0)
        return (last * (square * scale), raised * scale, moment * scale**2), raised * scale

    start = jnp.zeros_like(variable), jnp.ones_like(variable), jnp.sum(masses * variable)
    # Written out, each step takes an accelerator one or two launches.
    return lax.scan(raise_degree, start, length=degree, unroll=not _devices.on_cpu())[1]


def _totals(*arrays: Array) -> list[Array]:
    """The sum of each vector, all in one pass."""
    parts = partial_sums([*map(in_stacks, arrays)]) if _devices.on_cpu() else list(arrays)
    zeros = [jnp.zeros((), part.dtype) for part in parts]
    return list(
        cpu_barrier(lax.reduce(parts, zeros, lambda a, b: [*map(jnp.add, a, b, strict=True)], range(parts[0].ndim)))
    )


def series_in(terms: Array, coefficients: Array) -> Array:
    """At the two nodes of each piece."""
    terms, coefficients = cpu_barrier((terms, coefficients))
    return cpu_barrier(functools.reduce(jnp.add, map(jnp.multiply, terms, coefficients, strict=True))).reshape(2, -1)


def standardised(variable: Array, masses: Array, least_spread: float) -> tuple[Array, Array]:
    """In standard deviations from the mean; and the standard deviation."""
    centred = variable - jnp.sum(masses * variable)
    spread = jnp.maximum(jnp.sqrt(jnp.sum(masses * centred**2)), least_spread)
    return jnp.clip(centred / spread, -_LARGEST, _LARGEST), spread


def chance_of_reaching(gains: Array) -> Array:
    """The posterior probability that a series includes each term, when it may stop after any."""
    stops = jax.nn.softmax(jnp.pad(running_total(gains), (1, 0)))
    return running_total(stops, reverse=True)[1:]
