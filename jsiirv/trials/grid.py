"""The results of a sweep."""

import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jsiirv import _input
from jsiirv.simulation import checkpoint
from jsiirv.simulation.collecting import blank_results
from jsiirv.status import Status
from jsiirv.trials.estimate import mean_and_interval
from jsiirv.trials.results import Trial, Trials

# The columns that every sweep has.
COLUMNS = ("target", "learner", "samples", "trial", "error", "status")
_AXES = ("targets", "learners", "samples")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """The results of `sweep`, which print as a table. `result[target, learner, samples]` gives one cell's `Trials`.

    Attributes:
        targets: the targets' labels, as text.
        learners: the learners' labels, as text.
        samples: the sample sizes.
        errors: a NumPy array, `[targets, learners, samples, trials]`. An error is NaN where the status is not `OK`.
        status: a NumPy array of the same shape, with codes of `js.Status`.
        recorded: a dict of what `record` returned, as NumPy arrays `[targets, learners, samples, trials, ...]`.

    Example:
        >>> import jax, jsiirv as js
        >>> key, targets = jax.random.key(0), {"coin": js.table([0.5, 0.5])}
        >>> learners = {"histogram": js.learners.Empirical()}
        >>> result = js.sweep(key, targets, learners, samples=[1, 10_000], trials=100)
        >>> result["coin", "histogram", 1]
        Trials(100 trials, mean error 0.5, 0 failed)
    """

    targets: tuple[str, ...]
    learners: tuple[str, ...]
    samples: tuple[int, ...]
    errors: np.ndarray
    status: np.ndarray
    recorded: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle of version 1 sets the fields directly, and has no `recorded`.
        vars(self).update({"recorded": {}} | state)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Sweep:
        """What a checkpoint holds, whichever versions wrote it. Trials that it lacks have the status `NOT_RUN`.

        Args:
            path: the file that was given to `sweep` as its `checkpoint`.

        Returns:
            A `Sweep` of the whole grid.

        Raises:
            ValueError: if the file is damaged, is no checkpoint, or has a later format than this release knows.
            OSError: if it cannot be opened.

        Example:
            >>> import jax, jsiirv as js, tempfile
            >>> key, targets = jax.random.key(0), {"coin": js.table([0.5, 0.5])}
            >>> learners = {"histogram": js.learners.Empirical()}
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     path = f"{folder}/run"
            ...     result = js.sweep(key, targets, learners, samples=[1, 10_000], trials=100, checkpoint=path)
            ...     print(js.Sweep.load(path).errors.shape)
            (1, 1, 2, 100)
        """
        settings, stored = checkpoint.read(path, "sweep")
        total, done = settings["trials"] * math.prod(len(settings[axis]) for axis in _AXES), len(stored[0])
        if done > total:
            raise ValueError(f"{path} is damaged: it has more results than its settings call for")
        arrays = blank_results(total, [np.empty(rows.shape[1:], rows.dtype) for rows in stored])
        arrays[1][:] = Status.NOT_RUN
        for array, rows in zip(arrays, stored, strict=True):
            array[:done] = rows
        return as_grid(settings, arrays)

    def __getitem__(self, cell: tuple[object, object, int]) -> Trials:
        """The trials of one target and one learner, by their labels, at one sample size."""
        if not isinstance(cell, tuple) or len(cell) != 3:
            raise TypeError("index a sweep as result[target, learner, samples]")
        place = tuple(map(_place, (str(cell[0]), str(cell[1]), cell[2]), self._axes(), strict=True))
        recorded = {name: jnp.asarray(array[place]) for name, array in self.recorded.items()}
        trials = Trials(jnp.asarray(self.errors[place]), jnp.asarray(self.status[place]), recorded)
        replay = getattr(self, "_replay", None)
        return trials if replay is None else trials.with_replay(functools.partial(replay, *place))

    def _axes(self) -> tuple[tuple[Any, ...], ...]:
        return self.targets, self.learners, self.samples

    def records(self, eps: float | None = None) -> list[dict[str, Any]]:
        """One dict of plain numbers and text for each cell, as `pandas.DataFrame` and `csv.DictWriter` take them.

        `mean` and `standard_error` are of the trials that did not fail, and None if there are too few. In the `median`
        and the 90th percentile, `p90`, a failure counts as infinite. With `eps`, there is also the `success_rate` and
        its 95% interval. Trials that a checkpoint has not reached are left out.

        Args:
            eps: the largest error that counts as a success. By default no success rate is given.

        Returns:
            A list of dicts, in the order of the axes, with the keys `target`, `learner`, `samples`, `trials`, `failed`,
            `mean`, `standard_error`, `median` and `p90`; and with `eps`, `success_rate`, `success_low` and
            `success_high`.

        Raises:
            ValueError: if `eps` is NaN.

        Example:
            >>> import jax, jsiirv as js
            >>> key, targets = jax.random.key(0), {"coin": js.table([0.5, 0.5])}
            >>> learners = {"histogram": js.learners.Empirical()}
            >>> result = js.sweep(key, targets, learners, samples=[1, 10_000], trials=100)
            >>> [(record["samples"], record["success_rate"]) for record in result.records(eps=0.1)]
            [(1, 0.0), (10000, 1.0)]
        """
        records = []
        for place, cell in zip(np.ndindex(self.errors.shape[:-1]), itertools.product(*self._axes()), strict=True):
            has_run = self.status[place] != Status.NOT_RUN
            summary = _summary(self.errors[place][has_run], self.status[place][has_run], eps)
            records.append(dict(zip(COLUMNS, cell, strict=False)) | summary)
        return records

    def columns(self) -> dict[str, np.ndarray]:
        """Every trial as a row of a table, in the form that `pandas.DataFrame` and `polars.DataFrame` take.

        Returns:
            A dict of NumPy vectors: `target`, `learner`, `samples`, `trial`, `error`, `status`, and then what was
            recorded. A recorded array gives a column for each entry, such as `"name[0]"`. If any trial's status is not
            `OK`, recorded integers and booleans become floats, which are NaN for those trials.

        Example:
            >>> import jax, jsiirv as js
            >>> key, targets = jax.random.key(0), {"coin": js.table([0.5, 0.5])}
            >>> learners = {"histogram": js.learners.Empirical()}
            >>> table = js.sweep(key, targets, learners, samples=[1, 10_000], trials=2).columns()
            >>> table["samples"].tolist(), table["trial"].tolist(), table["error"].round(1).tolist()
            ([1, 1, 10000, 10000], [0, 1, 0, 1], [0.5, 0.5, 0.0, 0.0])
        """
        good = self.status == Status.OK

        def marked(array: np.ndarray) -> np.ndarray:
            # A float that comes of a failed fit is NaN already, but a count or a flag would pass for a result.
            return array if good.all() or array.dtype.kind not in "biu" else np.where(good, array, np.nan)

        labels = np.array(self.targets, object), np.array(self.learners, object)
        axes = np.meshgrid(*labels, np.array(self.samples), np.arange(self.errors.shape[-1]), indexing="ij")
        return {
            **dict(zip(COLUMNS, (array.flatten() for array in (*axes, self.errors, self.status)), strict=True)),
            **{name: marked(array).flatten() for name, array in self._measures().items()},
        }

    def _measures(self) -> dict[str, np.ndarray]:
        """Each recorded number, under its column's name."""
        return {
            _input.place_of(name, index): array[..., *index]
            for name, array in self.recorded.items()
            for index in np.ndindex(array.shape[self.errors.ndim :])
        }

    def compare(
        self, a: object, b: object, *, measure: str = "error", confidence: float = 0.95
    ) -> list[dict[str, Any]]:
        """How much larger learner `a`'s error is than learner `b`'s, trial by trial on the same draws.

        Pairing removes the noise that the two share, so the standard error is often far below that of either mean.

        Args:
            a: the label of one learner.
            b: that of another.
            measure: "error", or the name of a recorded column to compare instead.
            confidence: that of the intervals, strictly between 0 and 1; by default 0.95.

        Returns:
            A dict for each target and sample size, with the keys `target`, `samples`, `trials`, `failed`, `difference`
            (the mean of a less b), `standard_error`, `low` and `high`. Trials in which either learner `failed` are left
            out. The last four are None if fewer than two remain.

        Raises:
            KeyError: if a label or the measure is unknown.
            ValueError: if `confidence` is out of range.

        Example:
            >>> import jax, jsiirv as js
            >>> key, coin = jax.random.key(0), js.table([0.5, 0.5])
            >>> learners = {"histogram": js.learners.Empirical(), "oracle": lambda key, data: coin}
            >>> (row,) = js.sweep(key, {"coin": coin}, learners, samples=[1], trials=100).compare("histogram", "oracle")
            >>> row["difference"], row["standard_error"]
            (0.5, 0.0)
        """
        pair = [_place(str(label), self.learners) for label in (a, b)]
        tail, measures = (
            (1 - _input.as_fraction("confidence", confidence)) / 2,
            {"error": self.errors} | self._measures(),
        )
        _place(measure, tuple(measures))
        rows = []
        for (row, target), (column, samples) in itertools.product(enumerate(self.targets), enumerate(self.samples)):
            status = self.status[row, pair, column]
            trials, good = int((status != Status.NOT_RUN).all(axis=0).sum()), (status == Status.OK).all(axis=0)
            first, second = measures[measure][row, pair, column][:, good].astype(float)
            # Two infinite errors have no difference, and give NaN.
            with np.errstate(invalid="ignore"):
                mean, low, high, error = (
                    map(float, mean_and_interval(first - second, tail)) if len(first) > 1 else [None] * 4
                )
            counts = {"target": target, "samples": samples, "trials": trials, "failed": trials - len(first)}
            rows.append(counts | {"difference": mean, "standard_error": error, "low": low, "high": high})
        return rows

    def __repr__(self) -> str:
        records = self.records()
        rows = [list(records[0]), *([_shown(value) for value in record.values()] for record in records)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join(
                text.ljust(width) if place < 2 else text.rjust(width)
                for place, (text, width) in enumerate(zip(row, widths, strict=True))
            )
            for row in rows
        )


