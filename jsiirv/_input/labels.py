"""Refusing pandas objects whose labels say something that positions would lose."""

import contextlib
import itertools
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jsiirv._input.arrays import as_numbers
from jsiirv._input.tracing import Numbers, is_traced, require_concrete

# A pandas series, frame or index. pandas is not a dependency, so its objects are recognised by their attributes.
Labelled = Any

# The names that `value_counts` gives to its result.
_TALLIES = ("count", "proportion")


def check_aligned(**given: Labelled) -> None:
    """Rows are matched by position, which for pandas objects must agree with their labels."""
    labelled = [(name, item.index) for name, item in given.items() if hasattr(item, "iloc")]
    for (name, labels), (other, others) in itertools.pairwise(labelled):
        if (
            len(labels) == len(others)
            and not labels.equals(others)
            and (labels.isin(others) & (labels != others)).any()
        ):
            raise ValueError(
                f"{name} and {other} have the same labels in different places; reindex one like the other, or if the "
                "labels are stale and the positions right, give their .to_numpy()"
            )


def _with_labels(name: str, given: object) -> Iterator[tuple[str, Labelled]]:
    """`given` if it is a pandas object, or the rows of a list of them; each with its name."""
    if hasattr(given, "iloc"):
        yield name, given
    elif isinstance(given, list | tuple) and given and hasattr(given[0], "iloc"):
        yield from ((f"{name}[{index}]", row) for index, row in enumerate(given) if hasattr(row, "iloc"))


def _is_counted(series: Labelled) -> bool:
    """Whether a series has the marks that pandas leaves on the result of `value_counts` or `groupby(...).size`."""
    labels = series.index
    if series.ndim != 1 or not labels.is_unique:
        return False
    if any(name is not None for name in labels.names):
        # Counting names the index after what was counted. A plain column can have a named index too, but then its
        # own name is neither missing, nor that of a tally, nor that of the index.
        return series.name is None or series.name in (*_TALLIES, *labels.names)
    # A plain column may happen to be called "count". Unlike a tally, it is numbered from 0 and not sorted by size.
    numbered = hasattr(labels, "step") and (labels.start, labels.step) == (0, 1)
    return series.name in _TALLIES and (not numbered or series.is_monotonic_decreasing)


def _as_values(labels: Labelled) -> np.ndarray | None:
    """pandas labels as floats, if they could be values of a variable: numbers or bins, but not dates or words."""
    if hasattr(labels, "levels"):
        levels = (_as_values(labels.get_level_values(level)) for level in reversed(range(labels.nlevels)))
        return next((values for values in levels if values is not None), None)
    with contextlib.suppress(TypeError, ValueError):
        array = np.asarray(labels.dropna())
        if array.dtype == object:
            return np.array([getattr(label, "mid", label) for label in array], object).astype(float)
        return None if array.dtype.kind in "mM" else array.astype(float)
    return None


def check_samples(name: str, given: object) -> None:
    """Refuse data that are, or may be, already counted, since the counts would be read as the samples."""
    if hasattr(given, "columns"):
        raise TypeError(
            f"{name} is a data frame; give the one column that holds the samples, or an array with them along its last "
            "axis, or if they are already counted, js.histogram(frame[values], frame[counts])"
        )
    if isinstance(given, Mapping):
        raise TypeError(
            f"{name} is a {type(given).__name__}; if it maps values to counts, give js.histogram(list(tally), "
            "list(tally.values())), or if its values are the samples themselves, a list of them"
        )
    for place, row in _with_labels(name, given):
        if _is_counted(row) and _as_values(row.index) is not None and not (as_numbers(place, row) < 0).any():
            raise TypeError(
                f"{place} looks like the result of value_counts() or groupby().size(); give js.histogram(tally.index, "
                "tally), or if these are the samples themselves, their .to_numpy()"
            )


