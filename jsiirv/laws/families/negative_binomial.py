"""The negative binomial law, for any positive number of successes, whole or not."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _input, _precision
from jsiirv._input import ArrayLike, Numbers, nan_unless
from jsiirv._trees import pytree
from jsiirv.laws.families.katz import Katz, bulk_reach, describe_chance, lost_to_narrowing, with_chances
from jsiirv.numerics.beta import Beta
from jsiirv.numerics.floats import as_float, with_value
from jsiirv.numerics.log_masses import negative_binomial_log_mass
from jsiirv.numerics.products import product_terms, whole_and_rest
from jsiirv.random import rejection
from jsiirv.random.stream import Stream


@pytree
class NegativeBinomial(Katz):
    """The number of failures before a given number of successes. `js.negative_binomial` returns one.

    Both chances are held, so that one near 0 keeps its digits. The mean is held in two parts, so that a large one does.

    Attributes:
        successes: `[...]`, the number of successes, a positive float.
        p: `[...]`, the chance of a success.
        q: `[...]`, that of a failure, 1 - p.
        anchor: `[...]`, an integer near the mean.
        shift: `[...]`, the mean less `anchor`.

    Example:
        >>> import jsiirv as js
        >>> law = js.negative_binomial(2.25, 0.25)
        >>> print(law.successes, law.p, law.q, law.anchor, law.shift)
        2.25 0.25 0.75 7 -0.25
    """

    successes: Array
    p: Array
    q: Array
    anchor: Array
    shift: Array

    def katz(self) -> tuple[Array, Array]:
        """The mean m and the dispersion b, for which log E z**N = -(m / b) log(1 - b (z - 1)).

        Returns:
            `successes * q / p` and `q / p`, each of the batch's shape.

        Example:
            >>> import jsiirv as js
            >>> print(*js.negative_binomial(2, 0.25).katz())
            6.0 3.0
        """
        odds = self.q / self.p
        return self.successes * odds, odds

    def _last(self) -> Array:
        # Queries are clipped to one past the last value, and a tail asks one further.
        return jnp.asarray(_precision.largest_value() + 3)

    def _from_sure(self) -> tuple[Array, Array]:
        return self.katz()

    def _log_mass(self, x: Array) -> Array:
        return negative_binomial_log_mass(x, self.successes, self.p, self.q, self.p * self._above_mean(x))

    def _beta(self, x: Array, power: int) -> tuple[Beta, Array]:
        beta = Beta(as_float(x - 1), self.successes, self.q / self.p, self._above_mean(x - 1))
        return beta, (as_float(x) + self.successes) ** power / self.p

    def member_support(self) -> tuple[Array, Array]:
        return jnp.zeros_like(self.anchor), jnp.where(self._is_sure(), 0, _precision.largest_value())

    def member_sample(self, key: Array, count: int) -> Array:
        law = lax.stop_gradient(self)
        return rejection.negative_binomial(Stream.of(key), law.successes, law.q / law.p, law.anchor, law.shift, count)

    def member_opened(self) -> NegativeBinomial:
        # A sure law becomes the one with the mean 1/2 and p = 1/2.
        parts = self.successes, self.p, self.q, self.shift
        successes, p, q, shift = (jnp.where(self._is_sure(), 0.5, part) for part in parts)
        return NegativeBinomial(successes, p, q, self.anchor, shift)

    def describe(self) -> str:
        if not _input.can_show(self, self.batch_shape):
            return "n, p"
        return f"n {float(self.successes):.6g}, p {describe_chance(self.p, self.q)}"


def _split_mean(successes: Numbers, p: Numbers, q: Numbers) -> tuple[Numbers, Numbers]:
    """An integer near the mean, and the rest of it, which is (successes * q - anchor * p) / p.

    Only the smaller chance is exact, so that numerator is written in terms of it, and is added up without rounding.
    """
    xp = _input.namespace(successes, p, q)
    anchor = xp.round(successes * q / p).astype(f"i{p.dtype.itemsize}")
    # It is used several times below, and XLA must not compute it afresh for each, with different roundings.
    anchor = lax.optimization_barrier(anchor) if _input.is_traced(anchor) else anchor
    signed = xp.where(q < p, q, -p)
    terms = [xp.where(q < p, 0, successes), *product_terms(successes, signed), *product_terms(anchor, signed)]
    whole, rest = whole_and_rest(terms)
    return anchor, ((whole - xp.where(q < p, anchor, 0)).astype(p.dtype) + rest) / p


@_input.builder
def negative_binomial(n: ArrayLike, p: ArrayLike) -> NegativeBinomial:
    """The number of failures before the `n`-th success, in independent trials that succeed with probability `p`.

    Its mean is n (1 - p) / p, and its variance is that divided by p. For a mean m, give p = n / (n + m).

    Args:
        n: `[...]`, any positive number, whole or not. It may be traced.
        p: `[...]`, above 0 and at most 1. It may be traced. If it is concrete, 1 - p is computed in float64.

    Returns:
        A `NegativeBinomial`, whose batch shape is that of the two arguments, broadcast.

    Raises:
        ValueError: `n` is not positive or does not fit the float type, `p` is 0 or not a probability, the values would
            not fit the integer type, or the shapes do not broadcast.

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.negative_binomial(2, 0.5).pmf(3):.4f}")
        0.1250
    """
    successes, chance = _input.as_floats("n", n), _input.as_floats("p", p)
    batch = _input.broadcast_batches(n=successes.shape, p=chance.shape)
    floats, largest = np.finfo(_precision.float_type()), _precision.largest_value()
    # The square of n must be a float too, since derivatives divide by it.
    least, most = float(floats.tiny), float(floats.max) ** 0.5
    good = _input.check(successes > 0, "n", successes, "it must be above 0", gaps=True)
    rule = f"it must lie in {least:.3g}..{most:.3g}{_precision.x64_remedy()}"
    good = good & _input.check_range("n", successes, least, most, rule) & _input.check_probabilities("p", chance)
    good = good & _input.check(chance > 0, "p", chance, "it must be above 0, or no trial would ever succeed")

    lost_n, lost_p = lost_to_narrowing(successes, chance)
    successes, p, q = with_chances(successes, chance)
    with np.errstate(over="ignore", invalid="ignore"):
        mean = successes * q / p
        reach = mean + bulk_reach(mean, q / p)[1]
    rule = f"it must stay below {largest}: raise p, lower n or use a coarser unit{_precision.x64_remedy()}"
    good = good & _input.check(reach < float(largest), "the law", reach, rule, verb="would reach")
    _input.check_no_underflow("the mean", mean)

    xp = _input.namespace(mean)
    fixed = lax.stop_gradient((successes, p, q)) if _input.is_traced(mean) else (successes, p, q)
    anchor, shift = _split_mean(*(xp.where(good, part, 0.5) for part in fixed))
    shift = shift + (lost_n * q - successes * (lost_p / p)) / p
    if _input.is_traced(mean):
        shift = with_value(shift, lax.optimization_barrier(mean))
    successes, p, q, shift = (nan_unless(good, part) for part in (successes, p, q, shift))
    return NegativeBinomial(*(_input.on_device(part, batch) for part in (successes, p, q, anchor, shift)))
