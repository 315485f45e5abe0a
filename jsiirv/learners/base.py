"""What a learner returns, and what the built-in ones share."""

import abc
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input
from jsiirv._chunks import map_batch_in_chunks
from jsiirv._pytree import index_batch, pytree
from jsiirv.histogram import Histogram, as_histogram, in_bucket
from jsiirv.laws.base import Law
from jsiirv.laws.ranges import poisoned_law
from jsiirv.status import Status


@pytree
class Fit:
    """A learnt `law` and its `status`. Where the status is not `OK`, the law is NaN."""

    law: Law
    status: Array

    def __getitem__(self, index: Any) -> "Fit":
        """Index the batch axes as NumPy would."""
        return index_batch(self, self.law.batch_shape, index)

    def __repr__(self) -> str:
        if _input.is_traced(self):
            return f"Fit({self.law!r})"
        if self.law.batch_shape:
            return f"Fit({self.law!r}, {np.count_nonzero(self.status)} failed)"
        status = Status(int(self.status))
        if status:
            return f"Fit({status.name}: {status.advice})"
        return f"Fit({self.law!r} with mean {self.law.mean():.6g} and standard deviation {self.law.std():.4g})"


AnyLearner = Callable[[Array, Histogram], Law | Fit]


def fit_one(learner: AnyLearner, key: Array, data: Histogram) -> Fit:
    """Run any learner on one histogram, and see that its status tells the truth."""
    result = learner._fit(key, data) if isinstance(learner, Learner) else learner(key, data)
    fit = result if isinstance(result, Fit) else Fit(result, jnp.asarray(Status.OK))
    if not isinstance(fit.law, Law):
        raise TypeError(f"learner returned a {type(fit.law).__name__}; return a law, such as js.table(...)")
    if fit.law.batch_shape:
        raise ValueError(f"learner returned a batch {fit.law.batch_shape} of laws for one histogram; return one")
    status = jnp.where((fit.status == Status.OK) & ~fit.law._valid(), Status.NOT_A_NUMBER, fit.status)
    status = jnp.where(data.total > 0, status, Status.BAD_DATA).astype(jnp.int32)
    return Fit(poisoned_law(fit.law, status == Status.OK), status)


def fit_batch(learner: AnyLearner, key: Array, data: Histogram) -> Fit:
    batch = data.batch_shape
    keys = jax.random.split(key, batch) if batch else key
    return map_batch_in_chunks(functools.partial(fit_one, learner), (keys, data), batch)


_compiled_fit = jax.jit(fit_batch, static_argnums=0)


class Learner(abc.ABC):
    """The base of the built-in learners. Each ignores empty cells, which in trials reveal the target's range."""

    @abc.abstractmethod
    def _fit(self, key: Array, data: Histogram) -> Law | Fit:
        """For one histogram, which may be bad: `fit_one` reports that."""

    def __call__(self, key: Array, histogram: Any) -> Fit:
        return _compiled_fit(self, _input.as_key(key), in_bucket(as_histogram("histogram", histogram)))

    def _settle(self, **checked: Any) -> None:
        """Store checked settings as plain numbers, so that equal learners compile once."""
        for name, value in checked.items():
            object.__setattr__(self, name, value)


def as_learner(learner: Any) -> AnyLearner:
    if isinstance(learner, type):
        raise TypeError(f"learner is the class {learner.__name__}; call it first, with its settings")
    if not callable(learner):
        raise TypeError(
            f"learner must be an object from js.learners or a function (key, histogram) -> law, not {learner!r}"
        )
    return learner
