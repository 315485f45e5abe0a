"""Estimators that JAX cannot trace, which run on the host between compiled steps."""

import dataclasses
import logging
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jsiirv import _devices, _input
from jsiirv._chunks import map_batch_in_chunks
from jsiirv._input import ArrayLike
from jsiirv._programs import kernel
from jsiirv._sizes import next_power_of_two
from jsiirv._staging import shapes_of
from jsiirv._trees import reshape_batch
from jsiirv.histogram import Histogram
from jsiirv.laws.families.atoms import Atoms, checked_atoms, merged_on_host
from jsiirv.learners.base import Fit, Learner
from jsiirv.numerics.scaled import Scaled
from jsiirv.simulation.collecting import progress_bar
from jsiirv.simulation.study import HostStep
from jsiirv.status import Status

# Fits are padded to at least this many values, and to a power of two, so that few programs score them.
_LEAST_VALUES = 256
# Scores one trial from its context, its histogram and its fit. It is a pytree.
Score = Callable[[Any, Histogram, Fit], Any]


@dataclasses.dataclass(frozen=True)
class OnHost(Learner):
    """Any NumPy, SciPy or scikit-learn estimator, as a learner that competes on the same draws.

    `learn`, `run_trials`, `sweep`, `sample_complexity` and `check_fit` call it between their compiled steps, so it does
    not work under `jit`, `vmap` or `grad`, nor inside `simulate`. An exception fails that trial alone, with the status
    `LEARNER_RAISED`. The first of each kind is logged, with its traceback, by the logger "jsiirv".

    Args:
        function: `function(values, counts)` gets the distinct values that occurred, in order, and their counts, as
            NumPy integers. It returns values and their masses, as `js.atoms` takes them. To be replayed or resumed, it
            must give the same result for the same data, so seed any generator inside it.

    Raises:
        TypeError: if `function` cannot be called.

    Example:
        >>> import numpy as np, jsiirv as js
        >>> def add_one(values, counts):
        ...     return np.arange(4), np.bincount(values, counts, minlength=4) + 1
        >>> print(js.learn([0, 0, 0, 2], js.learners.OnHost(add_one)).law.pmf([0, 1, 2]))
        [0.5   0.125 0.25 ]
    """

    function: Callable[[np.ndarray, np.ndarray], tuple[ArrayLike, ArrayLike]]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"function must be a function (values, counts) -> (values, masses), not {self.function!r}")

    def fit_histogram(self, key: Array, data: Histogram) -> Fit:
        return self._fit_batch(key, data)

    def _fit_batch(self, key: Array, data: Histogram) -> Fit:
        require_host(data)
        batch, members = data.batch_shape, math.prod(data.batch_shape)
        with progress_bar(members) as bar:
            fits = self._fits(reshape_batch(jax.device_get(data), batch, (members,)), set(), bar.update)
        with _input.kept_concrete():
            return jax.device_put(reshape_batch(fits, (members,), batch), _devices.home_of(data))

    def _fits(self, data: Histogram, logged: set[type], tick: Callable[[], object] = lambda: None) -> Fit:
        """To a vector of histograms, with NumPy arrays throughout."""
        found, status = [], np.zeros(len(data.counts), np.int32)
        for place, (values, counts) in enumerate(zip(data.values, data.counts, strict=True)):
            law, status[place] = self._fit(values[counts > 0], counts[counts > 0], logged)
            found.append(law)
            tick()
        return _stacked(found, status)

    def _fit(self, values: Any, counts: Any, logged: set[type]) -> tuple[Any, Status]:
        if not len(values):
            return None, Status.BAD_DATA
        try:
            result = self.function(values.astype(np.int64), counts.astype(np.int64))
            if not isinstance(result, tuple | list) or len(result) != 2 or np.ndim(result[1]) != 1:
                raise TypeError("the function must return a vector of values and a vector of their masses")
            return merged_on_host(*jax.device_get(checked_atoms(*result))), Status.OK
        except Exception as error:
            if type(error) not in logged:
                logged.add(type(error))
                logging.getLogger("jsiirv").warning("A fit by %r failed.", self.function, exc_info=True)
            return None, Status.LEARNER_RAISED


def require_host(*given: object) -> None:
    message = "js.learners.OnHost needs plain numbers; use it outside jit, vmap, grad and simulate"
    _input.require_concrete(given, message, TypeError)


def _stacked(laws: list[tuple[np.ndarray, np.ndarray] | None], status: np.ndarray) -> Fit:
    width = next_power_of_two(max([_LEAST_VALUES, *(len(law[0]) for law in laws if law)]))
    _input.check_entries("the fits", len(laws), width)
    values, masses = np.zeros((len(laws), width), np.int64), np.full((len(laws), width), np.nan)
    for row, law in enumerate(laws):
        if law:
            values[row], masses[row] = law[0][-1], 0
            values[row, : len(law[0])], masses[row, : len(law[0])] = law
    # The scales are kept even if no mass needs one, so that all fits have one structure.
    scaled = Scaled(*map(_input.narrowed, _input.split_masses(masses)))
    return Fit(Atoms(_input.narrowed(values), _input.narrowed(masses), scaled), status)  # type: ignore[arg-type]


def host_step(learner: OnHost, score_for: Callable[[Fit], Score], context: object, data: Histogram) -> HostStep:
    """Fit and score the trials of a study that gives a context and a histogram for each, shaped like these.

    `score_for` gets the shapes of one fit.
    """
    logged = set[type]()

    def one_of(fits: Fit) -> Fit:
        return shapes_of(jax.tree.map(lambda leaf: leaf[0], fits))

    blank = one_of(_stacked([None], np.zeros(1, np.int32)))
    shapes = jax.eval_shape(lambda score, *given: score(*given), score_for(blank), context, data, blank)

    def wanted(rows: np.ndarray, own: jax.ShapeDtypeStruct) -> np.ndarray:
        if rows.shape[1:] != own.shape:
            raise ValueError(
                "what is recorded has the shape of a fit's own arrays, and fits from the host differ in size; record "
                "trial.fit.law.pmf(x) at values of your choice"
            )
        return rows

    def finish(part: tuple[object, Histogram]) -> object:
        fits, count = learner._fits(part[1], logged), len(part[1].counts)
        rows = np.minimum(np.arange(next_power_of_two(count)), count - 1)
        results = _on_each(score_for(one_of(fits)), *jax.tree.map(lambda leaf: leaf[rows], (*part, fits)))
        return jax.tree.map(lambda leaf, own: wanted(leaf[:count], own), jax.device_get(results), shapes)

    return HostStep(finish, shapes)


@kernel()
def _on_each(score: Score, context: object, data: Histogram, fits: Fit) -> object:
    return map_batch_in_chunks(score, (context, data, fits), data.batch_shape)
