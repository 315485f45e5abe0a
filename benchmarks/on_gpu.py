"""Time the library on a GPU, in float32. Run: python benchmarks/on_gpu.py report.md [words in a row's name]

The first table has jobs that fill the card, beside NumPy on all the host's cores, plain PyTorch on the same card, and
the time in which the card could just move the bytes that our program reads and writes. The second has the cases of
run.py, at the sizes that suit a CPU. Rows are printed as they are timed. With --small it rehearses on a CPU.
"""

import argparse
import os
import sys
from functools import cache, partial
from pathlib import Path

# Several processes share the card, and each would otherwise claim three quarters of it at its start.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import h100
import jax
import numpy as np
import numpy_learners
import peers
import table_cases
import trial_cases
from case import RNG, best_of, milliseconds, seconds
from run import CASES
from turns import in_turns
lazy import torch_peers

import jsiirv as js

KEY = partial(jax.random.key, 0)


@cache
def bandwidth():
    large, double = jax.numpy.ones(2**28), jax.jit(lambda array: 2 * array)
    return 2 * large.nbytes / best_of(partial(double, large), 0.05)


def filling(count, call, given, numpy_call, numpy_count, in_torch=None, check=None):
    """A job of `count` parts. NumPy does fewer, and its time is scaled up."""
    result, program = call(given), jax.jit(call).lower(given).compile()
    if in_torch:
        check(result, in_torch().cpu().numpy())

    def timing():
        plain, staged = (best_of(partial(way, given), 0.3) for way in (call, program))
        ours = min(plain, staged)
        in_numpy = best_of(numpy_call, 0.3) * count / numpy_count
        torch = f"{best_of(in_torch, 0.3) / ours:.3g}x" if in_torch else "none"
        moving = h100.census(program.as_text()).bytes / bandwidth()
        times = f"{count / ours:.3g} | {milliseconds(plain)} | {milliseconds(staged)}"
        return f"{times} | {in_numpy / ours:,.0f}x | {torch} | {moving / ours:.2g}"

    return timing


def trials(learner, peer, count, at_once):
    probs, few = trial_cases.comb(256), 4 * peers.THREADS * at_once
    in_numpy = partial(peers.trials, peer, probs, 10_000, few, at_once)

    def ours(key):
        return js.run_trials(key, js.table(probs), learner, samples=10_000, trials=count).errors

    def in_torch():
        return torch_peers.empirical_trials(torch_peers.on_card(probs), 10_000, count)

    trial_cases.same_mean_error(0.1)(ours(KEY()), in_numpy())
    has_peer = peer is numpy_learners.shares
    return filling(count, ours, KEY(), in_numpy, few, has_peer and in_torch, trial_cases.same_mean_error(0.01))


def tables(sums, terms):
    p = RNG.random((sums, terms))
    few, on_card = p[: 4 * peers.THREADS], torch_peers.on_card(p)

    def check(ours, theirs):
        np.testing.assert_allclose(ours.mean(), theirs @ np.arange(terms + 1), rtol=0.05)
        table_cases.same_tables(ours[0], peers.fft_tree(np.column_stack([1 - p[0], p[0]])))

    return filling(
        sums,
        lambda p: js.poisson_binomial(p).table(),
        jax.numpy.asarray(p),
        partial(peers.in_threads, lambda own: peers.bulk_table(own)[1], few),
        len(few),
        partial(torch_peers.tables, on_card),
        check,
    )


def case_of(name):
    case = CASES[name]()
    case.check(seconds(case.ours)[1], case.peer())

    def timing():
        ours, peer = best_of(case.ours, 0.1), best_of(case.peer, 0.1)
        return f"{milliseconds(peer)} | {milliseconds(ours)} | {peer / ours:.3g}x"

    return timing


def filling_jobs(scale):
    return {
        "`Auto` trials": partial(trials, js.learners.Auto(), numpy_learners.auto, 2**17 // scale, 64),
        "`SparseOrHeavy(3, 0.1)` trials": partial(trials, *trial_cases.SPARSE_OR_HEAVY, 2**19 // scale, 256),
        "`Empirical` trials": partial(trials, js.learners.Empirical(), numpy_learners.shares, 2**22 // scale, 256),
        "`table()`, one sum of 1,048,576 terms": partial(tables, 1, 2**20 // scale),
        "`table()`, 8,192 sums of 4,096 terms": partial(tables, 2**13 // scale, 4096),
    }


def jobs(scale, words):
    every = filling_jobs(scale) | {name: partial(case_of, name) for name in CASES if "beside a package" not in name}
    return {name: job for name, job in every.items() if all(word in name for word in words)}


def table(headings, rows):
    lines = [headings, "---|" * headings.count("|") + "---", *(f"{name} | {cells}" for name, cells in rows.items())]
    return "".join(f"| {line} |\n" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("report", type=Path)
    parser.add_argument("words", nargs="*", help="run only the rows whose names hold all of these")
    parser.add_argument("--small", action="store_true", help="make the jobs of the first table 256 times smaller")
    options = parser.parse_args()
    rows = in_turns(partial(jobs, 256 if options.small else 1, options.words))
    has_failed, first = "failed" in rows.values(), {name: rows.pop(name) for name in filling_jobs(1) if name in rows}
    options.report.write_text(
        f"{jax.devices()[0].device_kind}, {bandwidth() / 1e9:,.0f} GB/s by a copy; {peers.THREADS} cores; "
        f"jax {jax.__version__}\n\n"
        + table("Work | A second | ms | Under `jit`, ms | NumPy | PyTorch | Share of the time to move the bytes", first)
        + "\n"
        + table("Work | Peer, ms | jsiirv, ms | Ratio", rows)
    )
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
