"""Reading what a traced program does."""

from collections.abc import Iterator

import jax
from jax.extend.core import Jaxpr, JaxprEqn, subjaxprs


def steps_of(program: Jaxpr) -> Iterator[JaxprEqn]:
    """Its own, and those of the programs that it calls."""
    yield from program.eqns
    for inner in subjaxprs(program):
        yield from steps_of(inner)
    for step in program.eqns:
        # The library's own primitives hold jitted functions of their operands.
        if isinstance(called := step.params.get("term", step.params.get("forward")), jax.stages.Wrapped):
            yield from steps_of(jax.make_jaxpr(called)(*(operand.aval for operand in step.invars)).jaxpr)
