"""The sum of many copies of one term, in one step however many they are."""

import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._chunks import fold
from jsiirv._sizes import next_power_of_two
from jsiirv._xla.fourier import irfft
from jsiirv.numerics.floats import as_float
from jsiirv.sums.convolution import NOISE_FLOOR, cut_below

# A row here has over 16 copies. So where its transform has a squared modulus below this, the power and its low
# derivatives vanish. They are set to 0, because the log could be NaN.
_VANISHING = 1e-4


def repeated_terms(probs: Array, values: Array, counts: Array, width: int) -> Array:
    """The law of `counts[rows]` copies of the terms `probs[k, rows]`, modulo a length of at least `width`.

    The characteristic function is raised to the count through its logarithm. Only where its modulus is
    near 1 does it survive, and there its distance from 1 is needed to full relative accuracy. Measuring
    values from the mode and reducing angles as integers gives that, near every lattice frequency.
    """
    size = next_power_of_two(max(width, 2))
    word = _precision.word_type()
    frequency = jnp.arange(size // 2 + 1, dtype=word)
    # The length is a power of two, so a product that overflows is still right modulo it.
    wrap = word.type(size - 1)
    angles = as_float((jnp.arange(size) + size // 2) % size - size // 2) * (-2 * jnp.pi / size)
    cosines_less_one, sines = lax.optimization_barrier((-2 * jnp.sin(angles / 2) ** 2, jnp.sin(angles)))
    mode = jnp.take_along_axis(values, jnp.argmax(probs, axis=0)[None], axis=0)[0]

    def of_value(place: Array) -> Array:
        turn = ((values[place] - mode).astype(word)[:, None] * frequency) & wrap
        return probs[place][:, None] * jnp.stack([cosines_less_one[turn], sines[turn]])

    real, imaginary = fold(of_value, len(probs), jnp.zeros((2, len(counts), len(frequency)), probs.dtype))
    square_less_one = real * (2 + real) + imaginary**2
    vanishes = square_less_one < _VANISHING - 1
    copies = as_float(counts)[:, None]
    log_modulus = copies / 2 * jnp.log1p(jnp.where(vanishes, 0, square_less_one))
    modulus = jnp.where(vanishes & (copies > 0), 0, jnp.exp(log_modulus))
    phase = copies * jnp.arctan2(imaginary, jnp.where(vanishes, 1, 1 + real))
    centred = irfft(lax.complex(modulus * jnp.cos(phase), modulus * jnp.sin(phase)))
    # Each coefficient is off by a rounding of its phase, and no cell by more than their mean.
    noise = 2 * _precision.epsilon() * jnp.mean(modulus * (NOISE_FLOOR + abs(phase)), axis=-1, keepdims=True)
    cell = (jnp.arange(size, dtype=word) - (counts * mode).astype(word)[:, None]) & wrap
    return jnp.take_along_axis(cut_below(centred, noise), cell, axis=-1)
