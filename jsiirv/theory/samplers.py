"""The two roundabout ways to draw a sum that the proofs use. Both have exactly the law of the sum."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._trees import Shape
from jsiirv.laws.families.table import table
from jsiirv.sums.law import Sum
from jsiirv.theory.terms import Terms, light_and_heavy, terms_of


def _each_copy(law: Sum, shape: Shape) -> Terms:
    """The zero-moded terms, with a row for every copy of a repeated one."""
    terms = terms_of(law).zero_moded()
    if (size := int(terms.counts.sum()) * max(math.prod(shape), terms.probs.shape[1])) > _precision.max_cells():
        raise ValueError(f"that is {size:,} numbers, over {_precision.max_cells():,}; use fewer draws or terms")
    rows = np.repeat(np.arange(len(terms.counts)), terms.counts)
    return Terms(terms.probs[rows], terms.values[rows], np.ones_like(rows), terms.shift)


def _whether(key: Array, terms: Terms, among: np.ndarray, shape: Shape) -> Array:
    """For each term, whether its value is `among` these."""
    probs = np.column_stack([np.sum(terms.probs * side, axis=1) for side in (~among, among)])
    return table(probs).sample(key, shape) == 1


def _given(key: Array, terms: Terms, among: np.ndarray, shape: Shape) -> Array:
    """Each term's value given that it is `among` these, or 0 if it cannot be."""
    possible = (terms.probs * among).any(axis=1, keepdims=True)
    probs = np.where(possible, terms.probs * among, 1)
    column = table(probs / probs.sum(axis=1, keepdims=True)).sample(key, shape)
    return _input.on_device(terms.values * possible)[jnp.arange(len(probs)), column]


class LightHeavyDraws(NamedTuple):
    """The draws of `light_heavy_experiment`, with their light and heavy parts.

    Attributes:
        total: the draws of the sum, `[...]`, which are `light_sum + heavy_sum` plus the terms' modes.
        light_sum: the sum of the light terms, each less its mode, `[...]`.
        heavy_sum: the same for the other terms, `[...]`.
        is_light: whether each of the n terms is in the random set L of light terms, `[..., n]`.

    Example:
        >>> import jax, jsiirv as js
        >>> key, law = jax.random.key(0), js.theory.figure_1()
        >>> draws = js.theory.light_heavy_experiment(key, law, threshold=5, shape=3)
        >>> draws.total.shape, draws.is_light.shape
        ((3,), (3, 50))
    """

    total: Array
    light_sum: Array
    heavy_sum: Array
    is_light: Array


def light_heavy_experiment(key: Array, law: Sum, threshold: float, shape: int | Shape = ()) -> LightHeavyDraws:
    """Definition 4.2: pick which terms of the zero-moded sum are light, then draw each term given that.

    The heavy sum is a multiple of the heavy values' greatest common divisor. `light_and_heavy` lists those values.

    Args:
        key: a random key.
        law: one concrete sum, from `js.siirv` or `js.poisson_binomial`.
        threshold: the weight above which a value is heavy; concrete and positive.
        shape: the concrete shape of the draws; by default one draw.

    Returns:
        `LightHeavyDraws`, whose `total` has exactly the law of the sum.

    Raises:
        TypeError: if `law` is not a sum.
        ValueError: if it is traced or batched, or the draws of all the terms would be too large an array.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jax, jsiirv as js
        >>> key, law = jax.random.key(0), js.theory.figure_1()
        >>> draws = js.theory.light_heavy_experiment(key, law, threshold=5, shape=3)
        >>> print(draws.heavy_sum % 2)
        [0 0 0]
    """
    shape = _input.as_shape(shape)
    terms, keys = _each_copy(law, shape), jax.random.split(_input.as_key(key), 3)
    light = np.isin(terms.values, light_and_heavy(law, threshold).light)
    is_light = _whether(keys[0], terms, light, shape)
    light_sum = jnp.sum(is_light * _given(keys[1], terms, light, shape), axis=-1)
    heavy_sum = jnp.sum(~is_light * _given(keys[2], terms, ~light, shape), axis=-1)
    return LightHeavyDraws(light_sum + heavy_sum + terms.shift, light_sum, heavy_sum, is_light)


class TwoStageDraws(NamedTuple):
    """The draws of `two_stage_sample`, with the outcome of each stage.

    Attributes:
        total: the draws of the sum, `[...]`, which are the sum of `values` where `is_on`, plus the terms' modes.
        values: the nonzero value given to each of the n zero-moded terms, `[..., n]`; 0 for a constant term.
        is_on: whether each term takes that value, `[..., n]`.

    Example:
        >>> import jax, jsiirv as js
        >>> key, law = jax.random.key(0), js.theory.figure_1()
        >>> draws = js.theory.two_stage_sample(key, law, shape=3)
        >>> draws.total.shape, draws.values.shape
        ((3,), (3, 50))
    """

    total: Array
    values: Array
    is_on: Array


def two_stage_sample(key: Array, law: Sum, shape: int | Shape = ()) -> TwoStageDraws:
    """From Theorem 3.7: give each term of the zero-moded sum a nonzero value, then decide whether it takes it.

    Given the values, the sum is a weighted sum of 0/1 terms.

    Args:
        key: a random key.
        law: one concrete sum, from `js.siirv` or `js.poisson_binomial`.
        shape: the concrete shape of the draws; by default one draw.

    Returns:
        `TwoStageDraws`, whose `total` has exactly the law of the sum.

    Raises:
        TypeError: if `law` is not a sum.
        ValueError: if it is traced or batched, or the draws of all the terms would be too large an array.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jax, jsiirv as js
        >>> key, law = jax.random.key(0), js.theory.figure_1()
        >>> draws = js.theory.two_stage_sample(key, law, shape=3)
        >>> print(draws.total == (draws.values * draws.is_on).sum(-1))
        [ True  True  True]
    """
    shape = _input.as_shape(shape)
    terms, keys = _each_copy(law, shape), jax.random.split(_input.as_key(key))
    values, is_on = _given(keys[0], terms, terms.values != 0, shape), _whether(keys[1], terms, terms.values != 0, shape)
    return TwoStageDraws(jnp.sum(is_on * values, axis=-1) + terms.shift, values, is_on)