def _summary(errors: np.ndarray, status: np.ndarray, eps: float | None) -> dict[str, Any]:
    good = status == Status.OK
    kept, ranked = errors[good].astype(float), np.where(good, errors, np.inf)
    median, p90 = np.quantile(ranked, [0.5, 0.9], method="inverted_cdf").tolist() if len(errors) else (None, None)
    has_spread = len(kept) > 1 and np.isfinite(kept).all()
    summary = {
        "trials": len(errors),
        "failed": len(errors) - len(kept),
        "mean": float(kept.mean()) if len(kept) else None,
        "standard_error": float(kept.std(ddof=1) / len(kept) ** 0.5) if has_spread else None,
        "median": median,
        "p90": p90,
    }
    if eps is None:
        return summary
    rate = Trials(jnp.asarray(errors), jnp.asarray(status)).success_rate(eps) if len(errors) else None
    ends = [None] * 3 if rate is None else [float(rate.estimate), float(rate.low), float(rate.high)]
    return summary | dict(zip(("success_rate", "success_low", "success_high"), ends, strict=True))


def as_grid(settings: dict[str, Any], arrays: list[np.ndarray], replay: Callable[..., Trial] | None = None) -> Sweep:
    """From the errors, the statuses and what was recorded, each with a row for each trial in the order of running.

    The members of a batched target run together, so there the learner and the sample size change more slowly than they.
    `replay` gets the places of a target, a learner and a sample size, and then the arguments of a `Trials`' replay.
    """
    targets, learners, samples = (tuple(settings[axis]) for axis in _AXES)
    members, cells = settings.get("members", [1] * len(targets)), (len(learners), len(samples))

    def arranged(array: np.ndarray) -> np.ndarray:
        own = (settings["trials"], *array.shape[1:])
        if set(members) == {1}:
            return array.reshape(len(targets), *cells, *own)
        batches = np.split(array, np.cumsum(members)[:-1] * math.prod(cells) * settings["trials"])
        return np.concatenate(
            [np.moveaxis(rows.reshape(*cells, count, *own), 2, 0) for rows, count in zip(batches, members, strict=True)]
        )

    errors, status, *recorded = map(arranged, arrays)
    grid = Sweep(
        targets, learners, samples, errors, status, dict(zip(settings.get("recorded", []), recorded, strict=True))
    )
    # It is no field, so that a sweep is stored and copied as its arrays alone.
    object.__setattr__(grid, "_replay", replay)
    return grid


def _place(wanted: object, labels: tuple[Any, ...]) -> int:
    if wanted not in labels:
        raise KeyError(f"{wanted!r} is not one of {labels}")
    return labels.index(wanted)


def _shown(value: str | float | None) -> str:
    if value is None or isinstance(value, str):
        return "-" if value is None else value
    return format(value, "," if isinstance(value, int) else ".3g")
