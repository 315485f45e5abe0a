"""Reading what a traced program does."""

from collections.abc import Iterator
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn

from jsiirv import _devices


def steps_of(program: Jaxpr) -> Iterator[JaxprEqn]:
    """The program's own steps, and those of the programs that it calls on this kind of device."""
    for step in program.eqns:
        yield step
        for called in _called_by(step):
            yield from steps_of(getattr(called, "jaxpr", called))


def _called_by(step: JaxprEqn) -> list[Any]:
    if "branches_platforms" in step.params:
        # The branch for a CPU comes first, and the default last.
        return [step.params["branches"][0 if _devices.on_cpu() else -1]]
    # `dynamic_sum` and `linear_map` hold a jitted function of their operands.
    if isinstance(called := step.params.get("term", step.params.get("forward")), jax.stages.Wrapped):
        return [jax.make_jaxpr(called)(*(operand.aval for operand in step.invars))]
    return [parameter for parameter in jax.tree.leaves(step.params) if hasattr(parameter, "eqns")]
