"""Small solutions of Bézout's identity."""

from typing import NamedTuple

import numpy as np

from jsiirv import _input

# The search takes time in proportion to the largest weight times the number of distinct weights.
_MOST_WORK = 2**22


class _Step(NamedTuple):
    """Adding `sign` to the vector's entry `place` adds `length` to its product with the weights."""

    place: int
    sign: int
    length: int


def bezout_vector(weights: _input.ArrayLike) -> np.ndarray:
    """Integers b with `b @ weights` their greatest common divisor, and the least possible `sum(abs(b))`.

    Theorem 3.5 needs that to be at most `sum(abs(weights))`, which Euclid's algorithm can miss.

    Args:
        weights: concrete integers, `[n]`, not all 0.

    Returns:
        A NumPy array of integers, `[n]`.

    Raises:
        ValueError: if the weights are all 0 or are not a list; or if, once they are divided by their common factor, the
            largest in size times the number of distinct ones is over 2**22.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> print(js.theory.bezout_vector([4, 18, 19]))
        [ 0 -1  1]
    """
    given = _input.as_concrete_integers("weights", weights)
    if given.ndim != 1 or not given.any():
        raise ValueError("weights must be a list of integers that are not all 0")
    distinct, first = np.unique(given // np.gcd.reduce(abs(given)), return_index=True)
    reach = int(abs(distinct).max())
    if reach * len(distinct) > _MOST_WORK:
        raise ValueError(f"the largest of the weights times their number is over {_MOST_WORK:,}; use smaller ones")
    steps = [
        _Step(int(place), sign, sign * int(step))
        for step, place in zip(distinct, first, strict=True)
        for sign in (1, -1)
    ]
    # Breadth first from 0. The steps of any walk to 1 can be ordered so that it stays within the reach.
    arrivals = {0: steps[0]}
    queue = [0]
    for here in queue:
        if here == 1:
            break
        for step in steps:
            if abs(there := here + step.length) <= reach and there not in arrivals:
                arrivals[there] = step
                queue.append(there)
    vector, here = np.zeros(len(given), int), 1
    while here:
        place, sign, length = arrivals[here]
        vector[place] += sign
        here -= length
    return vector
