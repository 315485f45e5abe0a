"""The terms of one sum, and what can be read off them without convolving."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._xla.angles import half_angle
from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.indexing import rank
from jsiirv._xla.reducing import in_stacks, over_values, partial_sums
from jsiirv.numerics.floats import as_float, safe_log
from jsiirv.numerics.scaled import Scaled
from jsiirv.sums.plan import Layout, Own

# The largest stride that `rules_out` looks for. Its work grows as the square of this.
_LARGEST_MODULUS = 256


class Terms(NamedTuple):
    """Row i takes `values[j, i]` with probability `mantissas[j, i] * exp(scales[j, i])`."""

    mantissas: Array
    scales: Array | None  # None stands for zeros.
    layout: Layout

    def masses(self) -> Scaled:
        return Scaled.plain(self.mantissas) if self.scales is None else Scaled(self.mantissas, self.scales)

    def probs(self) -> Array:
        return self.mantissas if self.scales is None else self.masses().value()

    def logs(self) -> Array:
        """The log probabilities, without derivatives."""
        return lax.stop_gradient(safe_log(self.mantissas) + self.masses().scale)

    def values(self) -> Array:
        listed = jnp.arange(len(self.mantissas))[:, None] if self.layout.values is None else self.layout.values
        return jnp.broadcast_to(listed, self.mantissas.shape)

    def counts(self) -> Array:
        counts = self.layout.counts
        return (jnp.arange(self.layout.rows) < self.layout.terms).astype(int) if counts is None else jnp.asarray(counts)

    def total(self, of_rows: Array) -> Array:
        """The sum over all copies of all rows. Rows that pad the sum must give 0."""
        return jnp.sum(of_rows if self.layout.counts is None else of_rows * self.layout.counts)

    def could_rise(self) -> Array:
        """Which probabilities are 0 and have a derivative. That of a logit of -inf has none."""
        return (self.mantissas == 0) & (self.masses().scale > _precision.SCALE_OF_ZERO / 2) & (self.counts() > 0)

    def opened(self) -> Array:
        """Mantissas with those probabilities raised so far that about one of them comes up in a draw of the sum."""
        empty = self.could_rise()
        added = as_float(empty) / jnp.maximum(as_float(self.total(empty.sum(axis=0))), 1)
        return (self.mantissas + added) / (1 + added.sum(axis=0))

    def row_of_each_copy(self) -> Array:
        """Rows that can vary, each as often as it occurs; then the last row, which is surely 0 if it is needed."""
        if self.layout.counts is None:
            return jnp.arange(self.layout.rows)
        ends = jnp.cumsum(self.counts() * (over_values(jnp.maximum, self.values()) > 0))
        return jnp.minimum(rank(ends, jnp.arange(self.layout.plan.copies), inclusive=True), self.layout.rows - 1)

    def as_own(self, own: Own) -> Terms:
        """With one member's own values and counts in its layout."""
        given = {name: array for name in ("least", "values", "counts") if (array := getattr(own, name)) is not None}
        terms = self._replace(layout=dataclasses.replace(self.layout, **given))
        ranges, most, last = (
            over_values(jnp.maximum, terms.values()),
            self.layout.plan.most_copies,
            self.layout.rows - 1,
        )
        counts = terms.counts() * (ranges > 0)
        found: dict[str, Any] = {"span": terms.total(ranges)}
        if most is not None:
            ends = (jnp.cumsum(part) for part in (counts * (counts <= most), counts > most))
            places = (jnp.arange(block.rows) for block in self.layout.plan.blocks)
            rows = [rank(end, place, inclusive=True) for place, end in zip(places, ends, strict=False)]
            found["rows_by_block"] = jnp.minimum(jnp.concatenate(rows), last)
        return terms._replace(layout=dataclasses.replace(terms.layout, **found))

    def row_ends(self) -> tuple[Array, Array]:
        """Each row's least and greatest possible value."""
        values, possible = self.values(), self.mantissas > 0
        # Without the barriers, XLA would find a row's ends again for each of its values.
        most = cpu_barrier(over_values(jnp.maximum, jnp.where(possible, values, 0)))
        return cpu_barrier(over_values(jnp.minimum, jnp.where(possible, values, most))), most

    def support(self) -> tuple[Array, Array]:
        least, most = self.row_ends()
        return self.total(least), self.total(most)

    def modes(self, logs: Array, values: Array) -> Array:
        """Which of its `values` is each row's likeliest, under masses that rise with `logs`."""
        # Without the barrier, XLA might compute the logs twice, with different roundings, and none would equal the top.
        logs = lax.optimization_barrier(lax.stop_gradient(logs))
        return over_values(jnp.maximum, jnp.where(logs >= over_values(jnp.maximum, logs), values, 0))

    def moments(self) -> tuple[Array, Array, Array]:
        """An integer near the mean, the rest of the mean, and the variance."""
        probs = self.probs()
        # Measured from each term's mode, so that a term that is nearly sure loses no digits.
        mode = self.modes(probs, self.values())
        steps = as_float(self.values() - mode)
        shift = over_values(jnp.add, probs * steps)
        return (self.total(mode), self.total(shift), self.total(over_values(jnp.add, probs * (steps - shift) ** 2)))

    def by_value(self) -> Array:
        """For narrow terms, `[values, rows]`: the probabilities of 0, 1, 2 and so on."""
        if self.layout.values is None:
            return self.probs()
        is_at = self.values()[:, None] == jnp.arange(self.layout.plan.widest + 1)[:, None]
        return over_values(jnp.add, self.probs()[:, None] * is_at)

    def log_bound_on_transform(self, angles: Array) -> Array:
        """The log of a bound on the modulus of the characteristic function, for narrow terms.

        A term's squared modulus is the characteristic function of the difference of two copies of it. The product of
        those is at most a power of their mean.
        """
        later, counts = list(in_stacks(self.by_value())[1:]), self.layout.counts
        probs = [1 - sum(later), *later]
        distances, copies = range(1, len(probs)), as_float(self.layout.terms if counts is None else counts.sum())
        weights = 1 if counts is None else in_stacks(as_float(counts))
        products = [weights * sum(map(jnp.multiply, probs[apart:], probs, strict=False)) for apart in distances]
        pairs = jnp.stack(partial_sums(products)).sum(axis=(1, 2))
        waves = half_angle(jnp.multiply.outer(as_float(jnp.asarray(distances)), angles))[0] ** 2
        lost = over_values(jnp.add, pairs[:, None] * waves)
        return copies / 2 * jnp.log1p(-jnp.minimum(4 * lost / jnp.maximum(copies, 1), 1 - _precision.epsilon()))

    def rules_out(self, x: Array) -> Array:
        """True where x's residue shows it to be impossible, modulo the stride of a typical row."""
        (least, most), counts = self.row_ends(), self.counts()
        steps = jnp.where(self.mantissas > 0, self.values() - least, 0)
        copies = jnp.cumsum(counts * (most > least))
        typical = steps[:, jnp.argmax(2 * copies >= copies[-1])]
        size = min(self.layout.plan.widest, _LARGEST_MODULUS)
        residue = jnp.arange(size)
        divides = jnp.all(typical[:, None] % (residue + 1) == 0, axis=0)
        modulus = jnp.max(jnp.where(divides, residue + 1, 1))
        steps %= modulus
        moved = (residue - residue[:, None]) % modulus

        def widens(reached: Array, unused: Array) -> Array:
            """Which rows have an unused copy that would reach a new residue."""
            changes = jnp.any(reached[moved] & ~reached & (residue < modulus), axis=1)
            return over_values(jnp.logical_or, changes[steps]) & (unused > 0)

        def add_row(state: tuple[Array, Array]) -> tuple[Array, Array]:
            reached, unused = state
            row = jnp.argmax(widens(reached, unused))
            return reached[moved[steps[:, row]]].any(axis=0), unused.at[row].add(-1)

        # Each pass reaches a new residue, so there are fewer passes than residues.
        reached, _ = lax.while_loop(lambda state: widens(*state).any(), add_row, (residue == 0, counts))
        return ~reached[(x - self.total(least)) % modulus]
