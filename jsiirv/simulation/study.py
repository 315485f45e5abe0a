"""What the engine runs, and the compiled steps in which it runs it."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jsiirv._chunks import among_devices, map_in_chunks
from jsiirv._programs import kernel


class Study(Protocol):
    """A pytree that has members, each of which has trials. A trial's result depends only on those two numbers."""

    def prepared(self, member: Array) -> Any:
        """The work that one member's trials share."""

    def trial(self, prepared: Any, index: Array) -> Any:
        """Any pytree of arrays."""


class HostStep(NamedTuple):
    """Work that JAX cannot trace, which turns a study's results into the final ones, some trials at a time."""

    finish: Callable[[Any], Any]
    shapes: Any  # Of one trial's final results.


class Block(NamedTuple):
    """The trials that one call of a compiled program runs, on all its devices together."""

    members: int
    trials: int  # Of each member. If there are several members, that is all their trials, and perhaps some more.


@kernel()
def one_trial(study: Study, prepared: Any, index: Array) -> Any:
    return study.trial(prepared, index)


@kernel(3)
def prepare(study: Study, first: Array, last: Array, members: int) -> Any:
    """For that many members from `first` on, along a new axis if there are several. `last` stands for those past it."""
    if members == 1:
        return study.prepared(first)
    return map_in_chunks(lambda place: study.prepared(jnp.minimum(first + place.astype(first.dtype), last)), members)


@kernel(3)
def run_block(study: Study, prepared: Any, first: Array, block: Block) -> Any:
    """`[members, trials, ...]`, from trial number `first` on."""

    def run(shared: tuple[Any, object], numbers: tuple[Array, object]) -> Any:
        trials = jax.vmap(one_trial, (None, None, 0))
        if block.members > 1:
            return jax.vmap(trials, (None, 0, None), out_axes=1)(*shared[0], numbers[0])
        return jax.tree.map(lambda leaf: leaf[:, None], trials(*shared[0], numbers[0]))

    numbers = first + jnp.arange(block.trials, dtype=first.dtype)
    results = among_devices(run, ((study, prepared), ()), (numbers, numbers.shape))
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), results)
