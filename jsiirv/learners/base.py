"""What a learner returns, and what the built-in ones share."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jsiirv import _devices, _input, _precision
from jsiirv._chunks import map_batch_in_chunks
from jsiirv._input import ArrayLike, nan_unless
from jsiirv._programs import kernel
from jsiirv._staging import is_settled, staged
from jsiirv._trees import index_batch, pytree, static
from jsiirv.histogram import Gapless, Histogram, as_histogram, in_bucket
from jsiirv.laws import queries
from jsiirv.laws.batched import of_members
from jsiirv.laws.law import Law
from jsiirv.laws.ranges import poisoned_law
from jsiirv.random.counts import halve
from jsiirv.status import Status

# Comparing all pairs of strides costs k**4.
LARGEST_K = 64

# What JAX raises when NumPy or Python asks a traced array for its numbers.
_NEEDS_NUMBERS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
Fitter = Callable[[Array, Histogram], "Fit"]


@pytree
class Fit:
    """A learnt `law` and its `status`. Where the status is not `OK`, the law is NaN.

    Indexing a batch of fits, as in `fit[0]`, indexes every attribute.

    Attributes:
        law: the learnt law, with the batch shape `[...]` of the data.
        status: `[...]`, codes of `Status`.
        stride: `[...]`, the stride found by a learner that looks for a lattice; else None.
        choice: `[...]`, the winner's index in `families` for a learner that chooses among several; else None.
        families: their names. `family` is the winner's.
        parameters: the fitted numbers by name, each `[...]` or `[..., n]`. It is empty if the law itself is all that
            was fitted.
        shares: `[..., families]`, how much of each family the fit holds, for a learner that blends them; else None.

    Example:
        >>> import jsiirv as js
        >>> fit = js.learn([3, 3, 3, 8], js.learners.Empirical())
        >>> print(fit.status == js.Status.OK, fit.law.pmf([3, 8]))
        True [0.75 0.25]
    """

    law: Law
    status: Array
    stride: Array | None = None
    choice: Array | None = None
    families: tuple[str, ...] = static(default=())
    parameters: dict[str, Array] = dataclasses.field(default_factory=dict)
    shares: Array | None = None

    @property
    def family(self) -> str | np.ndarray | None:
        """The winning family in words, or a NumPy array of them for a batch; None if there was no choice.

        The fit must be concrete.

        Example:
            >>> import jsiirv as js
            >>> js.Fit(js.table([0.5, 0.5]), status=0, choice=1, families=("narrow", "wide")).family
            'wide'
        """
        return None if self.choice is None else np.array(self.families, object)[np.asarray(self.choice)]

    def __getitem__(self, index: object) -> Fit:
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
        anchor, shift, variance = (part.item() for part in of_members(self.law, queries.moments))
        stride = "" if self.stride is None else f", stride {self.stride}"
        # Enough digits to place the mean well within a standard deviation, however large it is.
        digits = 4 + max(0, round(math.log10((abs(anchor) + 1) / (variance**0.5 + 1))))
        moments = f"mean {anchor + shift:.{min(digits, 17)}g}, standard deviation {variance**0.5:.4g}"
        return f"Fit({self._contents()}{stride}, {moments})"

    def _contents(self) -> str:
        if self.shares is None:
            return str(self.family or repr(self.law))
        parts = sorted(zip(np.asarray(self.shares).tolist(), self.families, strict=True), reverse=True)
        shown = [f"{name} {share:.0%}" for share, name in parts if round(100 * share)]
        return " + ".join(shown) if len(shown) > 1 else parts[0][1]


AnyLearner = Callable[[Array, Histogram], Law | Fit]


@_devices.in_own_settings
def fit_one(learner: AnyLearner, key: Array, data: Histogram) -> Fit:
    """Run any learner on one histogram. Bad data, a sample outside its domain and an invalid law set the status."""
    try:
        result = learner.fit_histogram(key, data) if isinstance(learner, Learner) else learner(key, data)
    except _NEEDS_NUMBERS as error:
        raise TypeError(
            "the learner needs its data as plain numbers, but JAX is tracing it; write it with jax.numpy, or give "
            "js.learners.OnHost(function), where function(values, counts) returns values and masses"
        ) from error
    except (TypeError, IndexError, AttributeError) as error:
        if not isinstance(learner, Learner):
            error.add_note(
                "A learner gets a key and a histogram. For one of values and counts, use js.learners.OnHost."
            )
        raise
    fit = result if isinstance(result, Fit) else Fit(result, jnp.asarray(Status.OK))
    if not isinstance(fit.law, Law):
        raise TypeError(f"learner returned a {type(fit.law).__name__}; return a law, such as js.table(...)")
    if fit.law.batch_shape:
        raise ValueError(f"learner returned a batch {fit.law.batch_shape} of laws for one histogram; return one")
    status = jnp.where((fit.status == Status.OK) & ~fit.law.member_is_valid(), Status.NOT_A_NUMBER, fit.status)
    if isinstance(learner, Learner):
        status = jnp.where(_outside(learner, data).any(), Status.OUT_OF_RANGE, status)
    status = jnp.where(data.total > 0, status, Status.BAD_DATA).astype(jnp.int32)
    return with_status(fit, status)


def with_status(fit: Fit, status: Array) -> Fit:
    """`fit` with this status, and with a law and numbers of NaN where that is not `OK`."""
    good = status == Status.OK

    def poisoned(numbers: Array) -> Array:
        return nan_unless(jnp.expand_dims(good, range(good.ndim, jnp.ndim(numbers))), jnp.asarray(numbers))

    parameters, shares = jax.tree.map(poisoned, (fit.parameters, fit.shares))
    return dataclasses.replace(
        fit, law=poisoned_law(fit.law, good), status=status, parameters=parameters, shares=shares
    )


def keys_for(key: Array, data: Histogram) -> Array:
    """One key for each histogram of the batch."""
    return jax.random.split(key, data.batch_shape) if data.batch_shape else key


@kernel()
def compiled_fit(fit: Fitter, key: Array, data: Histogram) -> Fit:
    return map_batch_in_chunks(fit, (keys_for(key, data), data), data.batch_shape)


def fit_batch(learner: AnyLearner, key: Array, data: Histogram) -> Fit:
    """Run any learner on each histogram. Given one alone, a user's function sees it as it is, concrete or traced."""
    if not data.batch_shape and not is_settled(learner):
        return fit_one(learner, key, data)
    return compiled_fit(fitter(learner, key, data.counts.shape[-1]), key, data)


