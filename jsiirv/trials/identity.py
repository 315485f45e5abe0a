"""All that decides a sweep's results besides its grid, as plain data for a checkpoint to compare."""

from collections.abc import Iterator
from typing import Any

import jax
import jaxlib
import numpy as np
from jax import Array
from jax.extend.core import Literal

from jsiirv import _precision
from jsiirv._staging import digest
from jsiirv._trees import for_kernel
from jsiirv._version import __version__
from jsiirv.laws.law import Law
from jsiirv.trials.experiment import Design, trial

_PROBES = 16


def _constants(program: Any) -> Iterator[Any]:
    """Those of a jaxpr, closed or not, at any depth. JAX leaves the large ones out of a program's text."""
    yield from getattr(program, "consts", ())
    yield from (result.val for result in getattr(program, "jaxpr", program).outvars if isinstance(result, Literal))
    for step in program.eqns:
        yield from (operand.val for operand in step.invars if isinstance(operand, Literal))
        for inner in jax.tree.leaves(step.params):
            if hasattr(inner, "eqns"):
                yield from _constants(inner)


def _program(design: Design, key: Array) -> str:
    """A digest of what a learner and a metric compute."""
    experiment = design.experiment(key)
    inputs = jax.eval_shape(lambda experiment: experiment.drawn(np.int32(0)), experiment)
    outcome = jax.jit(lambda experiment, inputs: experiment.outcome(*inputs))
    text = outcome.lower(experiment, inputs).as_text()
    if "callback" in text:
        # What a callback computes cannot be read, so it is known by its results.
        return digest(*(trial(experiment, np.int32(index)).errors for index in range(_PROBES)))
    return digest(text, *jax.tree.leaves(design.scoring), *_constants(jax.make_jaxpr(outcome)(experiment, inputs)))


def identity(key: Array, targets: dict[str, Law], designs: dict[tuple[str, str], Design]) -> dict[str, Any]:
    programs: dict[str, list[str]] = {}
    for (_, learner), design in designs.items():
        programs.setdefault(learner, []).append(_program(design, key))
    generator = [str(jax.random.key_impl(key)), jax.config.jax_threefry_partitionable]
    return {
        "key": generator + jax.random.key_data(key).tolist(),
        "precision": _precision.float_type().name,
        "platform": jax.default_backend(),
        "version of": {"jsiirv": __version__, "jax": jax.__version__, "jaxlib": jaxlib.__version__},
        "the target": {label: digest(repr(law), *jax.tree.leaves(for_kernel(law))) for label, law in targets.items()},
        "the metric, or the learner": {label: digest(*parts) for label, parts in programs.items()},
    }
