"""Sums of masses from either end."""

import jax.numpy as jnp
from jax import Array, lax

from jsiirv._xla.running import rising_total, running_total
from jsiirv.numerics.floats import first_and_last


def tail_sums(masses: Array, *, upper: bool) -> Array:
    """The mass below (or from) each of the len(masses) + 1 boundaries between cells."""
    return jnp.pad(rising_total(masses, upper), (0, 1) if upper else (1, 0))


def bulk_cells(masses: Array, negligible: float) -> tuple[Array, Array]:
    """The first and last cell of a run that leaves out at most `negligible` of the mass."""
    masses = lax.stop_gradient(masses)
    below, above = running_total(masses), running_total(masses, reverse=True)
    return first_and_last((below > negligible / 2) & (above > negligible / 2))
