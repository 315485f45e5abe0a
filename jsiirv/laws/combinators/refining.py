"""The answers of a mixture's components, each only as accurate as the mixture's own answer needs.

They are first read off the components' tables, whose errors are absolute. A component is then asked itself only where
its weight times that error could move the mixture's answer.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._xla.fusion import any_member, cpu_barrier
from jsiirv.laws.contract import Contract
from jsiirv.laws.families.cells import Cells
from jsiirv.numerics.bands import tolerance
from jsiirv.numerics.floats import difference
from jsiirv.numerics.passes import in_passes
from jsiirv.numerics.scaled import Depth, Quantity, Scaled

_FEW_QUERIES = 8


def sides_of(law: Contract, x: Array, quantity: Quantity, depth: Depth) -> Scaled:
    """`[2, queries]`: the lower and upper tail or excess, or the mass twice."""
    if quantity == Quantity.MASS:
        return Scaled.stack([law.member_mass(x, depth)] * 2)
    return Scaled.stack(
        law.member_tails(depth)(x) if quantity == Quantity.TAILS else [*map(Scaled.plain, law.member_excesses(x))]
    )


def tables_if(law: Contract, wanted: Array) -> tuple[Contract, Contract] | None:
    """`member_rough`; or if no member wants that, tables with no mass."""
    # Jitted, so that finding its shapes and running it share one trace.
    tables = jax.jit(lambda law: law.member_rough())
    if (shapes := jax.eval_shape(tables, law)) is None:
        return None
    return lax.cond(any_member(wanted), tables, lambda _: jax.tree.map(jnp.zeros_like, shapes), law)


def _read(table: Cells, x: Array, quantity: Quantity) -> Array:
    """The sides `[2, queries]`. For a few queries, a pass for each is quicker than running sums."""
    if quantity == Quantity.MASS or len(x) > _FEW_QUERIES:
        return sides_of(table, x, quantity, Depth.FLOAT).value()
    ends = table.cell_values()[jnp.array([0, -1])]
    # Distances are counted from the first cell, and those of a far query are put right afterwards.
    near = jnp.clip(x, ends[0] - 1, ends[1])
    beyond = cpu_barrier(difference(table.cell_values(), ends[0])) - cpu_barrier(difference(near, ends[0]))[:, None]
    if quantity == Quantity.TAILS:
        return jnp.stack([jnp.sum(table.probs * side, axis=1) for side in (beyond <= 0, beyond > 0)])
    sums = jnp.stack([jnp.sum(table.probs * jnp.maximum(side * beyond, 0), axis=1) for side in (-1, 1)])
    return sums + table.probs.sum() * jnp.maximum(difference(x, near) * jnp.array([[1], [-1]]), 0)


def roughly(law: Contract, tables: tuple[Cells, Cells], x: Array, quantity: Quantity) -> tuple[Array, Array]:
    """From `member_rough`, the sides `[2, queries]`, and bounds on their errors."""
    answers, errors = (_read(table, x, quantity) for table in tables)
    (low, high), errors = law.member_ends(), lax.stop_gradient(errors)
    # The two sides have a known sum or difference, so the larger is as accurate as the smaller.
    error = jnp.where(answers[0] < answers[1], errors[0], errors[1])
    error = jnp.minimum(error, _precision.table_error() / 5) if quantity == Quantity.TAILS else error
    left_out = _precision.NEGLIGIBLE_MASS * (high - low if quantity == Quantity.EXCESSES else 1)
    inside = (x >= low + (quantity == Quantity.EXCESSES)) & (x <= high - (quantity != Quantity.MASS))
    # A table with no mass says nothing.
    most = abs(difference(x, low)) + abs(difference(x, high)) if quantity == Quantity.EXCESSES else 1
    return answers, jnp.where(tables[0].probs.max() == 0, most, jnp.where(inside, error + left_out, 0))


def needing_refinement(weights: Array, answers: Array, errors: Array) -> Array:
    """From `answers[components, 2, queries]` and `errors[components, queries]`, where to ask a component itself."""
    weights, answers = lax.stop_gradient((weights[:, None], answers))
    least = jnp.sum(weights[:, None] * jnp.maximum(answers - errors[:, None], 0), axis=0).min(axis=0)
    allowed, moves = tolerance() * least * -jnp.log(jnp.clip(least, 1e-30, 0.36)), weights * errors
    return (errors > 0) & (moves.sum(axis=0) >= allowed) & (moves >= allowed / len(weights))


def refined(law: Contract, rough: Array, needed: Array, x: Array, quantity: Quantity, depth: Depth) -> Scaled:
    """One component's sides. Where it is not `needed`, it is asked outside every support, which costs nothing."""
    asked = jnp.where(needed, x, -_precision.largest_value() - 1)
    found = in_passes(lambda _, given: sides_of(*given, quantity, depth), needed.any(), (law, asked))
    return Scaled.where(needed, found, Scaled.plain(rough))
