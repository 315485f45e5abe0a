"""Reading what a traced program does."""

from collections.abc import Iterator

import jax
from jax.extend.core import Jaxpr, JaxprEqn, subjaxprs


def steps_of(program: Jaxpr) -> Iterator[JaxprEqn]:
    """The program's own steps, and those of the programs that it calls."""
    yield from program.eqns
    for inner in subjaxprs(program):
        yield from steps_of(inner)
    for step in program.eqns:
        # `dynamic_sum` and `linear_map` hold a jitted function of their operands, which `subjaxprs` does not see.
        if isinstance(called := step.params.get("term", step.params.get("forward")), jax.stages.Wrapped):
            yield from steps_of(jax.make_jaxpr(called)(*(operand.aval for operand in step.invars)).jaxpr)
