"""Compile the hot programs for an H100, with no card, and hold them to their budgets. It needs `jax[cuda13]`.

Run: JAX_PLATFORMS=cpu python benchmarks/gpu_budgets.py [words in a program's name]

All are in float32 under `jit`, with the building of their laws included. It fails if one is over budget, or if one that
takes no derivative adds floats in an order that could vary from run to run.
"""

import re
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import h100
import jax
import jax.numpy as jnp
import numpy as np

import jsiirv as js
from jsiirv import learners

TRIALS = 4096


class Program(NamedTuple):
    function: Callable  # Of a key and an array of this shape.
    shape: tuple[int, ...]
    launches: int
    kilobytes: int | None = None  # For each of `TRIALS`.
    # A loop of unknown length is counted as one pass, so one pass must move this much, or there would be many.
    least_megabytes: int = 0
    without: str | None = None  # As in `h100.census`.


def trials(learner, launches, kilobytes=None):
    def run(key, probs):
        return js.run_trials(key, js.table(probs), learner, samples=10_000, trials=TRIALS, chunk=TRIALS).errors

    return Program(run, (256,), launches, kilobytes)


def streamed(distance):
    def between(key, means):
        return distance(js.discretized_normal(means[0], 1e12), js.discretized_normal(means[1], 2e12))

    return between


def draws_given(key, p, weights=None):
    return js.poisson_binomial(p, weights=weights).given_sum(p.sum().round()).sample(key, 1000)


def checked_fit(key, probs):
    return js.check_fit(key, learners.Birge(0.1, 0, 255), js.draw_histogram(key, js.table(probs), 10_000)).pvalue


def slope_of_error(key, probs):
    return jax.grad(lambda p: js.expected_error(key, js.table(p), learners.Empirical(), samples=10_000, trials=TRIALS))(
        probs
    )


def random_targets(key, weights):
    def target(key):
        return js.table(jax.nn.softmax(weights + jax.random.normal(key, weights.shape)))

    return js.run_trials(key, target, learners.Empirical(), samples=10_000, trials=TRIALS).errors


def many_targets(key, probs):
    return js.run_trials(key, js.table(probs), learners.Empirical(), samples=10_000, trials=8).errors


def likelihood(build):
    return lambda key, p: jax.value_and_grad(lambda p: build(p).logpmf(p.reshape(len(p), -1)[:, 0] * 50 // 1).sum())(p)


PROGRAMS = {
    "`Empirical` trials": trials(learners.Empirical(), 100, 16),
    "`SparseOrHeavy(3, 0.1)` trials": trials(learners.SparseOrHeavy(3, 0.1), 200, 180),
    "`Auto` trials": trials(learners.Auto(), 500, 2000),
    "`Fourier(3)` trials": trials(learners.Fourier(3), 200),
    "`Unimodal` trials": trials(learners.Unimodal(), 400),
    "Trials on 512 targets": Program(many_targets, (512, 256), 100),
    "Trials on random targets": Program(random_targets, (256,), 100),
    "Gradient of `expected_error`": Program(slope_of_error, (256,), 200),
    "`check_fit`, 999 draws": Program(checked_fit, (256,), 300),
    "Gradient of `logpmf`, 4,096 sums of 90": Program(likelihood(js.poisson_binomial), (4096, 90), 60),
    "Gradient of `logpmf`, 512 sums of 400, k = 3, outside valleys": Program(
        likelihood(js.siirv), (512, 400, 3), 150, without="valleys"
    ),
    "`table()`, 1e6 terms": Program(lambda key, p: js.poisson_binomial(p).table(), (10**6,), 200),
    "`table()`, a term on 200 values, 2,000 times": Program(
        lambda key, p: js.siirv(p, counts=2000).table(), (1, 200), 100
    ),
    "`leave_one_out().table()`, 1,000 terms": Program(
        lambda key, p: js.poisson_binomial(p).leave_one_out().table(), (1000,), 100
    ),
    "`% 101`, 1,000 terms": Program(lambda key, p: js.poisson_binomial(p) % 101, (1000,), 100),
    "Conditional draws, 2,000 terms": Program(draws_given, (2000,), 400),
    "Conditional draws, 100 weighted terms": Program(
        partial(draws_given, weights=1 + np.arange(100) % 40), (100,), 400
    ),
    "`tv` of two wide laws": Program(streamed(js.tv), (2,), 100, least_megabytes=4),
    "`kolmogorov` of two wide laws": Program(streamed(js.kolmogorov), (2,), 100, least_megabytes=4),
}


def unordered_sums(text):
    """The instructions that add floats by atomic operations, or by the scan of CUDA's library, whose order may vary."""
    bodies = h100.computations(text)

    def is_unordered(step):
        if step.operation == "scatter" and "unique_indices=true" not in step.rest:
            return any(inner.operation == "add" for inner in bodies[re.search(r"to_apply=%([\w.-]+)", step.rest)[1]])
        return bool(re.search(r'custom_call_target="[^"]*scan', step.rest, re.IGNORECASE))

    steps = (step for body in bodies.values() for step in body if re.match(r"\(?[fc]\d", step.shape))
    return [step.name for step in steps if is_unordered(step)]


def main(words):
    print("| Program | Launches | At most | Open loops | kB a trial | At most |")
    print("|---" * 6 + "|")
    faults = []
    for name, program in PROGRAMS.items():
        if not all(word in name for word in words):
            continue
        text = h100.compiled(program.function, jax.random.key(0), jnp.zeros(program.shape)).as_text()
        found = h100.census(text, program.without)
        launches, kilobytes = len(found.launches), found.bytes / TRIALS / 1e3
        traffic = f"{kilobytes:,.1f} | {program.kilobytes:,}" if program.kilobytes else " | "
        print(f"| {name} | {launches} | {program.launches} | {found.open_loops} | {traffic} |", flush=True)
        if launches > program.launches or kilobytes > (program.kilobytes or np.inf):
            faults.append(f"{name} is over its budget")
        if found.bytes < 1e6 * program.least_megabytes:
            faults.append(f"{name} moves only {found.bytes:,} bytes in a pass")
        if "Gradient" not in name and (sums := unordered_sums(text)):
            faults.append(f"{name} adds floats in no fixed order, in {sums}")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main(sys.argv[1:])
