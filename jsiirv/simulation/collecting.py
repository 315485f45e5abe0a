"""Gathering the results of many trials on the host, with a progress bar and a checkpoint."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
lazy from tqdm.auto import tqdm

from jsiirv import _precision
from jsiirv.simulation.checkpoint import Checkpoint

# The most trials in one call. An error and a status take up to 12 bytes, so this is 3 GiB.
MOST_RESULTS = 2**28


def check_results(trials: int, shapes: object = ()) -> None:
    """Refuse too many trials, or too many numbers in their results, which have these shapes."""
    numbers = trials * sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes))
    for count, most, what in ((trials, MOST_RESULTS, "trials"), (numbers, _precision.MOST_ENTRIES, "numbers to keep")):
        if count > most:
            raise ValueError(
                f"that is {count:,} {what} in all, over {most:,}; run the trials in parts, with other keys"
            )


def blank_results(trials: int, shapes: Sequence[Any]) -> list[np.ndarray]:
    """Room for results of these shapes, which holds NaN, the least integer or False until they come."""

    def blank(kind: np.dtype[Any]) -> float:
        return np.iinfo(kind).min if kind.kind in "iu" else np.nan if jnp.issubdtype(kind, np.inexact) else 0

    return [np.full((trials, *own.shape), blank(np.dtype(own.dtype)), own.dtype) for own in shapes]


def fill(
    arrays: list[np.ndarray],
    parts_after: Callable[[int], Iterable[Sequence[np.ndarray]]],
    store: Checkpoint | None,
    spans_hosts: bool,
) -> None:
    """Fill the arrays' rows: with what is stored, then with `parts_after(rows done)`, which are stored in turn."""
    # Of several hosts, the first alone reads and writes the file, and tells the others what it held.
    is_keeper = not (spans_hosts and jax.process_index())
    keeper = store if is_keeper else None
    done = keeper.resume(arrays) if keeper else 0
    if spans_hosts and store:
        count, shared = multihost_utils.broadcast_one_to_all((np.int32(done), arrays))
        done = int(count)
        for array, rows in zip(arrays, shared, strict=True):
            array[:] = rows
    resumed = done
    try:
        with progress_bar(len(arrays[0]), done) as bar:
            for part in parts_after(done):
                count = len(part[0])
                for array, rows in zip(arrays, part, strict=True):
                    array[done : done + count] = rows
                done += count
                bar.update(count)
                if keeper and keeper.is_due():
                    keeper.write([array[:done] for array in arrays])
    finally:
        if keeper and done > resumed:
            keeper.write([array[:done] for array in arrays])


def progress_bar(total: int | None, done: int = 0) -> tqdm:
    """It appears after two seconds, and only in a terminal or a notebook."""
    return tqdm(total=total, initial=done, unit=" trials", unit_scale=True, delay=2, leave=False, disable=None)
