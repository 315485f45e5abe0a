"""Building a compound law from users' laws."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._chunks import map_batch_in_chunks
from jsiirv._input import ArrayLike, Numbers
from jsiirv._programs import kernel
from jsiirv._sizes import bucket, next_power_of_two
from jsiirv.compounds.law import Compound, Part
from jsiirv.compounds.low_frequencies import frequencies_to_keep
from jsiirv.laws import queries
from jsiirv.laws.batched import concrete_ends, ends_of
from jsiirv.laws.combinators.affine import Affine
from jsiirv.laws.families.atoms import Atoms
from jsiirv.laws.families.binomial import Binomial, binomial
from jsiirv.laws.families.negative_binomial import NegativeBinomial
from jsiirv.laws.families.poisson import Poisson
from jsiirv.laws.families.table import Table
from jsiirv.laws.law import Law, as_law
from jsiirv.laws.ranges import poisoned_law
from jsiirv.numerics.scaled import Scaled
from jsiirv.sums.assembling import assembled
from jsiirv.sums.convolution import transform_size
from jsiirv.sums.law import Sum

KATZ = Poisson | Binomial | NegativeBinomial
# A law of vast support is listed this many times as far from its bulk as that is wide, or at least the second number.
_REACH_IN_BULKS, _LEAST_REACH = 24, 256
# The most values of a count that has no formula. Each costs a pass over the table.
_MOST_LISTED_COUNTS = 2**16
# A shortcut is taken if its error is this many times smaller than is promised.
_MARGIN = 100
# A claim is sparse if it has this many cells for each value that it can take.
_SPARSE = 8


@_input.builder
def compound(count: Law | ArrayLike, term: Law, *, size: int | None = None) -> Law:
    """The sum of `count` independent copies of the law `term`, such as a year's claims.

    With a Poisson, binomial or negative binomial count, its cost follows the width of its bulk, whatever the count. Any
    other count multiplies that by its own greatest value. Sums of such laws, as in CreditRisk+, cost little more than
    one.

    Args:
        count: a law on 0, 1, 2, ...; or integers, of any batch shape. Either may be traced.
        term: the law of one claim, of any kind. It may be negative.
        size: the least number of cells for the table. It is needed only if a law is traced, and then only for
            `table()`, or if the range of `term` or of a count without a formula is traced too. Draws, quantiles and
            distances are far quicker with it.

    Returns:
        A law whose batch shape is that of the two arguments, broadcast. A concrete integer count of a sum, a table or
        atoms gives a `Sum`.

    Raises:
        TypeError: `term` is not a law.
        ValueError: the count can be negative, a range is traced and there is no `size`, the values would not fit the
            integer type, or the batch shapes do not broadcast.

    Example:
        >>> import jsiirv as js
        >>> claims = js.compound(js.poisson(3.0), js.flat([1, 101], [1.0]))
        >>> print(f"{claims.mean():.1f} {claims.sf(500):.5f}")
        151.5 0.00309
    """
    term = as_law("term", term)
    size = None if size is None else _input.as_size("size", size, most=_precision.max_cells())
    if not isinstance(count, Law):
        number, good = _input.as_integers("count", count, counting=True)
        if not _input.is_traced(number) and (copies := _copies(np.asarray(number), term)) is not None:
            return copies
        count = binomial(count, 1.0)
    count = as_law("count", count)
    batch = _input.broadcast_batches(count=count.batch_shape, term=term.batch_shape)
    step = _common_factor(term)
    claim, least, cuts = _listed("term", term, size, step)
    count_cut: Numbers = np.full(1, _precision.SCALE_OF_ZERO)
    if not isinstance(count, KATZ):
        low, _ = ends_of(count, queries.support)
        good = _input.check(low >= 0, "count", low, "a count must be 0 or more: clip it, or shift it", verb="can be")
        count, _, count_cuts = _listed("count", count, size, 1)
        if count.probs.shape[-1] > _MOST_LISTED_COUNTS:
            raise ValueError(
                f"count would list {count.probs.shape[-1]:,} values, above the limit of {_MOST_LISTED_COUNTS:,}; "
                "use js.poisson, js.binomial or js.negative_binomial, or a mixture of compound laws of those"
            )
        count, count_cut = poisoned_law(count, good) if _input.is_traced(good) else count, count_cuts[..., 1:]
    xp = _input.namespace(cuts, count_cut)
    log_cuts = xp.concatenate([xp.broadcast_to(cuts, (*batch, 2)), xp.broadcast_to(count_cut, (*batch, 1))], axis=-1)
    law = sized((Part.of(count, claim, log_cuts, least, batch),), None if size is None else -(-size // step))
    return law if step == 1 else law * step


def sized(parts: tuple[Part, ...], size: int | None) -> Compound:
    """The sum of these parts, with a table of at least `size` cells, or of as many as a concrete law's bulk needs."""
    law = Compound(parts, None)
    if not _input.is_traced(law):
        with _input.kept_concrete():
            bulk, claims, possible, highest = _surveyed(law)
        # One transform has an error of about a rounding for each claim.
        is_many = not np.max(claims, initial=0) * _precision.epsilon() < _precision.table_error() / _MARGIN
        low, high = np.moveaxis(np.asarray(bulk, float), -1, 0)
        reach, largest = np.maximum(-low, high), _precision.largest_value()
        if (reach >= float(largest)).any():
            raise ValueError(f"the total would pass {largest}; use a coarser unit{_precision.x64_remedy()}")
        # A few lengths to an octave, so that few programs are compiled.
        needed = int(np.max(high - low, initial=0)) + 1
        size = size if size and size >= needed else bucket(needed, coarse_below=1024)
        few = next_power_of_two(int(np.max(possible, initial=1)))
        is_sparse = _SPARSE * few <= max(part.claim.probs.shape[-1] for part in parts)
        values = max(part.least + part.claim.probs.shape[-1] for part in parts) - min(part.least for part in parts)
        kept = frequencies_to_keep(float(np.max(np.asarray(highest), initial=0)), transform_size(size), values)
        law = Compound(parts, None, bulk, is_many, few if is_sparse else None, kept)
    return law if size is None or size > _precision.max_cells() else dataclasses.replace(law, size=transform_size(size))


