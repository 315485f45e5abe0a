"""With many claims of a smooth law, only the lowest frequencies of their total matter."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _precision
from jsiirv._sizes import bucket, next_power_of_two
from jsiirv._xla.fusion import cpu_barrier
from jsiirv.compounds.counts import KatzCounts, ListedCounts
from jsiirv.numerics.floats import as_float
from jsiirv.numerics.inversion import Complex, wave

# The bound is tried where the claims' transforms have fallen to these shares, in rising order.
_TRIED_MODULI = np.array([0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99])
# A transform of the whole table costs about this many products for each cell.
_PRODUCTS_PER_CELL = 64
# So few frequencies take no time, and one program serves them all.
_FEWEST = 128


def highest_frequency(counts: KatzCounts | ListedCounts, claims: Array) -> Array:
    """In turns. Past it, the total's characteristic function could not change a table by a rounding.

    By summation by parts, a claim's is at most its masses' total variation over 2 sin(w / 2). And the count's
    generating function is largest on the real axis.
    """
    counts, claims = lax.stop_gradient((counts, claims))
    variations = abs(jnp.diff(claims, prepend=0, append=0)).sum(axis=1)
    rates = jnp.log(as_float(_TRIED_MODULI)[:, None] * (variations / variations.max()))
    logs = jax.vmap(lambda rate: counts.tilted(rate)[0].sum())(rates)
    modulus = jnp.max(
        as_float(_TRIED_MODULI), where=logs < math.log(_precision.epsilon() / _precision.max_cells()), initial=0
    )
    return jnp.arcsin(jnp.minimum(variations.max() / (2 * modulus), 1)) / math.pi


def frequencies_to_keep(highest: float, size: int, claims: int) -> int | None:
    """For a table of this size, from claims on this many values; or None if transforming the whole table is quicker."""
    if not highest < 1 / 8:
        return None
    kept = max(bucket(math.ceil(highest * size) + 2, coarse_below=1024), _FEWEST)
    # The last limit keeps every product of a frequency and a value within 32 bits.
    return kept if 4 * kept <= size and kept * claims <= min(_PRODUCTS_PER_CELL * size, 2**29) else None


def transformed(rows: Array, least: int, size: int, frequencies: int) -> Complex:
    """For each of the first frequencies f, the sum over j of `rows[..., j] * exp(2 pi i f (least + j) / size)`.

    The values are split into blocks, so that each wave is the product of two from short tables.
    """
    block = next_power_of_two(math.isqrt(rows.shape[-1]))
    blocks = jnp.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, -rows.shape[-1] % block)])
    blocks = blocks.reshape(*rows.shape[:-1], -1, block)

    def waves(values: np.ndarray) -> Complex:
        places = jnp.outer(values.astype(np.int32), jnp.arange(frequencies, dtype=jnp.int32))
        places = cpu_barrier(as_float((places + size // 2) % size - size // 2))
        return cpu_barrier(wave(places * (2 * math.pi / size)))

    within = Complex(*(jnp.matmul(blocks, part, precision="highest") for part in waves(np.arange(block))))
    return Complex(*(part.sum(axis=-2) for part in within.times(waves(least + block * np.arange(blocks.shape[-2])))))
