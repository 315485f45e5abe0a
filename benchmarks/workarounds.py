"""Time each workaround in jsiirv/_xla beside the JAX built-in that it replaces. Run: python benchmarks/workarounds.py

The ratio is the built-in's time over ours. A workaround can go when its ratios are near 1 or below, in both precisions.
Each is timed alone here, and inside a larger program XLA may fuse it differently, so confirm a removal with run.py.

Some things in jsiirv/_xla have no row. `aligned_zeros` is NumPy alone. `lookup` is only a short name for JAX's own
indexing. `thread_pool` and `solving` prevent a deadlock, and the first says how to tell when they can go. `dividing`,
`fourier` and `add_up` are for a GPU's arithmetic. `fusion` acts only inside a larger program.
"""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np
from case import RNG, SECONDS_PER_SIDE, Case, best_times, close, milliseconds
from jax import lax

from jsiirv._xla.fourier import rfft
from jsiirv._xla.indexing import occurrences, occurrences_by_sorting, rank, rank_along, tally
from jsiirv._xla.padding import divisible
from jsiirv._xla.reducing import over_values
from jsiirv._xla.running import running_max, running_total
from jsiirv._xla.sliding import convolve


def compared(ours, built_in, name, *arrays, check=close):
    """Both functions jitted, on arrays that are already on the device."""
    arrays = [jnp.asarray(array) for array in arrays]
    return Case(functools.partial(jax.jit(ours), *arrays), functools.partial(jax.jit(built_in), *arrays), name, check)


def running_cases():
    # In float32, `running_total` itself hands a longer run of floats to the built-in.
    masses, counts = RNG.random(4096), RNG.integers(0, 100, (256, 1024))
    for ours, built_in in ((running_total, lax.cumsum), (running_max, lax.cummax)):
        name, peer = f"`{ours.__name__}`", f"`lax.{built_in.__name__}`"
        yield f"{name}: a table of 4,096 masses", compared(ours, built_in, peer, masses)
        yield f"{name}: 256 trials of 1,024 counts", compared(jax.vmap(ours), jax.vmap(built_in), peer, counts)


def rank_cases():
    ours, built_in = functools.partial(rank, inclusive=True), functools.partial(jnp.searchsorted, side="right")
    # One size for each of its three ways: comparing with every entry, a loop of halvings, and that loop unrolled.
    for edges, queries in ((8, 2**16), (1000, 2**16), (1000, 2**20)):
        arrays = np.sort(RNG.integers(0, 10**6, edges)), RNG.integers(0, 10**6, queries)
        yield f"`rank`: {queries:,} queries on {edges:,} edges", compared(ours, built_in, "`jnp.searchsorted`", *arrays)
    rows = np.sort(RNG.integers(0, 10**6, (2, 192, 256)))
    yield "`rank`: 192 alias tables of 256", compared(jax.vmap(ours), jax.vmap(built_in), "`jnp.searchsorted`", *rows)


def rank_along_cases():
    edges, cells = np.sort(RNG.integers(0, 1024, (256, 1024))), np.arange(1024)
    sides = (jax.vmap(side, (0, None)) for side in (rank_along, functools.partial(rank, inclusive=True)))
    yield "`rank_along`: 256 trials of 1,024 edges and cells", compared(*sides, "`rank`", edges, cells)


def tally_cases():
    cells = 64
    ours = jax.vmap(lambda cell, weights: tally(cell, weights, cells))
    built_in = jax.vmap(lambda cell, weights: jnp.zeros(cells, weights.dtype).at[cell].add(weights))
    draws = RNG.integers(0, cells, (256, 1024), np.int32)
    case = compared(ours, built_in, "`.at[].add`", draws, np.ones_like(draws))
    yield f"`tally`: 256 trials of 1,024 draws on {cells} cells", case
    ours, built_in = (functools.partial(function, cells=1000) for function in (occurrences, occurrences_by_sorting))
    case = compared(ours, built_in, "`jnp.argsort`", RNG.integers(0, 1000, 10**6), check=lambda a, b: close(a[0], b[0]))
    yield "`occurrences`: 1e6 draws of 1,000 components", case


def convolution_cases():
    def gradient(function):
        return jax.grad(lambda first, second: jnp.sum(function(first, second) ** 2), (0, 1))

    def by_slices(first, second):
        """The same products without the primitive, so that JAX finds their gradient by itself."""
        width = first.shape[-1]
        padded = jnp.pad(second, ((0, 0), (width - 1, width - 1)))
        return sum(first[:, -1 - i, None] * padded[:, i : i + 2 * width - 1] for i in range(width))

    peers = {"`jnp.convolve`": jax.vmap(functools.partial(jnp.convolve, precision="highest")), "slices": by_slices}
    # Two levels of the product tree of 4,096 terms on 0..1. On far more pairs, `jnp.convolve` is too slow to time.
    for pairs, width in ((512, 5), (64, 33)):
        size, nodes = f"{pairs} pairs of width {width}", RNG.dirichlet(np.ones(width), (2, pairs))
        for name, built_in in peers.items():
            yield f"`convolve`: {size}", compared(convolve, built_in, name, *nodes)
            yield f"`convolve`, gradient: {size}", compared(gradient(convolve), gradient(built_in), name, *nodes)


def reduction_cases():
    for ufunc, built_in in ((jnp.add, jnp.sum), (jnp.maximum, jnp.max)):
        sides = functools.partial(over_values, ufunc), functools.partial(built_in, axis=0)
        for values, terms in ((2, 2**17), (8, 2**15)):
            case = compared(*sides, f"`jnp.{built_in.__name__}`", RNG.random((values, terms)))
            yield f"`over_values`: {terms:,} terms of {values} values", case


def transform_cases():
    for shape in ((2**15,), (2, 2**16), (2**17,)):
        case = compared(
            lambda rows: rfft(rows, rows.shape[-1]), jnp.fft.rfft, "`jnp.fft.rfft`", RNG.normal(size=shape) / 512
        )
        yield f"`rfft`: {' rows of '.join(f'{length:,}' for length in shape)} entries", case


def padding_cases():
    def normal_tail(x):
        return jax.scipy.special.erfc(x) / 2

    def agree(padded, plain):
        close(padded[: len(plain)], plain)

    # A prime, which no number of threads divides.
    x = RNG.normal(size=1_000_003)
    case = compared(lambda x: normal_tail(divisible(x)), normal_tail, "no padding", x, check=agree)
    yield f"`divisible`: a normal tail at {len(x):,} points", case


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold all of these")
    parser.add_argument("--float32", action="store_true", help="run in float32 and int32")
    parser.add_argument("--seconds", type=float, default=SECONDS_PER_SIDE, help="how long to repeat each side")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", not options.float32)
    print("| Work | Built-in | Built-in, ms | Workaround, ms | Ratio |")
    print("|---" * 5 + "|")
    for cases in (
        running_cases,
        transform_cases,
        rank_cases,
        rank_along_cases,
        tally_cases,
        convolution_cases,
        reduction_cases,
        padding_cases,
    ):
        for name, case in cases():
            if all(word in name for word in options.words):
                case.check(case.ours(), case.peer())
                ours, built_in = best_times(case, options.seconds)
                times = f"{milliseconds(built_in)} | {milliseconds(ours)}"
                print(f"| {name} | {case.peer_name} | {times} | {built_in / ours:.3g}x |", flush=True)
    print(f"\njax {jax.__version__}, {'float32' if options.float32 else 'float64'}, {jax.devices()[0].device_kind}")


if __name__ == "__main__":
    main()
