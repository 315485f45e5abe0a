"""One law of each kind, each with a parameter, and its masses worked out independently."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from oracles import bernoulli_rows, convolved, masses_at
from scipy import stats

import jsiirv as js
from jsiirv.laws.families.curve import Curve

GRID = np.arange(-80, 121)


class Case(NamedTuple):
    build: Callable  # From a number in 0..1, which may be traced.
    masses: Callable  # From the same number, on GRID.
    invalid: float = -0.5


@js.extend.pytree
class Geometric(js.Law):
    """As a user would add it, with every default."""

    p: jax.Array

    def member_log_mass(self, x):
        return jnp.log(self.p) + x * jnp.log1p(-self.p)

    def member_support(self):
        return 0, jnp.inf


def on_grid(offset, masses):
    return masses_at(GRID, offset, np.asarray(masses, float))


def rows(t):
    return [[t, 0, 1 - t], [0.5, 0.25, 0.25], [0.1, 0.9 * t, 0.9 * (1 - t)]]


VALUES, COUNTS = np.array([[0, 1, 4], [-6, 0, 12], [3, -3, 21]]), [9, 2, 1]


def chances(t):
    return [t, 0, 1, *[t / 2, 0.7] * 14]


def flat_masses(t):
    return on_grid(-7, np.repeat([t / 3, 0, (1 - t) / 20], [3, 4, 20]))


def normal_masses(mean, variance, x=GRID):
    z = abs(x - mean)
    return stats.norm.sf(z - 0.5, scale=variance**0.5) - stats.norm.sf(z + 0.5, scale=variance**0.5)


def image_masses(values, masses):
    return np.bincount(np.ravel(values) - GRID[0], np.ravel(masses), len(GRID))


def build_flat(t):
    return js.flat([-7, -4, 0, 0, 20], [t, 0, 0, 1 - t])


def build_curve(t):
    masses = js.table([t / 2, 0, t / 4, 0, 0, 0, 0, 0, t / 4, 0, 0.5 - t / 2, 0, 0, 0.5 - t / 2, 0, 0]).probs
    tilts = jnp.array([[t, 0, -1, 0], [0, 0, 0, 0], [1, 0, -t, 0], [0, 0.5, 0, 0]])
    return Curve(jnp.array([-20, -5, -5, 16, 19]), masses.reshape(4, 4), tilts, jnp.array(3))


def curve_masses(t):
    masses = np.zeros(len(GRID))
    lines = [
        (-20, 5, t / 2, t),
        (-18, 5, t / 4, -1),
        (-5, 7, t / 4, 1),
        (-3, 7, 0.5 - t / 2, -t),
        (17, 1, 0.5 - t / 2, 0),
    ]
    for first, length, mass, tilt in lines:
        turn = np.arange(length)
        masses[first - GRID[0] + 3 * turn] = mass / length * (1 + tilt * (2 * turn + 1 - length) / length)
    return masses


def compound_masses(t):
    masses, power = np.zeros(len(GRID)), np.ones(1)
    for claims, chance in enumerate(stats.poisson.pmf(np.arange(140), 5 * t)):
        masses, power = masses + chance * on_grid(-claims, power), np.convolve(power, [t / 2, t / 2, 0, 0, 1 - t])
    return masses


CASES = {
    "compound": Case(
        lambda t: js.compound(js.poisson(5 * t), js.table([t / 2, t / 2, 0, 0, 1 - t], -1), size=128), compound_masses
    ),
    "siirv": Case(
        lambda t: js.siirv(rows(t), values=VALUES, counts=COUNTS),
        lambda t: on_grid(*convolved(rows(t), VALUES, COUNTS)),
    ),
    "poisson_binomial": Case(
        lambda t: js.poisson_binomial(chances(t)), lambda t: on_grid(*convolved(bernoulli_rows(chances(t))))
    ),
    "table": Case(
        lambda t: js.table([0, t / 2, 0, t / 2, 1 - t, 0], offset=-2),
        lambda t: on_grid(-2, [0, t / 2, 0, t / 2, 1 - t, 0]),
    ),
    "atoms": Case(
        lambda t: js.atoms([50, 4, 0, -9, 50], [(1 - t) / 2, 1 - t, 0, 2 * t, (1 - t) / 2]),
        lambda t: t * (GRID == -9) + (0.5 - t / 2) * np.isin(GRID, [4, 50]),
    ),
    "flat": Case(build_flat, flat_masses),
    "lattice": Case(
        lambda t: js.lattice(build_flat(t), [t, 0, 1 - t, 0], stride=3),
        lambda t: masses_at(GRID // 3, GRID[0], flat_masses(t)) * np.array([t, 0, 1 - t])[GRID % 3],
    ),
    "curve": Case(build_curve, curve_masses),
    "normal": Case(
        lambda t: js.discretized_normal(10 * t - 1.25, 20 * t),
        lambda t: normal_masses(10 * t - 1.25, 20 * t),
    ),
    "translated_poisson": Case(
        lambda t: js.translated_poisson(t - 3.125, 20 * t + 0.5),
        lambda t: stats.poisson.pmf(GRID, t - 3.125 - (least := np.floor(-19 * t - 3.625)), loc=least),
    ),
    "binomial": Case(lambda t: js.binomial(40, t), lambda t: stats.binom.pmf(GRID, 40, t)),
    "negative_binomial": Case(
        lambda t: js.negative_binomial(8 * t, 0.5 + t / 3), lambda t: stats.nbinom.pmf(GRID, 8 * t, 0.5 + t / 3)
    ),
    "mixture": Case(
        lambda t: js.mixture([t, 1 - t], [build_flat(t), js.poisson_binomial([t, 0.5], weights=[30, 2])]),
        lambda t: t * flat_masses(t) + (1 - t) * on_grid(*convolved(bernoulli_rows([t, 0.5]), [[0, 30], [0, 2]])),
    ),
    # Concrete, it is listed as a sum with its tails cut. Traced, it answers from its two operands.
    "pair": Case(
        lambda t: js.discretized_normal(10 * t - 1.25, 20 * t) + build_flat(t),
        lambda t: normal_masses(10 * t - 1.25, 20 * t, GRID[:, None] - GRID) @ flat_masses(t),
    ),
    "clipped": Case(lambda t: build_flat(t).clip(-6, 11), lambda t: image_masses(GRID.clip(-6, 11), flat_masses(t))),
    "quotient": Case(lambda t: build_flat(t) // 3, lambda t: image_masses(GRID // 3, flat_masses(t))),
    "maximum": Case(
        lambda t: js.maximum(js.table([t, 0, 1 - t], offset=-1), js.table([t / 2, t / 2, 1 - t], offset=-2)),
        lambda t: image_masses(
            np.maximum.outer([-1, 0, 1], [-2, -1, 0]), np.outer([t, 0, 1 - t], [t / 2, t / 2, 1 - t])
        ),
    ),
    "outside": Case(Geometric, lambda t: stats.geom.pmf(GRID + 1, t), invalid=np.nan),
    "affine": Case(
        lambda t: 5 - 2 * build_flat(t), lambda t: masses_at((5 - GRID) // 2, GRID[0], flat_masses(t)) * (GRID % 2)
    ),
}
