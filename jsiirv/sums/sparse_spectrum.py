"""The table of a sum of many wide terms, from the few frequencies at which its transform is not negligible.

One transform of the distances within terms bounds the characteristic function at every frequency. It is worked out only
where that bound is large: near 0, and near the fractions of a turn of any lattice that the sum nearly lies on. So the
work follows the number of terms plus the width of the table, and not the terms times their range.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _precision
from jsiirv._sizes import next_power_of_two
from jsiirv._xla.fourier import irfft, rfft
from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.indexing import add_up, rank
from jsiirv._xla.reducing import MOST_UNROLLED_VALUES, over_values
from jsiirv._xla.running import running_total
from jsiirv.numerics.dynamic_sum import dynamic_sum
from jsiirv.numerics.floats import as_float
from jsiirv.numerics.inversion import Complex, times_less_one, wave_less_one
from jsiirv.sums.convolution import NOISE_FLOOR, cut_below, transform_size, window_of_cycle
from jsiirv.sums.plan import Plan
from jsiirv.sums.terms import Terms

# Frequencies that are taken together.
_BLOCK = 32
# A frequency takes as long, for each term, as this many of the cells in the lowest level of the product tree.
_CELLS_PER_FREQUENCY = 0.25
# The route is compiled if the tree takes as long as the first number of frequencies. The second bounds their lists.
_LEAST_AFFORDED, _MOST_FREQUENCIES = 400, 1024
# A sum is worth trying if it has this many times `fewest_strays` terms, since most terms stay at their modes.
_TERMS_PER_STRAY = 4
# Factors are multiplied in runs of up to this many, and then the runs are, which gathers fewer roundings than one run.
_RUN = 64
# The bound is found at this many points or more in each period of its quickest wave.
_POINTS_PER_WAVE = 16


def _negligible_nats() -> float:
    """A frequency is left out if the log of its bound is below minus this."""
    return 20.0 if _precision.is_single() else 34.0


def fewest_strays() -> float:
    """How many terms must be expected off their modes. Each lowers the log of the bound at most frequencies by 1."""
    return _negligible_nats()


def _afforded(plan: Plan) -> float:
    """How many frequencies take as long as the product tree."""
    return (plan.cells - plan.heavy_span) / plan.copies / _CELLS_PER_FREQUENCY


def may_be_sparse(plan: Plan, k: int) -> bool:
    is_long = plan.copies >= _TERMS_PER_STRAY * fewest_strays()
    return is_long and _afforded(plan) >= _LEAST_AFFORDED and not plan.repeats and k <= MOST_UNROLLED_VALUES


def by_sparse_spectrum(terms: Terms, width: int) -> tuple[Array, Array, Array, Array]:
    """As `by_power_sums`, for the light terms; and then a bound on the error in a cell."""
    layout, size = terms.layout, transform_size(width)
    values, probs = terms.values(), terms.probs()
    if layout.heavy_rows is not None:
        values = values.at[:, layout.heavy_rows].set(0)
    bounds = _bounds(lax.stop_gradient(probs), values, as_float(layout.terms), layout.plan.widest_light, size)
    most = min(_MOST_FREQUENCIES, _BLOCK * math.ceil(_afforded(layout.plan) / _BLOCK))
    found = running_total((bounds > math.exp(-_negligible_nats())).astype(jnp.int32))
    frequencies, is_sparse = rank(found, jnp.arange(most), inclusive=True), found[-1] <= most

    # Each factor is measured from its term's mode, which then needs no wave.
    mode, others = jnp.argmax(probs, axis=0)[None], jnp.arange(len(probs) - 1)[:, None]
    modes, others = jnp.take_along_axis(values, mode, 0), others + (others >= mode)
    steps, probs = jnp.take_along_axis(values, others, 0) - modes, jnp.take_along_axis(probs, others, 0)
    real, imaginary, roundings = dynamic_sum(
        lambda block, given: _of_block(size, block, *given),
        is_sparse * -(-found[-1] // _BLOCK),
        (probs, steps, frequencies.reshape(-1, _BLOCK)),
    )
    spectrum = jnp.zeros(len(bounds), jnp.result_type(real, 1j))
    cyclic = irfft(spectrum.at[frequencies].set(lax.complex(real, -imaginary), mode="drop"))

    errors = bounds.at[frequencies].set(_precision.epsilon() * lax.stop_gradient(roundings), mode="drop")
    fixed = lax.stop_gradient(cyclic)
    floor = NOISE_FLOOR * _precision.epsilon() * fixed.max() + 2 * errors.sum() / size
    # By Parseval's identity, the first part bounds the errors of all cells together. The second is what is cut.
    error = jnp.sqrt(2 * jnp.sum(errors**2)) + abs(jnp.sum(fixed * (fixed <= floor)))
    shift = jnp.round(jnp.nan_to_num(lax.stop_gradient(jnp.sum(probs * steps)))).astype(modes.dtype)
    span = jnp.minimum(layout.span, layout.plan.light.span)
    masses, start = window_of_cycle(cut_below(cyclic, floor), modes.sum(), shift, width, span)
    return masses, start, is_sparse & (error < _precision.table_error() / 5), 2 * floor


def _bounds(probs: Array, values: Array, terms: Array, widest: int, size: int) -> Array:
    """As `Terms.log_bound_on_transform`, but not as logs, and at every frequency of a real transform of this size.

    It changes slowly, so it is found at every few frequencies. Its curvature bounds it between those.
    """
    first, second = np.triu_indices(len(probs), 1)
    distances, pairs = abs(values[first] - values[second]), probs[first] * probs[second]
    apart = math.gcd(size // 2, _BLOCK, next_power_of_two(size // (_POINTS_PER_WAVE * widest) + 1) // 2 or 1)
    points = size // apart
    spectrum = rfft(add_up(distances.ravel() % points, pairs.ravel(), min(widest + 1, points)), points).real
    if apart > 1:
        sag = jnp.sum(pairs * as_float(distances) ** 2) * (2 * math.pi / points) ** 2 / 8
        lost = spectrum[0] - jnp.maximum(spectrum, jnp.append(spectrum[1:], spectrum[-1])) - sag
    else:
        lost = spectrum[0] - spectrum
    bounds = cpu_barrier(jnp.exp(terms / 2 * jnp.log1p(-jnp.clip(2 * lost / terms, 0, 1))))
    return jnp.repeat(bounds, apart)[: size // 2 + 1]


def _of_block(size: int, block: Array, probs: Array, steps: Array, frequencies: Array) -> Array:
    """`[3, frequencies]`: the characteristic function's real part, its imaginary part, and their error in roundings.

    They are 0 at the frequencies of other blocks, so that the blocks' results can be added.
    """
    probs, steps = (part.reshape(len(part), -1, math.gcd(part.shape[1], _RUN), 1) for part in (probs, steps))
    own = cpu_barrier(frequencies[block])
    # The whole turns are estimated in floats. Integers that overflow wrap round, so what is left is exact.
    turns = jnp.round(as_float(steps) * (as_float(own) / size)).astype(jnp.int32)
    left = steps.astype(jnp.int32) * own.astype(jnp.int32) - turns * size
    waves = wave_less_one(cpu_barrier(as_float(left) * (2 * math.pi / size)))
    real, imaginary = (over_values(jnp.add, probs * part) for part in waves)

    def multiplied(a: tuple[Complex, Array], b: tuple[Complex, Array]) -> tuple[Complex, Array]:
        return times_less_one(a[0], b[0]), a[1] + b[1]

    found, zero = (Complex(real, imaginary), abs(imaginary)), jnp.zeros((), real.dtype)
    for axis in (1, 0):
        found = lax.reduce(found, (Complex(zero, zero), zero), multiplied, (axis,))
    (real, imaginary), phases = found
    # Equal terms round alike, so the error of a phase follows the sum of their sizes.
    roundings = lax.stop_gradient(2 + Complex(1 + real, imaginary).size() * (2 + phases / 2))
    is_own = jnp.arange(len(frequencies))[:, None] == block
    return jnp.where(is_own, jnp.stack([1 + real, imaginary, roundings])[:, None], 0).reshape(3, -1)
