"""The outcome of a run of trials, and one trial in full."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input
from jsiirv._input import ArrayLike, nan_unless
from jsiirv._programs import kernel
from jsiirv._trees import pytree
from jsiirv.histogram import Histogram
from jsiirv.laws.law import Law
from jsiirv.learners.base import Fit
from jsiirv.status import Status
from jsiirv.trials.estimate import Estimate, estimate


@pytree
class Trial:
    """All of one trial, as `record` is given it and as `Trials.replay` returns it.

    Attributes:
        target: the law that it drew from.
        data: the `Histogram` that was drawn.
        fit: the learner's `Fit`.
        key: the key that the learner was given, which is independent of the target and the data. For other random
            numbers, fold something into it.
        error: the metric's value, or NaN if the trial failed.

    Example:
        >>> import jax, jsiirv as js
        >>> key, coin, learner = jax.random.key(0), js.table([0.5, 0.5]), js.learners.Empirical()
        >>> trial = js.run_trials(key, coin, learner, samples=100, trials=10).replay(3)
        >>> print(trial.data.total, jax.numpy.isclose(js.tv(trial.fit.law, trial.target), trial.error))
        100 True
    """

    target: Law
    data: Histogram
    fit: Fit
    key: Array
    error: Array

    def __repr__(self) -> str:
        error = f", error {self.error:.4g}" if _input.can_show(self, self.error.shape) else ""
        return f"Trial({self.target!r}, {self.data!r}, {self.fit!r}{error})"


@pytree
class Trials:
    """The error and the status of each trial, from `run_trials` or from one cell of a sweep.

    Attributes:
        errors: `[..., trials]`, after the target's batch axes. An error is NaN where the status is not `OK`.
        status: codes of `js.Status`, `[..., trials]`.
        recorded: a dict of what `record` returned, with arrays `[..., trials, ...]`.

    Example:
        >>> import jax, jsiirv as js
        >>> key, coin, learner = jax.random.key(0), js.table([0.5, 0.5]), js.learners.Empirical()
        >>> result = js.run_trials(key, coin, learner, samples=10_000, trials=100)
        >>> print(result.errors.shape, (result.status == js.Status.OK).all())
        (100,) True
    """

    errors: Array
    status: Array
    recorded: dict[str, Array] = dataclasses.field(default_factory=dict)

    def with_replay(self, replay: Callable[[Array, Array, Array], Trial]) -> Trials:
        # `replay` gets a member's number, a trial's, and its error. It is no field, so that a result stays a pytree of
        # its arrays alone, and two results have one structure.
        object.__setattr__(self, "_replay", replay)
        return self

    def replay(self, i: ArrayLike | tuple[ArrayLike, ...]) -> Trial:
        """Trial `i` again, with the same target, data and fit. It costs one trial, and a compilation the first time.

        Args:
            i: the trial's number. For a batch of targets, an index into `errors`: a tuple, or one flat number such as
                `errors.argmax()` gives. It may be traced.

        Returns:
            A `Trial`.

        Raises:
            IndexError: if a concrete `i` is out of range.
            ValueError: if the result was stored, copied, or passed into or out of `jit`, which keep only its arrays.

        Example:
            >>> import jax, jsiirv as js
            >>> key, coin, learner = jax.random.key(0), js.table([0.5, 0.5]), js.learners.Empirical()
            >>> result = js.run_trials(key, coin, learner, samples=2, trials=100)
            >>> print(result.replay(result.errors.argmax()).data.counts.max())
            2
        """
        if (replay := getattr(self, "_replay", None)) is None:
            raise ValueError(
                "this result holds only its arrays, since it was stored or has passed through a JAX transformation; "
                "call replay inside the jitted function, or on what run_trials or sweep returns for the same key"
            )
        shape = self.errors.shape
        places = [_input.as_integers("i", place)[0] for place in (i if isinstance(i, tuple) else (i,))]
        sizes = shape if isinstance(i, tuple) else (self.errors.size,)
        if len(places) != len(sizes) or any(place.ndim for place in places):
            raise IndexError(f"i must pick one trial out of {shape}; give one integer, or one for each axis")
        flat: Any = 0
        for place, size in zip(places, sizes, strict=True):
            if not _input.is_traced(place) and not -size <= place < size:
                raise IndexError(f"i is {i!r}, but the trials have shape {shape}")
            flat = flat * size + place % size
        member, index = (part.astype(np.int32) for part in divmod(flat, np.int32(shape[-1])))
        return replay(member, index, self.errors.reshape(-1)[flat])

    def success_rate(self, eps: ArrayLike, *, confidence: float = 0.95) -> Estimate:
        """The share of trials with an error of at most `eps`, and its exact (Clopper-Pearson) interval.

        A trial whose status is not `OK` counts as a failure.

        Args:
            eps: the largest error that counts as a success, `[...]`. It broadcasts against the targets' batch axes.
            confidence: that of the interval, a concrete number strictly between 0 and 1; by default 0.95.

        Returns:
            An `Estimate` whose arrays have the broadcast shape.

        Raises:
            ValueError: if `eps` is NaN or does not broadcast, or `confidence` is out of range.

        Example:
            >>> import jax, jsiirv as js
            >>> result = js.Trials(errors=jax.numpy.array([0.1, 0.2, 0.3, 0.4]), status=jax.numpy.zeros(4, int))
            >>> print(result.success_rate([0.25, 0.35]).estimate)
            [0.5  0.75]
        """
        bound = _input.as_floats("eps", eps)
        _input.check(bound == bound, "eps", bound, "it must be a number")
        _input.broadcast_batches(eps=bound.shape, trials=self.errors.shape[:-1])
        won, is_known = _successes(self.errors, self.status, _input.narrowed(bound))
        rate = estimate(won, confidence)
        return jax.tree.map(functools.partial(nan_unless, is_known), rate) if _input.is_traced(bound) else rate

    def __repr__(self) -> str:
        if not _input.can_show(self, self.errors.shape[:-1]):
            return f"Trials({self.errors.shape[-1]:,} trials, batch {self.errors.shape[:-1]})"
        good = np.asarray(self.status) == Status.OK
        mean = f"mean error {np.asarray(self.errors)[good].mean():.4g}, " if good.any() else ""
        return f"Trials({len(good):,} trials, {mean}{np.count_nonzero(~good):,} failed)"


@kernel()
def _successes(errors: Array, status: Array, eps: Array) -> tuple[Array, Array]:
    return (status == Status.OK) & (errors <= eps[..., None]), ~jnp.isnan(eps)
