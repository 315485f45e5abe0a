"""Many independent trials of any function of a key."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array

from jsiirv import _input
from jsiirv._staging import Staged, staged
from jsiirv._trees import pytree
from jsiirv.simulation.checkpoint import Checkpoint
from jsiirv.simulation.identity import results_digest, study_digest, surroundings
from jsiirv.simulation.run import Run
from jsiirv.simulation.workers import as_workers


@pytree
class _Simulation:
    key: Array
    function: Staged

    def prepared(self, member: Array) -> None:
        return None

    def trial(self, prepared: None, index: Array) -> list[Array]:
        # NumPy cannot hold keys, so they travel as their words.
        leaves = jax.tree.leaves(self.function(jax.random.fold_in(self.key, index)))
        return [jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in leaves]


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def simulate[T](
    key: Array,
    function: Callable[[Array], T],
    *,
    trials: int,
    chunk: int | None = None,
    devices: Sequence[jax.Device] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> T:
    """Call `function(key)` with a fresh key for each trial, and stack what it returns along a new first axis.

    The function is compiled once, and runs on many trials at a time, in bounded memory. A long run shows its progress.
    This works under `jit`, `vmap` and `grad`. A derivative holds the keys fixed, so it does not see how a parameter
    moves discrete draws; for that, use `expected_error`.

    Args:
        key: trial i gets this key folded with i, whatever `trials`, `chunk` and `devices` are.
        function: a pure function of one key that JAX can trace. It may return any pytree of arrays, such as a number, a
            dict, a law or a fit.
        trials: how many to run; concrete.
        chunk: how many trials a device runs at once, which bounds the memory. By default it suits the device and the
            function.
        devices: those that share the trials, such as `jax.devices()`. By default, where the key and the function's
            arrays lie.
        checkpoint: a file in which progress is saved, and from which the same call resumes. By default there is none.

    Returns:
        What `function` returns, with a first axis of length `trials` on every array.

    Raises:
        TypeError: if `function` cannot be called or traced, or returns no array; or if there is a checkpoint under
            `jit`, `vmap` or `grad`.
        ValueError: if there are over 2**28 trials or 2**31 - 1 numbers in the results, or the checkpoint is refused.

    Example:
        >>> import jax, jsiirv as js
        >>> die = js.table([1 / 6] * 6, offset=1)
        >>> has_a_six = js.simulate(jax.random.key(0), lambda key: die.sample(key, 4).max() == 6, trials=100_000)
        >>> print(f"{js.estimate(has_a_six).estimate:.2f}")
        0.52
    """
    key, trials, workers = _input.as_key(key), _input.as_size("trials", trials), as_workers(chunk, devices)
    if not callable(function):
        raise TypeError(f"function must be a function of one key, not {function!r}")
    study = _Simulation(key, staged(function, key))
    shapes, structure = jax.tree.flatten(study.function.shapes())
    if not shapes:
        raise TypeError("function returned no array; return a number, or a dict or a tuple of arrays")
    run, store = Run(study, 1, trials, workers), None
    if checkpoint is not None:
        if run.is_traced:
            raise TypeError("a checkpoint is written by the host; call simulate outside jit, vmap and grad")
        names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(study.function.shapes())]
        settings = {"trials": trials} | surroundings(key, run.is_cpu)
        settings |= {"the function": study_digest(study) or results_digest(study, 1)}
        files = [f"result-{number}" for number in range(len(names))]
        store = Checkpoint(checkpoint, "simulation", settings | {"results": names}, files)
    leaves = [
        jax.random.wrap_key_data(leaf, dtype=own.dtype) if _is_key(own) else leaf
        for leaf, own in zip(run.results(store), shapes, strict=True)
    ]
    return jax.tree.unflatten(structure, leaves)
