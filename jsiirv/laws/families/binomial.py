"""The binomial law, for any number of trials that the integer type holds."""

import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _input, _precision
from jsiirv._input import ArrayLike, nan_unless
from jsiirv._trees import pytree
from jsiirv.laws.families.katz import Katz, describe_chance, lost_to_narrowing, with_chances
from jsiirv.laws.families.normal import is_steep
from jsiirv.numerics.beta import Beta
from jsiirv.numerics.floats import as_float
from jsiirv.numerics.log_masses import binomial_log_mass
from jsiirv.numerics.products import product_terms, whole_and_rest
from jsiirv.numerics.scaled import Depth
from jsiirv.random import rejection
from jsiirv.random.stream import Stream


@pytree
class Binomial(Katz):
    """The number of successes in independent trials that are alike. `js.binomial` returns one.

    Both chances are held, so that one near 0 keeps its digits. The mean is held in two parts, so that a large one does.

    Attributes:
        trials: `[...]`, the number of trials, an integer.
        p: `[...]`, the chance of a success.
        q: `[...]`, that of a failure, 1 - p.
        anchor: `[...]`, an integer near the mean.
        shift: `[...]`, the mean less `anchor`.

    Example:
        >>> import jsiirv as js
        >>> law = js.binomial(11, 0.25)
        >>> print(law.trials, law.p, law.q, law.anchor, law.shift)
        11 0.25 0.75 3 -0.25
    """

    trials: Array
    p: Array
    q: Array
    anchor: Array
    shift: Array

    def katz(self) -> tuple[Array, Array]:
        """The mean m and the dispersion b, for which log E z**N = -(m / b) log(1 - b (z - 1)).

        Returns:
            `trials * p` and `-p`, each of the batch's shape.

        Example:
            >>> import jsiirv as js
            >>> print(*js.binomial(10, 0.25).katz())
            2.5 -0.25
        """
        return as_float(self.trials) * self.p, -self.p

    def _last(self) -> Array:
        return self.trials

    def _from_sure(self) -> tuple[Array, Array]:
        rarer = jnp.where(self.q < self.p, self.q, self.p)
        return as_float(self.trials) * rarer, -rarer

    def _log_mass(self, x: Array) -> Array:
        trials = as_float(self.trials)
        return binomial_log_mass(x, self.trials, (trials * self.p, trials * self.q), self._above_mean(x))

    def _beta(self, x: Array, power: int) -> tuple[Beta, Array]:
        # For an excess, the density is that of the tails of a law with one trial fewer.
        b = as_float(jnp.maximum(self.trials - x + 1 - power, 1))
        slope = self._above_mean(x - 1 + power) / self.q - power
        return Beta(as_float(x - 1), b, self.p / self.q, slope), b**power

    def member_tails_are_monotone(self, depth: Depth) -> Array | bool:
        return not depth and is_steep(self.member_moments().variance)

    def member_support(self) -> tuple[Array, Array]:
        return jnp.where(self.q > 0, 0, self.trials), jnp.where(self.p > 0, self.trials, 0)

    def member_sample(self, key: Array, count: int) -> Array:
        law = lax.stop_gradient(self)
        counts_failures = law.q < law.p
        anchor = jnp.where(counts_failures, law.trials - law.anchor, law.anchor)
        shift = jnp.where(counts_failures, -law.shift, law.shift)
        draws = rejection.binomial(Stream.of(key), law.trials, anchor, shift, count)
        return jnp.where(counts_failures, law.trials - draws, draws)

    def member_opened(self) -> Binomial:
        # The mean moves half a step inwards.
        chance, is_top = 0.5 / as_float(jnp.maximum(self.trials, 1)), self.anchor > 0
        opened = jnp.where(is_top, 1 - chance, chance), jnp.where(is_top, chance, 1 - chance), 0.5 - is_top
        p, q, shift = (
            jnp.where(self._is_sure(), new, old) for new, old in zip(opened, (self.p, self.q, self.shift), strict=True)
        )
        return Binomial(self.trials, p, q, self.anchor, shift)

    def describe(self) -> str:
        if not _input.can_show(self, self.batch_shape):
            return "n, p"
        return f"n {int(self.trials)}, p {describe_chance(self.p, self.q)}"


@_input.builder
def binomial(n: ArrayLike, p: ArrayLike) -> Binomial:
    """The number of successes in `n` independent trials, each of which succeeds with probability `p`.

    Args:
        n: `[...]`, a whole number, 0 or more. It may be traced, but has no derivative.
        p: `[...]`, in 0..1. It may be traced. If it is concrete, 1 - p is computed in float64.

    Returns:
        A `Binomial`, whose batch shape is that of the two arguments, broadcast.

    Raises:
        ValueError: `n` is negative, not whole or too large for the integer type, `p` is not a probability or is
            positive but too small for the float type, or the shapes do not broadcast.

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.binomial(10, 0.5).cdf(4):.4f}")
        0.3770
    """
    trials, good = _input.as_integers("n", n, counting=True)
    rule = f"it must not pass {_precision.largest_value()}: use fewer{_precision.x64_remedy()}"
    good = good & _input.check(trials <= _precision.largest_value(), "n", trials, rule)
    chance = _input.as_floats("p", p)
    batch = _input.broadcast_batches(n=trials.shape, p=chance.shape)
    good = good & _input.check_probabilities("p", chance)
    _input.check_no_underflow("p", chance)

    trials, p, q = with_chances(trials, chance)
    xp, is_traced = _input.namespace(trials, p), _input.is_traced(trials, p)
    # Only the smaller chance is exact, so the mean is measured from the end that it is nearer to.
    trials, rarer = xp.where(good, trials, 0), xp.where(good, xp.minimum(p, q), 0)
    whole, rest = whole_and_rest(product_terms(trials, lax.stop_gradient(rarer) if is_traced else rarer))
    anchor, shift = xp.where(q < p, trials - whole, whole), xp.where(q < p, -rest, rest)
    shift = shift + trials * lost_to_narrowing(trials, chance)[1]
    if is_traced:
        shift += as_float(trials) * (p - lax.stop_gradient(p))
    p, q, shift = (nan_unless(good, part) for part in (p, q, shift))
    return Binomial(*(_input.on_device(part, batch) for part in (trials, p, q, anchor, shift)))