@kernel()
def _surveyed(law: Compound) -> tuple[Array, ...]:
    """Each member's bulk, its mean number of claims, how many values one can take, and its highest frequency.

    A NaN member's bulk is 0, so that it spoils no other.
    """

    def of_member(member: Compound) -> tuple[Array, ...]:
        process, bulk = member.process(), jnp.stack(member.member_bulk()) * member.member_is_valid()
        possible = jnp.count_nonzero(process.claims.mantissa, axis=1).max()
        return bulk, process.counts.mean.sum(), possible, process.highest_frequency()

    return map_batch_in_chunks(of_member, (law,), law.batch_shape)


def padded_cells(cells: int) -> int:
    """One of a few lengths, so that few programs are compiled."""
    return bucket(_precision.check_width(cells), coarse_below=256)


def _copies(number: np.ndarray, term: Law) -> Law | None:
    """That many copies as a `Sum`, if the term's values are at hand."""
    if isinstance(term, Sum) and not _input.is_traced(term.own):
        mantissas, scales, values, counts, shift = term.as_given()
    elif isinstance(term, Table):
        mantissas, scales = term.cell_masses().take((..., None, slice(None)))
        scales, values, shift = None if term.scaled is None else scales, None, term.offset
        counts = np.ones(1, np.int64)
    elif isinstance(term, Atoms) and not _input.is_traced(term.values):
        mantissas, scales = term.cell_masses().take((..., None, slice(None)))
        scales, shift = None if term.scaled is None else scales, np.zeros((), int)
        values, counts = np.asarray(term.values, np.int64)[..., None, :], np.ones(1, np.int64)
    else:
        return None
    copies = _input.as_concrete_integers("the number of terms", number[..., None] * counts.astype(float), counting=True)
    law = assembled(mantissas, scales, values, copies)
    if _input.is_traced(shift):
        return law + jnp.where(
            abs(number * shift.astype(float)) < _precision.largest_value(), number * shift, _precision.bad_integer()
        )
    return law + number.astype(object) * np.asarray(shift).astype(object) if np.any(shift) else law


def _common_factor(law: Law) -> int:
    """Of all the values that a law lists, where those are concrete; or of those that a concrete table can take."""
    if isinstance(law, Atoms) and not _input.is_traced(law.values):
        values = np.asarray(law.values)
    elif isinstance(law, Table) and not _input.is_traced(law) and not _input.is_off_host(law):
        possible = np.asarray(law.cell_masses().mantissa if law.scaled is not None else law.probs) != 0
        if (possible[..., 1:] & possible[..., :-1]).any():
            return 1
        values = (np.asarray(law.offset)[..., None] + np.arange(possible.shape[-1]))[possible]
    elif isinstance(law, Affine) and not _input.is_traced(law.offset):
        values = np.append(np.asarray(law.offset), law.factor)
    elif isinstance(law, Sum) and not _input.is_traced(law.offset):
        values = np.append(np.asarray(law.offset), law.layout.content.step)
    else:
        return 1
    return max(int(np.gcd.reduce(values, axis=None)), 1)


