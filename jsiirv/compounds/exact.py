"""A compound law claim by claim, with an exponent for each cell: slow, but right in holes and valleys."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv.numerics.scaled import Quantity, Scaled
from jsiirv.sums.exact_convolution import Binary, both_sides, read_sides, with_term

# Of one convolution, in products; a few seconds' worth.
_MOST_WORK = 2**29
_MOST_CLAIMS = 512


def most_claims(parts: int, cells: int, possible: int | None) -> int:
    """How many claims of each part are followed, if only so many of a claim's cells are possible. It may be 0."""
    return min(math.isqrt(_MOST_WORK // (cells * (possible or cells))) // parts, _MOST_CLAIMS)


def by_claims(counts: Scaled, claims: Scaled, least: int, possible: int | None, x: Array, quantity: Quantity) -> Scaled:
    """`[2, queries]`: the lower and upper side, from the first masses of the counts, `[parts, most + 1]`.

    What more claims than that would add is left out.
    """
    (parts, values), most = claims.mantissa.shape, counts.mantissa.shape[1] - 1
    last = parts * most * (values - 1)

    def add_part(before: Binary, part: tuple[Binary, Binary]) -> tuple[Binary, None]:
        masses, claim = part
        cells = None if possible is None else jnp.argsort(claim.mantissa == 0)[:possible]
        claim = claim if cells is None else claim.take(cells)

        def times(law: Binary, number: Array) -> Binary:
            return with_term(law, masses.take(number[None]), (most - number)[None] * -least)

        @jax.checkpoint
        def horner(law: Binary, number: Array) -> tuple[Binary, None]:
            # Claims are counted from `least`, so each one moves the origin.
            return with_term(law, claim, cells).plus(times(before, number)), None

        return lax.scan(horner, times(before, jnp.asarray(most)), jnp.arange(most), reverse=True)[0], None

    law = lax.scan(add_part, Binary.surely_zero(last + 1), (Binary.of(counts), Binary.of(claims)))[0]
    cell = jnp.clip(x, parts * most * least - 2, last + 2) - parts * most * least
    below, above = cell - (quantity == Quantity.EXCESSES), cell + 1
    places = cell[None] if quantity == Quantity.MASS else jnp.minimum(jnp.stack([below, last - above]), last)
    return read_sides(both_sides(law, quantity), places, quantity)
