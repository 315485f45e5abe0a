"""Scoring one fit: its error, its status, and whatever else the user records."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jsiirv import _devices, _input
from jsiirv._input import ArrayLike, nan_unless
from jsiirv._staging import staged
from jsiirv.distances import hellinger, kl, kolmogorov, tv
from jsiirv.histogram import Histogram
from jsiirv.laws.law import Law
from jsiirv.learners.base import Fit
from jsiirv.numerics.floats import as_float
from jsiirv.status import Status
from jsiirv.trials.results import Trial

Metric = Callable[[Law, Law], Array]
Record = Callable[[Trial], Mapping[Any, ArrayLike | None]]


class Outcome(NamedTuple):
    error: Array
    status: Array
    recorded: OrderedDict[str, Array]  # JAX would sort a plain dict's keys.


# From the learner's key, the histogram, the fit, and the target's bulk and law. It is a pytree.
Scorer = Callable[[Array, Histogram, Fit, Law, Law | None], Outcome]


class Measures(NamedTuple):
    metric: Metric
    record: Record | None

    @staticmethod
    def of(metric: Metric, record: Record | None = None) -> Measures:
        if not callable(metric):
            raise TypeError(f"metric must be a function of two laws, such as js.tv, not {metric!r}")
        if record is not None and not callable(record):
            raise TypeError(f"record must be a function from a trial to a dict of arrays, not {record!r}")
        return Measures(metric, record)

    @property
    def need_law(self) -> bool:
        """Total variation needs only the target's bulk, which is at hand. All else gets the law as it was given."""
        return self.metric is not tv or self.record is not None

    def error(self, fit: Fit, target: Law) -> Array:
        return nan_unless(fit.status == Status.OK, as_float(self.metric(fit.law, target)))

    def scorer(self, shapes: Callable[[], tuple[object, ...]], differentiable: bool) -> Scorer:
        """Users' functions are traced now, for arguments of these shapes, with the present values of what they read."""
        if self.record is None and any(self.metric is own for own in (tv, kolmogorov, hellinger, kl)):
            return Partial(_outcome, Partial(self.metric), None)
        return staged(Partial(_outcome, *self), *shapes(), differentiable=differentiable)


@_devices.in_own_settings
def _outcome(
    metric: Metric, record: Record | None, key: Array, data: Histogram, fit: Fit, bulk: Law, law: Law | None
) -> Outcome:
    target, is_tv = bulk if law is None else law, getattr(metric, "func", metric) is tv
    if isinstance(found := metric(fit.law, bulk if is_tv else target), Mapping):
        raise TypeError(
            "metric must give one number; for more measures give record=, a function from a trial to a dict"
        )
    error = jnp.asarray(_input.as_floats("the metric's result", found))
    if error.shape:
        raise ValueError(
            f"metric must give one number for two laws, but gave shape {error.shape}; for more use record="
        )
    status = jnp.where((fit.status == Status.OK) & jnp.isnan(error), Status.NOT_A_NUMBER, fit.status)
    status = jnp.where(bulk.member_is_valid(), status, Status.BAD_TARGET).astype(jnp.int32)
    error = nan_unless(status == Status.OK, error)
    return Outcome(error, status, _as_recorded({} if record is None else record(Trial(target, data, fit, key, error))))


def _as_recorded(given: object) -> OrderedDict[str, Array]:
    if not isinstance(given, Mapping):
        raise TypeError(f"record must return a dict of arrays, but returned a {type(given).__name__}")
    if len({str(name) for name in given}) < len(given):
        raise ValueError("record returned two names that are the same as text; rename one")
    named = ((str(name), value) for name, value in given.items() if value is not None)
    return OrderedDict((name, jnp.asarray(_input.as_numbers(f"recorded[{name!r}]", value))) for name, value in named)
