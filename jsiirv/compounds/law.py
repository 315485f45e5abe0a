"""The law of the total of a random number of independent claims."""

import dataclasses
import functools
import math

import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _input, _precision
from jsiirv._chunks import map_batch_in_chunks
from jsiirv._input import Numbers, nan_unless
from jsiirv._programs import kernel
from jsiirv._sizes import next_power_of_two
from jsiirv._trees import Concrete, Shape, Shared, broadcast_batch, pytree, static
from jsiirv._words import counted
from jsiirv.compounds.counts import KatzCounts, ListedCounts
from jsiirv.compounds.exact import by_claims, most_claims
from jsiirv.compounds.process import Process
from jsiirv.laws.contract import Tails
from jsiirv.laws.families.binomial import Binomial
from jsiirv.laws.families.poisson import Poisson
from jsiirv.laws.families.table import Table
from jsiirv.laws.law import Law
from jsiirv.laws.moments import Moments
from jsiirv.numerics.bands import by_tilting
from jsiirv.numerics.floats import as_float, as_value
from jsiirv.numerics.passes import in_passes
from jsiirv.numerics.scaled import Depth, Quantity, Scaled
from jsiirv.numerics.sides import both_excesses, tails_of
from jsiirv.sums.convolution import cut_below

# The transforms of a point query have between these many cells, unless the claims need more.
_SHORTEST_TRANSFORM, _LONGEST_TRANSFORM = 2**6, 2**14
# That of a table, for a law that has no size.
_USUAL_SIZE = 2**10
# An answer is trusted if it is at least exp(this) times the mass that was cut off the counts and the claims.
_CLEAR_OF_CUT = 30
# A law on so few values is convolved claim by claim from the start, which spares compiling the tilts.
_FEW_TOTALS = 128


@pytree
class Part:
    """One count with its claims."""

    count: Law  # A Poisson, binomial or negative binomial law, or a table from 0 on.
    # Its cells start at `least`, and include 0. One concrete claim for a whole batch is transformed only once.
    held_claim: Table | Shared[Table]
    # [..., 3]: the logs of the mass that the claim's table lacks below and above, and that the count's lacks.
    log_cuts: Array
    least: int = static()

    @staticmethod
    def of(count: Law, claim: Table, log_cuts: Numbers, least: int, batch: Shape) -> Part:
        is_shared = batch and not claim.batch_shape and not _input.is_off_host(claim)
        held = Concrete(claim) if is_shared else broadcast_batch(claim, claim.batch_shape, batch)
        return Part(
            broadcast_batch(count, count.batch_shape, batch), held, _input.on_device(log_cuts, (*batch, 3)), least
        )

    @property
    def claim(self) -> Table:
        return self.held_claim.content if isinstance(self.held_claim, Shared) else self.held_claim


