"""The results of a sweep."""

import dataclasses
import itertools
import os
from typing import Any

import jax.numpy as jnp
import numpy as np

from jsiirv.status import Status
from jsiirv.trials import checkpoint
from jsiirv.trials.results import Trials


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """The results of `sweep`, which print as a table. `result[target, learner, samples]` gives one cell's `Trials`.

    Attributes:
        targets: the targets' labels, as text.
        learners: the learners' labels, as text.
        samples: the sample sizes.
        errors: a NumPy array, `[targets, learners, samples, trials]`. An error is NaN where the status is not `OK`.
        status: a NumPy array of the same shape, with codes of `js.Status`.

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

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Sweep":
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
        settings, errors, status = checkpoint.read(path)
        result = Sweep.blank(settings, errors.dtype)
        result.errors.flat[: len(errors)], result.status.flat[: len(errors)] = errors, status
        return result

    @staticmethod
    def blank(settings: dict[str, Any], dtype: np.dtype[Any]) -> "Sweep":
        targets, learners, samples = (tuple(settings[axis]) for axis in checkpoint.AXES)
        errors = np.full(checkpoint.shape_of(settings), np.nan, dtype)
        return Sweep(targets, learners, samples, errors, np.full(errors.shape, Status.NOT_RUN, np.int32))

    def __getitem__(self, cell: tuple[object, object, int]) -> Trials:
        """The trials of one target and one learner, by their labels, at one sample size."""
        if not isinstance(cell, tuple) or len(cell) != 3:
            raise TypeError("index a sweep as result[target, learner, samples]")
        place = []
        for wanted, axis in zip((str(cell[0]), str(cell[1]), cell[2]), self._axes(), strict=True):
            if wanted not in axis:
                raise KeyError(f"{wanted!r} is not one of {axis}")
            place.append(axis.index(wanted))
        return Trials(jnp.asarray(self.errors[*place]), jnp.asarray(self.status[*place]))

    def _axes(self) -> tuple[tuple[Any, ...], ...]:
        return self.targets, self.learners, self.samples

    def records(self, eps: float | None = None) -> list[dict[str, Any]]:
        """One dict of plain numbers and text for each cell, as `pandas.DataFrame` and `csv.DictWriter` take them.

        `mean` and `standard_error` are of the trials that did not fail, and None if there are too few. In the `median`
        and the 90th percentile, `p90`, a failure counts as infinite. With `eps`, there is also the `success_rate` and
        its 95% interval.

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
        records, trials = [], self.errors.shape[-1]
        cells = zip(self.errors.reshape(-1, trials), self.status.reshape(-1, trials) == Status.OK, strict=True)
        for cell, (errors, good) in zip(itertools.product(*self._axes()), cells, strict=True):
            kept = errors[good].astype(float)
            has_spread = len(kept) > 1 and np.isfinite(kept).all()
            median, p90 = np.quantile(np.where(good, errors, np.inf), [0.5, 0.9], method="inverted_cdf").tolist()
            record = dict(zip(("target", "learner", "samples"), cell, strict=True)) | {
                "trials": trials,
                "failed": trials - len(kept),
                "mean": float(kept.mean()) if len(kept) else None,
                "standard_error": float(kept.std(ddof=1) / len(kept) ** 0.5) if has_spread else None,
                "median": median,
                "p90": p90,
            }
            if eps is not None:
                rate = self[cell].success_rate(eps)  # type: ignore[index]
                record |= {
                    "success_rate": float(rate.estimate),
                    "success_low": float(rate.low),
                    "success_high": float(rate.high),
                }
            records.append(record)
        return records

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


def _shown(value: str | float | None) -> str:
    if value is None or isinstance(value, str):
        return "-" if value is None else value
    return format(value, "," if isinstance(value, int) else ".3g")