def check_labels(name: str, given: object, remedy: str, first: Numbers = 0) -> None:
    """Masses stand for `first`, `first` + 1, ... by position, so refuse labels that seem to give other values."""
    check_columns(name, given)
    for place, row in _with_labels(name, given):
        labels = row.axes[-1]
        # What is left of a frame's own row numbers, after filtering or shuffling, says nothing of values.
        numbered = row.ndim == 1 and row.name is not None and labels.names == [None] and not _is_counted(row)
        if numbered or not labels.is_unique or (values := _as_values(labels)) is None:
            continue
        # Labels from 0 on are the positions themselves, so they suit any offset.
        starts = [0] if is_traced(first) else [0, first]
        if not any(
            len(values) == len(labels) and (values == np.add.outer(start, np.arange(len(labels)))).all()
            for start in starts
        ):
            raise TypeError(
                f"{place} has the labels {reprlib.repr(labels[:7].tolist())}, which would be lost; if they are the "
                f"values, as after value_counts() or groupby().size(), {remedy}; if not, give its .to_numpy()"
            )
    check_order(name, given)


def check_same_order(name: str, given: object, values: np.ndarray) -> None:
    """Refuse masses whose labels are these `values`, but in another order."""
    for place, row in _with_labels(name, given):
        labels = _as_values(row.axes[-1])
        if labels is None or labels.shape != values.shape or (labels == np.arange(len(labels))).all():
            continue
        if (np.sort(labels) == np.sort(values)).all() and (labels != values).any():
            raise ValueError(f"{place} is labelled with values, but in another order; give its labels as values=")


def check_columns(name: str, given: object) -> None:
    """A frame's last axis runs across its columns, so one column would be many rows of one entry."""
    if hasattr(given, "columns") and len(given.columns) == 1:
        raise TypeError(
            f"{name} is a data frame of one column, so each entry would be a row of its own; give the column, "
            f"frame[{given.columns[0]!r}], or if rows of one entry are meant, its .to_numpy()"
        )


def check_order(name: str, given: object) -> None:
    """Refuse masses that `value_counts` has sorted by frequency, since they are matched to values by position."""
    for place, row in _with_labels(name, given):
        if _is_counted(row) and row.name in _TALLIES and not row.index.is_monotonic_increasing:
            raise TypeError(
                f"{place} looks like the result of value_counts(), which sorts by frequency, but masses are matched by "
                "position; order it with .sort_index() or .reindex(...), and give its .to_numpy()"
            )


def as_groups(name: str, given: Labelled, entries: int) -> tuple[np.ndarray | None, np.ndarray]:
    """The order that sorts these labels, or None if they are sorted; and how often each distinct one occurs."""
    require_concrete(given, f"{name} decides array sizes, so it cannot be traced; give it as a NumPy array", TypeError)
    labels = np.asarray(given)
    if labels.shape != (entries,):
        raise ValueError(f"{name} has shape {labels.shape}, but needs one label for each of the {entries:,} terms")
    if labels.dtype == object or isinstance(given, list | tuple):
        labels = _numbered(name, given if isinstance(given, list | tuple) else labels.tolist())
    elif np.ma.is_masked(given) or (labels.dtype.kind in "fmM" and np.isnan(labels).any()):
        raise ValueError(f"{name} has a missing label; drop that term, or give it a label")
    order = None if (labels[1:] >= labels[:-1]).all() else np.argsort(labels, kind="stable")
    labels = labels if order is None else labels[order]
    ends = np.flatnonzero(labels[1:] != labels[:-1]) + 1
    return order, np.diff(ends, prepend=0, append=entries) if entries else ends


def _numbered(name: str, labels: Sequence[Any]) -> np.ndarray:
    """Python objects by their places in sorted order. Only the distinct ones are compared, which is far quicker."""
    try:
        distinct = sorted(set(labels))
        if any(label is None or label != label for label in distinct):
            raise ValueError(f"{name} has a missing label; drop that term, or give it a label")
    except TypeError as error:
        raise TypeError(f"{name} has labels that are missing or of several kinds, and so cannot be sorted") from error
    places = {label: place for place, label in enumerate(distinct)}
    return np.fromiter(map(places.__getitem__, labels), np.int64, len(labels))