def fitter(learner: AnyLearner, key: Array, cells: int, *, are_gapless: bool = False) -> Fitter:
    """`fit_one` with this learner as a pytree, which a jitted function can take as an argument."""
    if is_settled(learner):
        return Partial(_fit_gapless if are_gapless else fit_one, learner)
    return staged(Partial(fit_one, learner), key, histogram_shapes(cells))


def _fit_gapless(learner: AnyLearner, key: Array, data: Histogram) -> Fit:
    return fit_one(learner, key, Gapless(data.values, data.counts))


def histogram_shapes(cells: int) -> Histogram:
    column: Any = jax.ShapeDtypeStruct((cells,), _precision.int_type())
    return Histogram(column, column)


class Learner(abc.ABC):
    """The base of learners that have settings. A subclass writes `fit_histogram`, and may give `domain` and
    `fits_a_shape`.

    The base class checks the data, maps over batch axes and sets the status. An instance is static under `jax.jit`, so
    it must be hashable and must not change: make the subclass a frozen dataclass.

    Attributes:
        fits_a_shape: whether its family is all laws of a shape, such as all that fall; False unless the subclass sets
            it. `check_fit` then draws from a flat law, the least favourable one, and not from the fit.

    Example:
        A learner of laws on 0 and 1 that fall:

        >>> import dataclasses, jax.numpy as jnp, jsiirv as js
        >>> @dataclasses.dataclass(frozen=True)
        ... class FallingCoin(js.learners.Learner):
        ...     prior: float = 0.0
        ...     fits_a_shape = True
        ...
        ...     def domain(self):
        ...         return 0, 1
        ...
        ...     def fit_histogram(self, key, data):
        ...         heads = jnp.sum(data.values * data.counts)
        ...         chance = jnp.minimum((heads + self.prior) / (data.total + 2 * self.prior), 0.5)
        ...         return js.table(jnp.stack([1 - chance, chance]))
        >>> print(f"{js.learn([0, 0, 0, 1], FallingCoin(prior=1.0)).law.pmf(1):.3f}")
        0.333
    """

    fits_a_shape: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)

    @abc.abstractmethod
    def fit_histogram(self, key: Array, data: Histogram) -> Law | Fit:
        """The fit to one histogram, by steps that JAX can trace. A subclass writes this, and users call `js.learn`.

        It need not look for empty or bad data, or for samples outside `domain`: the caller reports those. It should
        ignore cells of count 0, which pad the histogram, and in trials reveal the target's range.

        Args:
            key: one random key.
            data: a `Histogram` without batch axes, with `values` and `counts` of shape `[cells]`. It may be traced.

        Returns:
            A law without batch axes; or a `Fit`, to give a status, parameters or a choice as well.

        Example:
            >>> import jax.numpy as jnp, jsiirv as js
            >>> class Mode(js.learners.Learner):
            ...     def fit_histogram(self, key, data):
            ...         return js.table([1.0]) + data.values[jnp.argmax(data.counts)]
            >>> print(js.learn([3, 3, 3, 8], Mode()).law.pmf([3, 8]))
            [1. 0.]
        """

    def domain(self) -> tuple[int | None, int | None]:
        """The least and greatest value that the settings allow. A sample outside them is refused.

        Concrete data then raise a `ValueError`, and traced data get the status `OUT_OF_RANGE`.

        Returns:
            Two plain integers, ends included, with None for an open end. By default both ends are open.

        Example:
            >>> import jax, jsiirv as js
            >>> class Die(js.learners.Learner):
            ...     def domain(self):
            ...         return 1, 6
            ...
            ...     def fit_histogram(self, key, data):
            ...         return data.law()
            >>> fit = jax.jit(lambda data: js.learn(data, Die()))(js.histogram([3, 3, 3, 8]))
            >>> js.Status(int(fit.status)).name
            'OUT_OF_RANGE'
        """
        return None, None

    def __call__(self, key: Array, histogram: ArrayLike | Histogram) -> Fit:
        """The same as `js.learn(histogram, self, key=key)`.

        Args:
            key: one random key.
            histogram: integer samples `[..., samples]`, or a `Histogram`, with or without batch axes.

        Returns:
            A `Fit` with batch shape `[...]`.

        Raises:
            ValueError: if concrete data are bad, or lie outside `domain`. Traced data set the status.

        Example:
            >>> import jax, jsiirv as js
            >>> print(js.learners.Empirical()(jax.random.key(0), [3, 3, 3, 8]).law.pmf([3, 8]))
            [0.75 0.25]
        """
        return checked_fit(self, _input.as_key(key), as_histogram("histogram", histogram))

    def _fit_batch(self, key: Array, data: Histogram) -> Fit:
        # The fits to checked histograms of any batch shape.
        return fit_batch(self, key, in_bucket(data))

    def _settle(self, **checked: object) -> None:
        """Store checked settings as plain numbers, so that equal learners compile once."""
        for name, value in checked.items():
            object.__setattr__(self, name, value)