def _listed(name: str, law: Law, size: int | None, step: int) -> tuple[Table, int, Numbers]:
    """The law in units of `step`, as a table on a range that includes 0, with the least value of that range.

    Last come the logs of the mass that the table lacks below and above, `[..., 2]`.
    """
    (first, last), is_whole = _range(name, law, size)
    least = min(first // step, 0) if name == "term" else 0
    cells = padded_cells(max(last // step, 0) - least + 1)
    batch, zero = law.batch_shape, _precision.SCALE_OF_ZERO
    offset = _input.on_device(np.full(batch, least))
    if isinstance(law, Table) and is_whole and step == 1 and np.all(np.asarray(law.offset) == first):

        def padded(array: Numbers, fill: float = 0) -> Numbers:
            ends = (max(first - least, 0), max(cells + least - last - 1, 0))
            with _input.kept_concrete(array):
                array = array[..., least - first :] if first < least else array
                xp = _input.namespace(array)
                return (
                    _input.on_device(xp.pad(array, [(0, 0)] * len(batch) + [ends], constant_values=fill))
                    if any(ends)
                    else array
                )

        scaled = None if law.scaled is None else Scaled(padded(law.scaled.mantissa), padded(law.scaled.scale))
        return Table(padded(law.probs), offset, scaled), least, np.full(2, zero)
    x = step * (least + np.arange(cells)).reshape(-1, *[1] * len(batch))
    with _input.kept_concrete(law):
        logs, probs = (jnp.moveaxis(found, 0, -1) for found in (law.logpmf(x), law.pmf(x)))
        # The plain masses keep the derivative at 0, and the logs what would underflow.
        is_small = (probs < jnp.finfo(probs.dtype).tiny / _precision.epsilon()) & (logs > -jnp.inf)
        scaled = Scaled.where(is_small, Scaled.from_log(jnp.where(is_small, logs, 0)), Scaled.plain(probs))
        cuts: Numbers = np.full(2, zero)
        if not is_whole:
            cuts = jnp.stack([law.logcdf(x[0] - 1), law.logsf(x[-1])], axis=-1).reshape(*batch, 2)
            cuts = jax.lax.stop_gradient(jnp.maximum(cuts, zero))
            # If the part that is cut off is not negligible, every answer would be wrong.
            is_held = cuts.max(axis=-1) < math.log(_precision.NEGLIGIBLE_MASS)
            _input.check(
                is_held,
                name,
                jnp.exp(cuts.max(axis=-1)),
                "give a larger size",
                verb="lies outside the table with probability",
            )
            probs, scaled = jax.tree.map(lambda leaf: _input.nan_unless(is_held[..., None], leaf), (probs, scaled))
    return Table(probs, offset, scaled), least, cuts


def _range(name: str, law: Law, size: int | None) -> tuple[tuple[int, int], bool]:
    """The values on which to list a law, and whether they are sure to hold all of it."""
    if isinstance(law, Table) and not _input.is_traced(law.offset):
        offsets = np.asarray(law.offset)
        first, last = (int(offsets.min()), int(offsets.max())) if offsets.size else (0, 0)
        return (first, last + law.probs.shape[-1] - 1), True
    if isinstance(law, Atoms) and not _input.is_traced(law.values):
        return (int(np.min(law.values)), int(np.max(law.values))), True
    if not _input.is_traced(law):
        ends = (concrete_ends(law, question) for question in (queries.support, queries.bulk))
        (low, high), (first, last) = ((int(np.min(least)), int(np.max(most))) for least, most in ends)
        reach = max(_REACH_IN_BULKS * (last - first), _LEAST_REACH)
        reach = min(reach, max(_MOST_LISTED_COUNTS - 1 - last, 0)) if name == "count" else reach
        return (max(low, first - reach), min(high, last + reach)), first - reach <= low and high <= last + reach
    if (known := law.listed_range()) is not None:
        return known, False
    if size is None:
        raise ValueError(
            f"the range of {name} is traced; give size=, a bound on the width of the total and on |{name}|"
        )
    return (-size, size), False
