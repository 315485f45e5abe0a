"""Products and sums without rounding, for a mean so large that one float would misplace it by part of its spread.

Each function takes NumPy or JAX arrays, and works in their own types. None has derivatives.
"""

from collections.abc import Sequence

import numpy as np

from jsiirv._input import Numbers, namespace


def _pieces(number: Numbers) -> list[Numbers]:
    """Floats that add up to a float, or to an integer that is not negative. Each has half of a float's digits."""
    size = number.dtype.itemsize
    floats, integers = np.dtype(f"f{size}"), np.dtype(f"i{size}")
    bits = (np.finfo(floats).nmant + 1) // 2
    if number.dtype == integers:
        return [((number >> low) % 2**bits).astype(floats) * 2.0**low for low in range(0, 8 * size, bits)]
    # The upper piece is rounded and not cut off, so that the lower has one digit fewer: 53 digits split as 26 and 26.
    dropped = np.finfo(floats).nmant + 1 - bits
    upper = ((number.view(integers) + 2 ** (dropped - 1)) >> dropped << dropped).view(floats)
    return [upper, number - upper]


def product_terms(a: Numbers, b: Numbers) -> list[Numbers]:
    """Floats that add up to a * b exactly. No step rounds, so it does no harm if the compiler fuses two of them."""
    return [first * second for first in _pieces(a) for second in _pieces(b)]


def whole_and_rest(terms: Sequence[Numbers]) -> tuple[Numbers, Numbers]:
    """The sum of floats, as the nearest integer and the rest. Each term must fit the integer type."""
    xp, integers = namespace(*terms), np.dtype(f"i{terms[0].dtype.itemsize}")
    rest = sum(term - xp.round(term) for term in terms)
    return sum(xp.round(term).astype(integers) for term in (*terms, rest)), rest - xp.round(rest)