def _outside(learner: Learner, data: Histogram) -> Array:
    low, high = learner.domain()
    below, above = low is not None and data.values < low, high is not None and data.values > high
    return (data.counts > 0) & (below | above)


def checked_fit(learner: AnyLearner, key: Array, data: Histogram) -> Fit:
    """`fit_batch`, once concrete data are seen to lie in the learner's domain."""
    if not isinstance(learner, Learner):
        return fit_batch(learner, key, data)
    if not _input.is_traced(data) and learner.domain() != (None, None):
        with _input.kept_concrete():
            outside = _outside(learner, jax.tree.map(_input.namespace(data).asarray, data))
            if _input.anywhere(outside):
                stray = np.asarray(data.values)[np.asarray(outside)][0]
                raise ValueError(f"the data hold {stray}, which {learner!r} rules out; widen its range, or drop that")
    return learner._fit_batch(key, data)


def as_learner(learner: object) -> AnyLearner:
    if isinstance(learner, type):
        raise TypeError(f"learner is the class {learner.__name__}; call it first, with its settings")
    if not callable(learner):
        raise TypeError(
            f"learner must be an object from js.learners or a function (key, histogram) -> law, not {learner!r}"
        )
    return learner


def longest_stride(k: int) -> int:
    """The longest stride that a sum of terms on k consecutive values can have."""
    return max(k - 1, 1)


def halves(key: Array, data: Histogram) -> tuple[Histogram, Histogram]:
    """Two independent samples. With very few samples a half may be empty, and then all of them stand in for it."""
    half = halve(key, data.counts)
    first, second = (jnp.where(counts.any(), counts, data.counts) for counts in (half, data.counts - half))
    return dataclasses.replace(data, counts=first), dataclasses.replace(data, counts=second)
