"""A sum's terms, as the proofs see them: about their modes, and split into light and heavy values."""

import math
from typing import NamedTuple

import numpy as np

from jsiirv import _input
from jsiirv.numerics.scaled import Scaled
from jsiirv.sums.building import siirv
from jsiirv.sums.law import Sum


class Terms(NamedTuple):
    """The sum is `shift` plus `counts[i]` copies of each row. A row's values rise, and a repeat has probability 0."""

    probs: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    shift: int

    @property
    def k(self) -> int:
        """The fewest consecutive integers that hold any one term."""
        possible = np.ma.array(self.values, mask=self.probs == 0)
        return int(np.asarray(possible.max(axis=1) - possible.min(axis=1))[self.counts > 0].max(initial=0)) + 1

    def zero_moded(self) -> Terms:
        is_mode = self.probs == self.probs.max(axis=1, keepdims=True)
        chosen = np.argmax(is_mode * (1 + (self.values == 0)), axis=1)
        modes = np.take_along_axis(self.values, chosen[:, None], axis=1)
        return self._replace(values=self.values - modes, shift=self.shift + int(self.counts @ modes[:, 0]))

    def weights(self) -> dict[int, float]:
        values, place = np.unique(self.values, return_inverse=True)
        totals = np.bincount(place.ravel(), (self.counts[:, None] * self.probs).ravel(), len(values))
        return {int(value): float(total) for value, total in zip(values, totals, strict=True) if total > 0}


def terms_of(law: object) -> Terms:
    if not isinstance(law, Sum):
        raise TypeError(f"law must be a sum, from js.siirv or js.poisson_binomial, but is a {type(law).__name__}")
    if _input.is_traced(law) or law.batch_shape:
        raise ValueError("law is traced or batched, but the result's size depends on it; give one concrete sum")
    mantissas, scales, values, counts, shift = law.as_given()
    with _input.kept_concrete(law):
        probs = np.asarray(mantissas if scales is None else Scaled(mantissas, scales).value(), float)
    order = np.argsort(values, axis=1)
    probs, values = np.take_along_axis(probs, order, 1), np.take_along_axis(values, order, 1)
    # Gather the mass of a value that repeats in a row into its first column.
    for column in reversed(range(1, values.shape[1])):
        moved = probs[:, column] * (values[:, column] == values[:, column - 1])
        probs[:, column - 1 : column + 1] += np.column_stack([moved, -moved])
    return Terms(probs / probs.sum(axis=1, keepdims=True), values, counts, int(shift))


def zero_moded(law: Sum) -> tuple[Sum, int]:
    """S' and m with S = S' + m, where each term of S' has mode 0 (Corollary 4.5). Constant terms are dropped.

    Of several modes, 0 is taken if it is one, and else the least.

    Args:
        law: one concrete sum, from `js.siirv` or `js.poisson_binomial`.

    Returns:
        The sum S', and m as a Python integer.

    Raises:
        TypeError: if `law` is not a sum.
        ValueError: if it is traced or batched.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> centred, shift = js.theory.zero_moded(js.poisson_binomial([0.9, 0.2, 1.0]))
        >>> print(*centred.support(), shift)
        -1 1 2
    """
    probs, values, counts, shift = terms_of(law).zero_moded()
    varies = np.count_nonzero(probs, axis=1) > 1
    return siirv(probs[varies], values=values[varies], counts=counts[varies]), shift


def b_weights(law: Sum) -> dict[int, float]:
    """For each value b that a term can take, the expected number of terms that equal it (Definition 2.2).

    Args:
        law: one concrete sum, from `js.siirv` or `js.poisson_binomial`.

    Returns:
        A dict from each value, in rising order, to its weight.

    Raises:
        TypeError: if `law` is not a sum.
        ValueError: if it is traced or batched.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> js.theory.b_weights(js.poisson_binomial([0.5, 0.25], weights=[1, 3], counts=[10, 4]))
        {0: 8.0, 1: 5.0, 3: 1.0}
    """
    return terms_of(law).weights()


class LightAndHeavy(NamedTuple):
    """The nonzero values of a zero-moded sum, as `light_and_heavy` splits them.

    Attributes:
        light: those whose weight is at most the threshold, in rising order.
        heavy: the others, in rising order.
        stride: the greatest common divisor of the heavy values, or 0 if there are none.

    Example:
        >>> import jsiirv as js
        >>> js.theory.light_and_heavy(js.theory.figure_1(), threshold=5).stride
        2
    """

    light: tuple[int, ...]
    heavy: tuple[int, ...]
    stride: int


def light_and_heavy(law: Sum, threshold: float) -> LightAndHeavy:
    """The nonzero values of the zero-moded sum whose weight is at most `threshold`, and the rest (Definition 4.1).

    The weight of a value is the expected number of terms that take it. Values that no term takes are light too, but are
    not listed.

    Args:
        law: one concrete sum, from `js.siirv` or `js.poisson_binomial`.
        threshold: the weight above which a value is heavy; concrete and positive.

    Returns:
        A `LightAndHeavy`.

    Raises:
        TypeError: if `law` is not a sum.
        ValueError: if it is traced or batched, or `threshold` is not positive.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> js.theory.light_and_heavy(js.theory.figure_1(), threshold=5)
        LightAndHeavy(light=(1,), heavy=(2,), stride=2)
    """
    threshold = _input.as_fraction("threshold", threshold, below=math.inf)
    weights = terms_of(law).zero_moded().weights()
    heavy = tuple(value for value, weight in weights.items() if value and weight > threshold)
    return LightAndHeavy(tuple(value for value in weights if value and value not in heavy), heavy, math.gcd(*heavy))
