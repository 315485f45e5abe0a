"""The law of a sum of independent integer random variables."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _devices, _input, _precision
from jsiirv._chunks import map_batch_in_chunks
from jsiirv._input import Numbers
from jsiirv._programs import kernel
from jsiirv._sizes import next_power_of_two
from jsiirv._trees import Concrete, Shared, pytree
from jsiirv._words import counted
from jsiirv.laws.batched import in_haste
from jsiirv.laws.combinators.stretched import Stretched
from jsiirv.laws.contract import Tails
from jsiirv.laws.families.atoms import Atoms
from jsiirv.laws.families.cells import Cells
from jsiirv.laws.families.table import Table
from jsiirv.laws.forms import PointMasses
from jsiirv.laws.law import Law
from jsiirv.laws.moments import Moments
from jsiirv.numerics.runs import count_runs
from jsiirv.numerics.scaled import Depth, Quantity, Scaled
from jsiirv.numerics.sides import both_excesses, tails_of
from jsiirv.sums import few_terms, point_queries
from jsiirv.sums.plan import Layout, Own, Plan
from jsiirv.sums.planning import RARE, plain_layout, share_off_mode
from jsiirv.sums.residues import sum_modulo
from jsiirv.sums.sparse_spectrum import fewest_strays, may_be_sparse
from jsiirv.sums.tables import noisy_table, sum_table
from jsiirv.sums.terms import Terms

# Up to this range, every value of a sum is listed, and not only its bulk.
_MOST_VALUES_LISTED = 4096
# Above this, rows * modulus**2 is too much work, and a sum's residues are read off its table.
_MOST_WORK_FOR_RESIDUES = 2**28
# Beyond this width a float32 transform can no longer tell which values are possible.
_WIDEST_IN_SINGLE = 2**22
# In the lowest level of the product tree, to which the work is proportional.
_MOST_LEAF_CELLS = 2**31
# A snug sum has one of this many numbers of rows up to each power of two.
_SNUG_SIZES = 16
# A query on this many probabilities takes about a millisecond.
_LEAST_SNUG = 2**17


@pytree
class Sum(Stretched):
    """A sum of independent terms, as built by `siirv` and `poisson_binomial`.

    It has every method of `Law`, and it keeps its terms, which `given_sum` and `leave_one_out` need. Its table comes
    from power sums or a tree of convolutions. Masses and tails come from exponential tilting or exact convolution, so
    they keep their relative accuracy far from the mean. The probabilities may be traced and differentiated; the values
    and counts are concrete. Its fields are internal, so build one with those two functions.

    Example:
        >>> import jsiirv as js
        >>> heads = js.poisson_binomial([0.5, 0.5])
        >>> isinstance(heads, js.Sum)
        True
        >>> print(heads.table().probs)
        [0.25 0.5  0.25]
    """

    mantissas: Array  # [..., k, rows]. With `scales`, the probabilities, as in `Terms`.
    scales: Array | None
    offset: Array  # The sum of the terms' least listed values, and any shift.
    layout: Shared[Layout]
    own: Own | None = None

    def terms(self) -> Terms:
        # For one member of a batch.
        terms = Terms(self.mantissas, self.scales, self.layout.content)
        return terms if self.own is None else terms.as_own(self.own)

    def given_shape(self) -> tuple[int, int]:
        # n and k, as the user gave them.
        return int(self.layout.content.terms), int(self.layout.content.columns)

    def as_given(self) -> tuple[Numbers, Numbers | None, np.ndarray, np.ndarray, Numbers]:
        # Mantissas and scales [..., n, k], values [n, k], counts [n], and the shift. Values and counts have the batch
        # axes too if they differ from member to member.
        _input.require_concrete(self.own, "this sum's counts or weights are traced; build it inside the function")
        layout, (terms, k) = self.layout.content, self.given_shape()

        def held(name: str, default: np.ndarray) -> np.ndarray:
            given = (array for part in (self.own, layout) if (array := getattr(part, name, None)) is not None)
            return np.asarray(next(given, default), np.int64)[..., :terms]

        least, counts = held("least", np.zeros(terms)), held("counts", np.ones(terms))
        steps = held("values", np.arange(k)[:, None] + np.zeros(terms))[..., :k, :].swapaxes(-1, -2)
        with _input.kept_concrete(self):
            mantissas, scales = jax.tree.map(
                lambda leaf: leaf[..., :k, :terms].swapaxes(-1, -2), (self.mantissas, self.scales)
            )
            shift = self.offset - np.sum(counts * least, axis=-1).astype(self.offset.dtype)
        return mantissas, scales, least[..., None] + int(layout.step) * steps, counts, shift

    def snug(self) -> Sum:
        return self.snug_for(1)

    def snug_for(self, copies: int) -> Sum:
        # `snug`, for a sum whose batch is about to be made this many times as large.
        layout = self.layout.content
        if layout.counts is not None or self.own is not None or _input.is_traced(layout):
            return self
        # A traced call has a program of its own anyway, and a large batch soon pays for one.
        if not _input.is_traced(self) and copies * self.mantissas.size < _LEAST_SNUG:
            return self
        terms, k = self.given_shape()
        unit = max(next_power_of_two(terms) // _SNUG_SIZES, 1)
        if (rows := max(-(-terms // unit), 1) * unit) >= layout.rows:
            return self
        cropped = plain_layout(terms, k, rows)
        cropped = dataclasses.replace(
            cropped, plan=cropped.plan._replace(bulk=min(cropped.plan.bulk, layout.plan.bulk))
        )
        with _input.kept_concrete(self):
            mantissas, scales = jax.tree.map(lambda leaf: leaf[..., :rows], (self.mantissas, self.scales))
        return Sum(mantissas, scales, self.offset, Concrete(cropped))

    def _step(self) -> Array:
        return jnp.asarray(1 if self.layout.content.dense else self.layout.content.step)

    def _answer(self, t: Array, quantity: Quantity, depth: Depth) -> Scaled:
        plan = self.layout.content.plan
        if plan.listed:
            return few_terms.answer(self.terms(), t, quantity, depth)
        if plan.holes:
            _check_work(plan, plan.tilted_bulk, "an accurate answer needs a table of")
        return point_queries.answer(self.terms(), t, quantity, depth)

    def _inner_mass(self, t: Array, depth: Depth) -> Scaled:
        return self._answer(t, Quantity.MASS, depth).take(0)

    def _inner_tails(self, depth: Depth) -> Tails:
        return functools.partial(tails_of, self._answer, depth)

    def _inner_excesses(self, t: Array) -> tuple[Array, Array]:
        below, above = self._answer(t, Quantity.EXCESSES, Depth.FLOAT).value()
        return both_excesses(self.terms().moments(), t, lambda upper: jnp.where(upper, above, below))

    def member_excesses(self, x: Array) -> tuple[Array, Array]:
        # With a step of 1 there is nothing to interpolate, which would double the points.
        return self._inner_excesses(self.inward(x)[0]) if self.layout.content.dense else super().member_excesses(x)

    def _inner_support(self) -> tuple[Array, Array]:
        return self.terms().support()

    def _inner_moments(self) -> Moments:
        return Moments(*self.terms().moments())

    def member_opened(self) -> Sum:
        return dataclasses.replace(self, mantissas=self.terms().opened())

    def member_bulk(self) -> tuple[Array, Array]:
        return self.member_ends()

    def member_values(self) -> Array | None:
        layout = self.layout.content
        if layout.plan.listed:
            return super().member_values()
        if layout.plan.extent.span > _MOST_VALUES_LISTED:
            return None
        return self.offset + self._step() * jnp.minimum(jnp.arange(layout.plan.extent.span + 1), layout.span)

    def member_form(self) -> PointMasses | None:
        if not self.layout.content.plan.listed:
            return None
        values, masses = few_terms.all_outcomes(self.terms())
        return PointMasses(*count_runs(self._outward(values), masses))

    def member_sample(self, key: Array, count: int) -> Array:
        if self.layout.content.plan.listed:
            return self._outward(few_terms.draw(key, count, self.terms()))
        return super().member_sample(key, count)

    def member_rough(self) -> tuple[Cells, Cells] | None:
        plan = self.layout.content.plan
        if plan.is_narrow or plan.listed or point_queries.is_short(self.terms()):
            return None
        _check_work(plan, plan.bulk, "the table would have")
        masses, start, noise = noisy_table(self.terms(), tilted=False)
        return self._placed(masses, start), self._placed(noise, start)

    def member_rules_out(self, x: Array) -> Array:
        t, rest = self.inward(x)
        return (rest > 0) | self.terms().rules_out(t)

    def member_residues(self, modulus: int) -> Array:
        terms = self.terms()
        if terms.layout.rows * modulus**2 > _MOST_WORK_FOR_RESIDUES:
            return super().member_residues(modulus)
        residues = (terms.layout.step * terms.values()) % modulus
        count_bits = 1 if terms.layout.counts is None else terms.layout.plan.copies.bit_length()
        return jnp.roll(sum_modulo(terms.probs(), residues, terms.counts(), modulus, count_bits), self.offset % modulus)

    def listed_range(self) -> tuple[int, int]:
        # Traced offsets are taken to be equal. If they are not, the bulk may not fit a table, and that gives NaN.
        offsets = np.zeros(1, int) if _input.is_traced(self.offset) else np.asarray(self.offset)
        return int(offsets.min()), int(offsets.max()) + int(self.layout.content.span) * int(self.layout.content.step)

    def holds_sum(self) -> bool:
        return True

    def has_quick_table(self) -> bool:
        return self.layout.content.plan.is_narrow

    def hasty(self) -> Sum:
        layout, plan = self.layout.content, self.layout.content.plan
        is_long_and_wide = may_be_sparse(plan, self.mantissas.shape[-2]) and not plan.heavy_span
        if not (plan.is_narrow or is_long_and_wide) or plan.listed or _input.is_off_host(self):
            return self
        # Rare events make a law lumpy or steep, and then the slower routes are likely to be needed.
        least = RARE if plan.is_narrow else fewest_strays() / int(layout.terms)
        if not share_off_mode(layout, self.mantissas, self.scales) >= least:
            return self
        return dataclasses.replace(
            self, layout=Concrete(dataclasses.replace(layout, plan=plan._replace(is_hasty=True)))
        )

    def tabulated(self) -> Law:
        # A sum that lists its outcomes is as cheap to ask as any table of it.
        return self if self.layout.content.plan.listed else _bulk(self)

    def _placed(self, masses: Array, start: Array) -> Cells:
        layout = self.layout.content
        if layout.dense:
            return Table(masses, self.offset + start)
        steps = jnp.minimum(start[..., None] + jnp.arange(masses.shape[-1]), layout.span)
        return Atoms(self.offset[..., None] + layout.step * steps, masses)

    def describe(self) -> str:
        layout = self.layout.content
        if _input.is_traced(layout, self.own):
            return "traced"
        if self.own is not None and self.own.counts is not None:
            most = counted(int(np.sum(self.own.counts, axis=-1).max(initial=0)), "term")
            return f"up to {most}" if self.batch_shape else most
        return counted(layout.terms if layout.counts is None else layout.counts.sum(), "term")

    def table(self, size: int | None = None) -> Table:
        if size is not None:
            return super().table(size)
        law = self.snug()
        layout = law.layout.content
        width = min(layout.plan.bulk, int(layout.span) + 1)
        _check_work(layout.plan, layout.plan.bulk, "the table would have")
        if not layout.dense:
            width = _precision.check_width((width - 1) * int(layout.step) + 1)
            return _spread_out(_compiled_bulk(law), width)
        padded = in_haste(_compiled_bulk, law)
        assert isinstance(padded, Table)
        if width == padded.probs.shape[-1]:
            return padded
        if _input.is_off_host(padded) or padded.probs.size > _precision.CACHE_CELLS:
            return Table(padded.probs[..., :width], padded.offset)
        # Cut on the host, where each new length does not compile a program of its own.
        return Table(_input.on_device(np.asarray(padded.probs)[..., :width]), padded.offset)


def _check_work(plan: Plan, width: int, need: str) -> None:
    most = _WIDEST_IN_SINGLE if _precision.is_single() else _precision.max_cells()
    if width > most:
        raise ValueError(
            f"{need} {width:,} cells, above the limit of {most:,}; use a coarser unit{_precision.x64_remedy()}"
        )
    if plan.cells > _MOST_LEAF_CELLS:
        raise ValueError(
            f"the terms' ranges add to about {plan.cells:,}, above the limit of {_MOST_LEAF_CELLS:,}; "
            "use a coarser unit, or give equal terms once, with counts"
        )


def _bulk(law: Sum) -> Cells:
    plan = law.layout.content.plan
    _check_work(plan, plan.bulk, "the table would have")
    _input.check_entries("the batch of tables", *law.batch_shape, plan.bulk)
    # A product tree holds few large arrays at once, so twice the usual number of cells fits in the cache.
    together = max(1, 2 * _devices.working_cells() // max(plan.cells, plan.bulk))
    return law._placed(
        *map_batch_in_chunks(lambda member: sum_table(member.terms()), (law,), law.batch_shape, together)
    )


_compiled_bulk = kernel()(_bulk)


@kernel(1)
def _spread_out(atoms: Atoms, width: int) -> Table:
    offset = atoms.values[..., 0]
    cells = (atoms.values - offset[..., None]).reshape(-1, atoms.values.shape[-1])
    probs = jax.vmap(lambda cell, mass: jnp.zeros(width).at[cell].add(mass))(cells, atoms.probs.reshape(cells.shape))
    return Table(probs.reshape(*offset.shape, width), offset)