@pytree
class Compound(Law):
    """The total of a random number of independent claims, or a sum of such totals. `js.compound` returns one.

    It has every method of `Law`. Its table is one transform, one exponential and one inverse transform. Masses and
    tails come from the same steps under a tilt, so they keep their relative accuracy far from the mean. Its fields are
    internal.

    Example:
        >>> import jsiirv as js
        >>> isinstance(js.compound(js.poisson(3.0), js.table([0, 0.5, 0.5])), js.Compound)
        True
    """

    pieces: tuple[Part, ...]
    size: int | None = static()  # The cells of its table, if they are known.
    bulk: Array | None = None  # [..., 2]: the ends of its bulk, if they have been found.
    is_many: bool = static(default=True)  # Whether there may be so many claims that one transform would lose digits.
    possible: int | None = static(default=None)  # A bound on the values that a claim can take, if they are few.
    frequencies: int | None = static(default=None)  # Those that a table of `size` needs, if they are few.

    @property
    def batch_shape(self) -> Shape:
        return self.pieces[0].count.batch_shape

    def _ends(self) -> tuple[Array, Array]:
        """Of the support, as floats that may be infinite."""
        largest, ends = _precision.largest_value(), jnp.zeros(2)
        exact = jnp.zeros(2, _precision.int_type())
        for part in self.pieces:
            counts, claims = jnp.stack(part.count.member_ends()), jnp.stack(part.claim.member_ends())
            is_cut, signs = part.log_cuts > _precision.SCALE_OF_ZERO, jnp.array([-1, 1])
            counts = counts.at[1].set(jnp.where(is_cut[2], largest, counts[1]))
            claims = jnp.where(is_cut[:2], signs * largest, claims)
            # An end that lies away from 0 takes the most claims, and the other the fewest.
            numbers = jnp.where(signs * claims > 0, counts[1], counts[0])
            ends, exact = ends + as_float(numbers) * as_float(claims), exact + numbers * claims
        low, high = jnp.where(abs(ends) < float(largest), exact, as_value(ends))
        return low, high

    def process(self) -> Process:
        # For one member of a batch.
        least = min(part.least for part in self.pieces)
        end = max(part.least + part.claim.probs.shape[-1] for part in self.pieces)

        def padded(part: Part) -> Scaled:
            ends = (part.least - least, end - part.least - len(part.claim.probs))
            masses = part.claim.cell_masses()
            # The padding has no derivative, and the scale says so.
            return Scaled(
                jnp.pad(masses.mantissa, ends), jnp.pad(masses.scale, ends, constant_values=_precision.SCALE_OF_ZERO)
            )

        laws = [part.count for part in self.pieces]
        counts: KatzCounts | ListedCounts
        if isinstance(laws[0], Table):
            counts = ListedCounts(laws[0].cell_masses())
        else:
            means, dispersions = map(jnp.stack, zip(*(law.katz() for law in laws), strict=True))  # type: ignore[attr-defined]
            ratios = [law.q if isinstance(law, Binomial) else 1 + b for law, b in zip(laws, dispersions, strict=True)]
            counts = KatzCounts(means, dispersions, jnp.stack(ratios), all(isinstance(law, Poisson) for law in laws))
        wanted = min(max((self.size or _USUAL_SIZE) // 2, _SHORTEST_TRANSFORM), _LONGEST_TRANSFORM)
        cells = next_power_of_two(max(wanted, (end - least) // 2))
        return Process(counts, Scaled.stack([*map(padded, self.pieces)]), *self._ends(), least, cells)

    def _answer(self, x: Array, quantity: Quantity, depth: Depth) -> Scaled:
        """`[2, queries]`: the lower and upper side."""
        process, count = self.process(), self.pieces[0].count
        if isinstance(count, Table) and len(count.probs) * len(process.values()) <= _FEW_TOTALS:
            sides = self._by_claims(len(count.probs), x, quantity, depth)
        else:
            sides = self._tilted_or_by_claims(process, x, quantity, depth)
        is_clear = self._is_clear_of_cuts(lax.stop_gradient(process), x, lax.stop_gradient(sides), quantity, depth)
        return Scaled(nan_unless(is_clear, sides.mantissa), sides.scale)

    def _tilted_or_by_claims(self, process: Process, x: Array, quantity: Quantity, depth: Depth) -> Scaled:
        sides, answered, _ = by_tilting(process, x, quantity, depth)
        most = most_claims(len(self.pieces), len(process.values()), self.possible)
        if not most:
            return Scaled(nan_unless(answered, sides.mantissa), sides.scale)
        exact = in_passes(
            lambda _, given: given[0]._by_claims(most, given[1], quantity, depth), ~answered.all(), (self, x)
        )
        return Scaled.where(answered, sides, exact)

    def _is_clear_of_cuts(self, process: Process, x: Array, sides: Scaled, quantity: Quantity, depth: Depth) -> Array:
        """Whether the mass that the tables of the counts and the claims lack could not change each answer."""
        cuts = jnp.stack([part.log_cuts for part in self.pieces])
        least = _CLEAR_OF_CUT + jnp.max(cuts.at[:, :2].add(jnp.log1p(process.counts.mean)[:, None]))
        is_impossible = (x < process.low) | (x > process.high - (quantity != Quantity.MASS))
        is_impossible |= process.rules_out(x) & (quantity == Quantity.MASS)
        is_harmless = least < max(depth.floor(), _precision.SCALE_OF_ZERO / 2)
        return is_harmless | is_impossible | ~(sides.log().min(axis=0) < least)

    def _by_claims(self, most: int, x: Array, quantity: Quantity, depth: Depth) -> Scaled:
        """By exact convolution; NaN where more than `most` claims could matter."""
        process, laws = self.process(), [part.count for part in self.pieces]
        counts = Scaled.stack([law.member_mass(jnp.arange(most + 1), Depth.LOG) for law in laws])
        found = by_claims(counts, process.claims, process.least, self.possible, x, quantity)
        laws, logs = lax.stop_gradient((laws, found.log().min(axis=0)))
        lost = jnp.stack([law.member_tails(Depth.LOG)(jnp.array([most]))[1].log() for law in laws]).max()
        # An excess can be many times a probability.
        is_accurate = (lost == -jnp.inf) | (
            lost + math.log(most * len(process.values())) < jnp.maximum(logs - _CLEAR_OF_CUT, depth.floor())
        )
        if quantity == Quantity.MASS:
            # So many claims that are not 0 would add to more than x. Claims of 0 cannot fill a hole either.
            smallest, _ = process.claim_ends()
            has_zeros = (process.claims.mantissa[:, -process.least] > 0).any()
            is_out_of_reach = as_float(smallest) * (most + 1) > as_float(x)
            is_hole = (logs == -jnp.inf) & jnp.all(counts.mantissa[:, most] > 0)
            is_accurate |= is_out_of_reach & (smallest > 0) & (~has_zeros | is_hole)
        return Scaled(nan_unless(is_accurate, found.mantissa), found.scale)

    def member_mass(self, x: Array, depth: Depth) -> Scaled:
        return self._answer(x, Quantity.MASS, depth).take(0)

    def member_tails(self, depth: Depth) -> Tails:
        return functools.partial(tails_of, self._answer, depth)

    def member_excesses(self, x: Array) -> tuple[Array, Array]:
        below, above = self._answer(x, Quantity.EXCESSES, Depth.FLOAT).value()
        return both_excesses(self.member_moments(), x, lambda upper: jnp.where(upper, above, below))

    def member_support(self) -> tuple[Array, Array]:
        return self._ends()

    def member_moments(self) -> Moments:
        return Moments(*self.process().moments())

    def member_bulk(self) -> tuple[Array, Array]:
        if self.bulk is not None:
            return self.bulk[0], self.bulk[1]
        process = self.process()
        (first, last), has_atom = process.reach(), process.log_atom() > math.log(_precision.NEGLIGIBLE_MASS)
        return as_value(jnp.where(has_atom, jnp.minimum(first, 0), first)), as_value(
            jnp.where(has_atom, jnp.maximum(last, 0), last)
        )

    def member_rules_out(self, x: Array) -> Array:
        return self.process().rules_out(x)

    def member_table(self, size: int) -> Table:
        # The masses are NaN if the bulk does not fit, or if the precision cannot keep their promised accuracy.
        process, (first, last) = self.process(), self.member_bulk()
        cyclic, roundings = process.cyclic(size, self.is_many, self.frequencies)
        # By Parseval's identity, these bound the errors of all cells together, and of each.
        total = _precision.epsilon() * jnp.sqrt(jnp.sum(roundings**2) / 8)
        each = _precision.epsilon() * jnp.minimum(
            4 * roundings.sum() / (size + 2), 12 * lax.stop_gradient(cyclic.max())
        )
        masses = lax.dynamic_slice_in_dim(jnp.tile(cut_below(cyclic, each), 2), first % size, size)
        masses += jnp.exp(process.log_atom()) * (first + jnp.arange(size) == 0)
        is_whole = (as_float(last) - as_float(first) < size) & (total < _precision.table_error())
        is_whole &= self.member_is_valid()
        if self.frequencies is not None:
            is_whole &= process.highest_frequency() * size < self.frequencies
        return Table(masses * nan_unless(is_whole, 1 / masses.sum()), first)

    def member_opened(self) -> Compound:
        parts = (
            Part(part.count.member_opened(), part.claim.member_opened(), part.log_cuts, part.least)
            for part in self.pieces
        )
        return Compound(tuple(parts), None)

    def holds_sum(self) -> bool:
        return True

    def tabulated(self) -> Law:
        if self.size is None:
            return self
        _input.check_entries("the batch of tables", *self.batch_shape, self.size)
        return map_batch_in_chunks(lambda law: law.member_table(self.size), (self,), self.batch_shape)

    def table(self, size: int | None = None) -> Table:
        if size is not None and size != self.size:
            size = _input.as_size("size", size, most=_precision.max_cells())
            return Law.table(dataclasses.replace(self, size=size + size % 2, frequencies=None), size)
        if self.size is None:
            _input.require_concrete(
                self, "the width of this law is traced; give it as compound(..., size=) or table(size)"
            )
            return super().table()
        found = _table(self)
        if _input.is_concrete_nan(_first_cells(found)) and not _input.is_concrete_nan(self):
            raise ValueError(
                f"so many claims, on nearly a lattice, have no accurate table in {_precision.float_type()}; ask pmf or "
                f"sf, or give the claims in units of that lattice{_precision.x64_remedy()}"
            )
        return found

    def describe(self) -> str:
        names = sorted({type(part.count).__name__ for part in self.pieces})
        return f"{' and '.join(names)} count" + (
            f", {counted(len(self.pieces), 'part')}" if len(self.pieces) > 1 else ""
        )


def _first_cells(table: Table) -> Numbers:
    return _input.namespace(table.probs).asarray(table.probs)[..., 0]


@kernel()
def _table(law: Compound) -> Table:
    return law.tabulated()  # type: ignore[return-value]
