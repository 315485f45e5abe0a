"""The table of a sum: its light terms by the quickest route that is accurate, and then its few heavy ones by shifts.

A smooth sum needs few frequencies, which power sums give for narrow terms and a sparse spectrum for wide ones. The
product tree serves every sum.
"""

import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._xla.dividing import normalised
from jsiirv._xla.indexing import lookup
from jsiirv._xla.reducing import over_values
from jsiirv.numerics.dynamic_sum import dynamic_sum
from jsiirv.numerics.floats import with_value
from jsiirv.sums.convolution import NOISE_FLOOR
from jsiirv.sums.plan import Plan
from jsiirv.sums.power_sums import by_power_sums, orders_for
from jsiirv.sums.product_tree import centred_start, tree_table
from jsiirv.sums.sparse_spectrum import by_sparse_spectrum, may_be_sparse
from jsiirv.sums.terms import Terms


def sum_table(terms: Terms) -> tuple[Array, Array]:
    """The masses of the bulk, and the value of the first cell."""
    masses, start, _ = _light_table(terms, tilted=False)
    (masses,), start = _with_heavy_terms(terms, masses[None], start, terms.layout.plan.bulk)
    return normalised(masses), start


def noisy_table(terms: Terms, *, tilted: bool) -> tuple[Array, Array, Array]:
    """As `sum_table`, and a bound on each cell's error. `tilted` terms are not those that the plan was made for."""
    plan, totals = terms.layout.plan, over_values(jnp.add, terms.probs())
    changes = totals - lax.stop_gradient(totals)
    terms = terms._replace(mantissas=terms.mantissas / (1 + changes))
    masses, start, level = _light_table(terms, tilted=tilted)
    both = jnp.stack([masses, _noise(plan, lax.stop_gradient(masses), level)])
    (masses, noise), start = _with_heavy_terms(terms, both, start, plan.tilted_bulk if tilted else plan.bulk)
    # A table is blind to a change in a row's total, which a derivative may make.
    return masses * jnp.exp(terms.total(jnp.log1p(changes))), start, lax.stop_gradient(noise)


def _light_table(terms: Terms, *, tilted: bool) -> tuple[Array, Array, Array]:
    """The masses, the value of the first cell, and a bound on the error in any cell."""
    plan = terms.layout.plan
    width = plan.light.width if tilted else min(plan.light.width, plan.bulk)

    def by_tree(_: Array, given: tuple[Terms, Array]) -> Array:
        masses, own_start = tree_table(given[0].probs(), given[0].layout, width)
        return lookup(masses, given[1] - own_start + jnp.arange(width))

    def unless_accurate(masses: Array, start: Array, is_accurate: Array) -> Array:
        others = jnp.nan if plan.is_hasty else dynamic_sum(by_tree, ~is_accurate, (terms, start))
        return jnp.where(is_accurate, masses, others)

    noise = jnp.zeros(())
    # A bulk that is far narrower than the range is that of rare events, for which the series does not converge.
    if width == plan.light.width and (orders := orders_for(terms.layout)):
        masses, start, is_accurate = by_power_sums(terms, orders, width)
        masses = unless_accurate(masses, start, is_accurate)
    elif may_be_sparse(plan, len(terms.mantissas)):
        masses, start, is_accurate, noise = by_sparse_spectrum(terms, width)
        masses, noise = unless_accurate(masses, start, is_accurate), jnp.where(is_accurate, noise, 0)
    else:
        masses, start = tree_table(terms.probs(), terms.layout, width)
    masses = normalised(with_value(jnp.maximum(masses, 0), masses))
    of_tree = _roundings(plan) * _precision.epsilon() * lax.stop_gradient(masses).max()
    return masses, start, jnp.where(noise > 0, noise, of_tree)


def _noise(plan: Plan, masses: Array, level: Array) -> Array:
    """A bound on the error in each cell of the light terms' table, where none is above `level`."""
    cells = jnp.arange(len(masses))
    mean = jnp.sum(masses * cells)
    variance = jnp.sum(masses * (cells - mean) ** 2) + _precision.table_error() * plan.widest_light**2
    # Far from the mean, the true mass is small by Bernstein's inequality, so the error is at most the cell itself.
    gap = abs(cells - mean)
    most = jnp.exp(-(gap**2) / (2 * variance + 2 / 3 * plan.widest_light * gap))
    return jnp.minimum(level, masses + most)


def _roundings(plan: Plan) -> float:
    """The error in a cell of the product tree, in roundings of the largest cell."""
    # With holes, each leaf's noise can stay where the law has no mass; split transforms keep 8 more bits.
    leaves = sum(block.rows for block in plan.blocks) if plan.holes else 0
    roundings = (NOISE_FLOOR + 10 + leaves) / (64 if plan.holes and _precision.is_single() else 1)
    return roundings + (4 * plan.copies**0.5 if any(block.powered for block in plan.blocks) else 0)


def _with_heavy_terms(terms: Terms, rows: Array, start: Array, width: int) -> tuple[Array, Array]:
    """Add the heavy terms to each of `rows[_, cells]`, and keep a window of this width.

    No transform spreads its noise over the valleys between their humps, so the tails there keep their accuracy.
    """
    plan, heavy = terms.layout.plan, terms.layout.heavy_rows
    cells = rows.shape[1] + plan.heavy_span
    if heavy is not None:

        def add_term(rows: Array, term: tuple[Array, Array]) -> tuple[Array, None]:
            padded = jnp.pad(rows, ((0, 0), (plan.widest, 0)))
            moved = (
                prob * lax.dynamic_slice_in_dim(padded, plan.widest - value, cells, axis=1)
                for prob, value in zip(*term, strict=True)
            )
            return sum(moved, jnp.zeros(())), None

        rows = jnp.pad(rows, ((0, 0), (0, plan.heavy_span)))
        rows = lax.scan(add_term, rows, (terms.probs().T[heavy], terms.values().T[heavy]))[0]
    elif cells == width:
        return rows, start
    # The window stays inside the exact span, which the plan only bounds.
    wanted = start + (centred_start(rows[0], width) if cells > width else 0)
    first = jnp.clip(wanted, 0, jnp.maximum(terms.layout.span + 1 - width, 0))
    padded = jnp.pad(rows, ((0, 0), (width, width)))
    return lax.dynamic_slice_in_dim(padded, width + first - start, width, axis=1), first
