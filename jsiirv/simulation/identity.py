"""All that decides a run's results, as plain data for a checkpoint to compare."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
from jax import Array
from jax.extend.core import Literal

from jsiirv import _devices, _precision
from jsiirv._jaxprs import steps_of
from jsiirv._staging import digest, shapes_of
from jsiirv._trees import for_kernel
from jsiirv._version import __version__
from jsiirv.simulation.run import Run
from jsiirv.simulation.study import HostStep, Study
from jsiirv.simulation.workers import Workers

# Python code cannot be inspected, so a study that runs some is recognised by the results of this many trials.
_PROBES = 16


def _constants(program: Any) -> Iterator[object]:
    """The constants of a jaxpr, closed or not, at any depth. JAX leaves the large ones out of a program's text.

    `staged` makes leaves of those at the top level only, and its description of the rest holds within one process only.
    """
    atoms = [*getattr(program, "jaxpr", program).outvars, *(atom for step in program.eqns for atom in step.invars)]
    yield from getattr(program, "consts", ())
    yield from (atom.val for atom in atoms if isinstance(atom, Literal))
    for parameter in jax.tree.leaves([step.params for step in program.eqns]):
        if hasattr(parameter, "eqns"):
            yield from _constants(parameter)


def program_digest(function: Callable[..., object], *arguments: object) -> str | None:
    """A digest of what a function computes, which is the same in every process. None if it calls back into Python."""
    # Read as if on one CPU, since a run may resume on other devices.
    shapes = shapes_of(for_kernel(arguments))
    with _devices.off_the_mesh(), _devices.own_settings(True):
        # JAX keeps its traces for as long as their function lives, so a new function lets them go with this call.
        traced = jax.jit(lambda *given: function(*given)).trace(*shapes)
        text = traced.lower().as_text()
        if any("callback" in step.primitive.name for step in steps_of(traced.jaxpr.jaxpr)):
            return None
    return digest(text, *jax.tree.leaves(for_kernel(arguments)), *_constants(traced.jaxpr))


def study_digest(study: Study) -> str | None:
    return program_digest(lambda own: own.trial(own.prepared(jnp.int32(0)), jnp.int32(0)), study)


def results_digest(study: Study, members: int, host: HostStep | None = None) -> str:
    """Of the first few trials, and at least one of each member."""
    parts = Run(study, members, max(_PROBES // max(members, 1), 1), Workers(_PROBES), host).parts()
    return digest(*jax.tree.leaves(list(parts)))


def surroundings(key: Array, is_cpu: bool) -> dict[str, object]:
    """Its keys are the words with which a checkpoint names a difference."""
    return {
        "key": [jax.config.jax_threefry_partitionable, *jax.random.key_data(key).tolist()],
        "precision": _precision.float_type().name,
        "platform": "cpu" if is_cpu else "accelerator",
        "version of": {"jsiirv": __version__, "jax": jax.__version__, "jaxlib": jaxlib.__version__},
    }
