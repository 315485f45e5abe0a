"""Explicit inequalities. Each function gives a right-hand side; those of plain numbers broadcast and trace."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._input import ArrayLike, nan_unless
from jsiirv.learners.birge import bucket_ends
from jsiirv.sums.law import Sum
from jsiirv.theory.bezout import bezout_vector
from jsiirv.theory.terms import terms_of

# The allowed range of each argument, by its name. Any other must not be negative.
_RANGES = {"k": (1, np.inf), "stride": (1, np.inf), "nonzero": (0, 1), "shift_distances": (0, 1)}


def _sizes(**given: ArrayLike) -> list[Array]:
    """The arguments as float arrays, checked against `_RANGES` and for shapes that broadcast."""
    arrays = {name: _input.as_floats(name, value) for name, value in given.items()}
    _input.broadcast_batches(**{name: array.shape for name, array in arrays.items()})
    checked = []
    for name, array in arrays.items():
        low, high = _RANGES.get(name, (0, np.inf))
        good = _input.check_range(name, array, low, high, f"it must lie in {low}..{high}")
        held = (array <= float(np.finfo(_precision.float_type()).max)) | (array == np.inf)
        good = good & _input.check(held, name, array, f"it must fit the float type{_precision.x64_remedy()}")
        checked.append(_input.on_device(nan_unless(good, array)))
    return checked


def shift_bound(law: Sum) -> Array:
    """Theorem 3.3: a bound on `js.shift_distance(law)` from the shift distances of its terms.

    Args:
        law: one concrete sum, from `js.siirv` or `js.poisson_binomial`.

    Returns:
        The bound, a scalar.

    Raises:
        TypeError: if `law` is not a sum.
        ValueError: if it is traced or batched.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> coins = js.poisson_binomial([0.5], counts=[1000])
        >>> print(f"{js.shift_distance(coins) / js.theory.shift_bound(coins):.3f}")
        0.707
    """
    probs, values, counts, _ = terms_of(law)
    # A value that repeats in a row has all its mass in its first column. Copy that mass to the repeats, so that it
    # stands next to the following value's.
    is_first = np.diff(values, prepend=values[:, :1] - 1) > 0
    own = np.take_along_axis(probs, np.maximum.accumulate(is_first * np.arange(values.shape[1]), axis=1), 1)
    overlaps = np.sum(np.minimum(own[:, :-1], own[:, 1:]) * (np.diff(values) == 1), axis=1)
    return bernoulli_shift_bound(counts @ overlaps)


def bernoulli_shift_bound(variance: ArrayLike) -> Array:
    """Corollary 3.4: a bound on the shift distance of any sum of 0/1 terms with this variance.

    The shift distance of S is the total variation distance between S and S + 1.

    Args:
        variance: that of the sum, `[...]`.

    Returns:
        The bound, `[...]`.

    Raises:
        ValueError: if the variance is negative or NaN.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.theory.bernoulli_shift_bound(25):.3f}")
        0.159
    """
    return jnp.sqrt(2 / jnp.pi / (0.25 + _sizes(variance=variance)[0]))


def weighted_shift_bound(weights: ArrayLike, shift_distances: ArrayLike, *, sharp: bool = False) -> Array:
    """Theorem 3.5: a bound on the shift distance of `sum(weights[i] * S[i])`, from those of the independent S[i].

    The shift distance of S is the total variation distance between S and S + 1.

    Args:
        weights: concrete integers, `[n]`, with no common factor.
        shift_distances: those of the S[i], in 0..1, `[..., n]`.
        sharp: whether to give the smaller bound from `bezout_vector`; by default not.

    Returns:
        The bound, `[...]`.

    Raises:
        ValueError: if the weights have a common factor or `bezout_vector` refuses them, or the other argument is out of
            range or does not broadcast.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.theory.weighted_shift_bound([2, 3], [0.01, 0.02]):.2f}")
        0.10
    """
    vector, listed = bezout_vector(weights), _input.as_concrete_integers("weights", weights)
    if vector @ listed != 1:
        raise ValueError(f"weights have the common factor {vector @ listed}, so the shift distance is 1; divide by it")
    sizes, distances = _sizes(weights=abs(vector if sharp else listed), shift_distances=shift_distances)
    return jnp.sum(sizes * distances, axis=-1) if sharp else sizes.sum() * jnp.atleast_1d(distances).max(axis=-1)


def weighted_bernoulli_shift_bound(weights: ArrayLike, variances: ArrayLike) -> Array:
    """Corollary 3.6, with its constant: Theorem 3.5 where S[i] is a sum of 0/1 terms of variance `variances[i]`.

    Args:
        weights: concrete integers, `[n]`, with no common factor.
        variances: those of the S[i], `[..., n]`.

    Returns:
        The bound on the shift distance of `sum(weights[i] * S[i])`, `[...]`.

    Raises:
        ValueError: if the weights have a common factor or `bezout_vector` refuses them, or the other argument is out of
            range or does not broadcast.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.theory.weighted_bernoulli_shift_bound([2, 3], [100, 400]):.2f}")
        0.40
    """
    return weighted_shift_bound(weights, bernoulli_shift_bound(variances))


def heavy_shift_bound(k: ArrayLike, threshold: ArrayLike) -> Array:
    """Theorem 3.7, with its constants: a bound on the shift distance of a zero-moded sum.

    A sum is zero-moded if each term has mode 0. The weight of a value is the expected number of terms that take it. The
    nonzero values of positive weight must be below k in size, have no common factor, and weigh at least `threshold`.

    Args:
        k: the terms' values are below this in size, `[...]`; at least 1.
        threshold: the least weight of a nonzero value that occurs, `[...]`.

    Returns:
        The bound, with the arguments' broadcast shape.

    Raises:
        ValueError: if an argument is out of its range, or the shapes do not broadcast.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.theory.heavy_shift_bound(3, 10_000):.3f}")
        0.166
    """
    size, weight = _sizes(k=k, threshold=threshold)
    typical = size * (size - 1) * jnp.sqrt(8 * size / (jnp.pi * jnp.where(size == 1, 1, weight)))
    return typical + 2 * size * jnp.exp(-weight / (16 * size))


def variance_bounds(k: ArrayLike, nonzero: ArrayLike, *, sharp: bool = False) -> tuple[Array, Array]:
    """Proposition 4.7: the range of the variance of a term with mode 0 and values below k in size.

    Args:
        k: the terms' values are below this in size, `[...]`; at least 1.
        nonzero: the term's probability of not being 0, `[...]`.
        sharp: whether to give the best constants in place of the printed ones; by default not.

    Returns:
        The lower and the upper bound, each with the broadcast shape.

    Raises:
        ValueError: if an argument is out of its range, or the shapes do not broadcast.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> print(*js.theory.variance_bounds(3, 0.5))
        0.0625 4.5
    """
    size, chance = jnp.broadcast_arrays(*_sizes(k=k, nonzero=nonzero))
    return (chance / 2, (size - 1) ** 2 * chance) if sharp else (chance / 8, size**2 * chance)


def third_moment_bound(k: ArrayLike, variance: ArrayLike) -> Array:
    """For Theorem 3.2: a bound on E|X - EX|**3 for values below k in size. The printed `k * variance` is too small.

    Args:
        k: the terms' values are below this in size, `[...]`; at least 1.
        variance: that of the term X, `[...]`.

    Returns:
        The bound, with the arguments' broadcast shape.

    Raises:
        ValueError: if an argument is out of its range, or the shapes do not broadcast.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> print(js.theory.third_moment_bound(3, 0.5))
        2.0
    """
    size, spread = _sizes(k=k, variance=variance)
    return 2 * (size - 1) * spread


def moment_gap_bounds(k: ArrayLike, threshold: ArrayLike, delta: float) -> tuple[Array, Array]:
    """Claim 4.4: how far the heavy sum's mean and variance, given a typical set of light terms, are from the sum's.

    Args:
        k: the terms' values are below this in size, `[...]`; at least 1.
        threshold: the weight above which a value is heavy, `[...]`; see `light_and_heavy`.
        delta: the chance that is allowed for an untypical set; concrete, and strictly between 0 and 0.1.

    Returns:
        The bounds for the mean and for the variance, each with the broadcast shape.

    Raises:
        ValueError: if an argument is out of its range, or the shapes do not broadcast.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> mean, variance = js.theory.moment_gap_bounds(2, 10, 0.05)
        >>> print(f"{mean:.0f} {variance:.0f}")
        639 6710
    """
    (size, weight), log = _sizes(k=k, threshold=threshold), -math.log(_input.as_fraction("delta", delta, below=0.1))
    return 4 * size**2 * (log + 1) * weight, 14 * size**4 * log * weight


def normal_tv_bound(mean_gap: ArrayLike, std: ArrayLike, other_std: ArrayLike) -> Array:
    """Proposition B.4: a bound on the distance between two normal laws, discretised or not.

    Args:
        mean_gap: the difference of their means, of either sign, `[...]`.
        std: the standard deviation of one, `[...]`.
        other_std: that of the other, `[...]`.

    Returns:
        The bound, with the arguments' broadcast shape. It is infinite if a standard deviation is 0.

    Raises:
        ValueError: if an argument is out of its range, or the shapes do not broadcast.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.theory.normal_tv_bound(1, 10, 10):.2f}")
        0.05
    """
    gap, *spreads = _sizes(mean_gap=abs(_input.as_floats("mean_gap", mean_gap)), std=std, other_std=other_std)
    narrow, wide = jnp.minimum(*spreads), jnp.maximum(*spreads)
    apart = (gap / narrow + (wide - narrow) / narrow * (wide / narrow + 1)) / 2
    return jnp.where(narrow == 0, jnp.inf, apart)


def rounding_bound(std: ArrayLike) -> Array:
    """Proposition B.5: a bound on the distance between round(G + t) and round(G) + round(t), for normal G.

    Args:
        std: the standard deviation of G, `[...]`.

    Returns:
        The bound, `[...]`, which holds for every t.

    Raises:
        ValueError: if `std` is negative or NaN.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.theory.rounding_bound(10):.2f}")
        0.05
    """
    return normal_shift_bound(std)


def normal_shift_bound(std: ArrayLike, steps: ArrayLike = 1, stride: ArrayLike = 1) -> Array:
    """Proposition B.6: a bound on the distance between Z and Z + `steps`, for normal Z, discretised or not.

    With `stride`, `std` is that of `stride * Z`, as in Claim 4.6, which as printed lacks that factor.

    Args:
        std: the standard deviation of `stride * Z`, `[...]`.
        steps: the size of the shift, `[...]`; by default 1.
        stride: at least 1, which is the default, `[...]`.

    Returns:
        The bound, with the arguments' broadcast shape.

    Raises:
        ValueError: if an argument is out of its range, or the shapes do not broadcast.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.theory.normal_shift_bound(10, steps=3):.2f}")
        0.15
    """
    spread, length, factor = _sizes(std=std, steps=steps, stride=stride)
    return factor * length / jnp.where(length == 0, 1, 2 * spread)


def flattening_bound(eps: float, points: int | None = None) -> float:
    """The most that flattening on Birgé's buckets moves a monotone law: `eps / 2`, or exactly, on that many points.

    The buckets are those of `js.learners.Birge`. To flatten a law is to spread each bucket's mass evenly over it.

    Args:
        eps: the rate at which the buckets grow; concrete, and strictly between 0 and 1.
        points: the concrete number of values in the law's range. By default the bound holds for any number.

    Returns:
        A total variation distance, as a Python float.

    Raises:
        ValueError: if `eps` or `points` is out of range.

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.theory.flattening_bound(0.1, 10**6):.4f}")
        0.0417
    """
    eps = _input.as_fraction("eps", eps)
    if points is None:
        return eps / 2
    # Every falling law mixes laws that are flat on a prefix, so one of those is the worst.
    ends = bucket_ends(eps, _input.as_size("points", points)).astype(float)
    before, width = ends[:-1], np.diff(ends)
    inside = np.clip(np.floor(np.sqrt(before * (before + width)) - before) + np.arange(2)[:, None], 1, width)
    return float(np.max(inside * (width - inside) / (width * (before + inside))))
