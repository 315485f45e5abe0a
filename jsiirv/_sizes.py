"""Array sizes that compile seldom and run well."""


def next_power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def bucket(size: int, *, coarse_below: int = 4096) -> int:
    """Round a size up to one of a few: powers of two while padding is cheap, then four to an octave."""
    if size <= coarse_below:
        return next_power_of_two(size)
    unit = max(next_power_of_two(size) // 8, 1)
    return -(-size // unit) * unit
