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
from jsiirv.trials.experiment import Design, Experiment, trial

# A learner that calls back into Python is recognised by the errors of this many trials.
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


def _program(design: Design, key: Array) -> str:
    """A digest of what a learner and a metric compute, which is the same in every process."""
    experiment = design.experiment(key)
    arguments = experiment, *jax.eval_shape(lambda given: given.drawn(np.int32(0)), experiment)
    # JAX keeps its traces for as long as their function lives, so a new function lets them go with this call.
    outcome = jax.jit(lambda *given: Experiment.outcome(*given))
    text = outcome.lower(*arguments).as_text()
    if "callback" in text:
        return digest(*(trial(experiment, np.int32(index)).errors for index in range(_PROBES)))
    return digest(text, *jax.tree.leaves(design.scoring), *_constants(jax.make_jaxpr(outcome)(*arguments)))


def identity(key: Array, targets: dict[str, Law], designs: dict[tuple[str, str], Design]) -> dict[str, object]:
    """Its keys are the words with which a checkpoint names a difference. Those of digests start with "the"."""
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
