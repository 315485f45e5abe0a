"""Time the library on a GPU, then test it there, within nine minutes. Run: python benchmarks/on_gpu.py report.md

It needs no network and no fast-poibin. The benchmarks need SciPy, and use PyTorch if it is there. The tests need
pytest, mpmath and hypothesis. The report grows line by line, so a run that is cut short keeps what it had. With --small
it rehearses on a CPU.

Each row is in float32, beside NumPy on all the host's cores, plain PyTorch on the same card, and the time in which the
card could just move the bytes that our compiled program reads and writes.
"""

import argparse
import importlib
import importlib.util
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

# Several processes share the card, and each would otherwise claim three quarters of it at its start.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))
TESTS = ["sampling", "tables", "tails", "derivatives", "accelerator", "kernels", "distances", "trials", "sum_learners"]
SECONDS, SHARE_FOR_BENCHMARKS = 530, 0.4


def say(report, line):
    print(line, flush=True)
    with report.open("a") as file:
        print(line, file=file)


def benchmarks(report, scale):
    """This runs in a process of its own, which can be stopped. `scale` divides the size of every job."""
    import h100
    import jax
    import numpy as np
    import numpy_learners
    import peers
    import table_cases
    import trial_cases
    from case import RNG, best_of, milliseconds, seconds

    import jsiirv as js

    torch_peers = importlib.import_module("torch_peers") if importlib.util.find_spec("torch") else None
    large, double = jax.numpy.ones(2**28 // scale), jax.jit(lambda array: 2 * array)
    bandwidth = 2 * large.nbytes / best_of(partial(double, large), 0.5)
    card = f"{jax.devices()[0].device_kind}, {bandwidth / 1e9:,.0f} GB/s by a copy"
    say(report, f"{card}; {peers.THREADS} cores; jax {jax.__version__}\n")
    say(report, "| Work | A second | ms | Under `jit`, ms | NumPy | PyTorch | Moving the bytes | First call, s |")
    say(report, "|---" * 8 + "|")

    def row(name, count, call, given, numpy_seconds, torch_call, check):
        first, result = seconds(partial(call, given))
        program = jax.jit(call).lower(given).compile()
        plain, staged = (best_of(partial(way, given), 1) for way in (call, program))
        moving, ours = h100.census(program.as_text()).bytes / bandwidth, min(plain, staged)
        ratio = "none"
        if torch_call and torch_peers:
            check(result, torch_call().cpu().numpy())
            ratio = f"{best_of(torch_call, 1) / ours:.3g}x"
        times = f"{count / ours:.3g} | {milliseconds(plain)} | {milliseconds(staged)}"
        say(
            report, f"| {name} | {times} | {numpy_seconds / ours:.3g}x | {ratio} | {moving / ours:.2g}x | {first:.1f} |"
        )

    def trials(name, learner, peer, count, at_once):
        probs, few = trial_cases.comb(256), 4 * peers.THREADS * at_once
        # NumPy runs fewer trials, and its time is scaled up.
        numpy_seconds, errors = seconds(partial(peers.trials, peer, probs, 10_000, few, at_once))

        def ours(key):
            return js.run_trials(key, js.table(probs), learner, samples=10_000, trials=count).errors

        def in_torch():
            return torch_peers.empirical_trials(torch_peers.on_card(probs), 10_000, count)

        torch_call = in_torch if peer is numpy_learners.shares else None
        row(
            f"`{name}` trials",
            count,
            ours,
            jax.random.key(0),
            numpy_seconds * count / few,
            torch_call,
            trial_cases.same_mean_error(0.01),
        )
        trial_cases.same_mean_error(0.1)(ours(jax.random.key(0)), errors)

    def tables(sums, terms):
        p = RNG.random((sums, terms))
        few, on_card = p[: 4 * peers.THREADS], torch_peers and torch_peers.on_card(p)
        numpy_seconds = (
            best_of(partial(peers.in_threads, lambda own: peers.bulk_table(own)[1], few), 0.5) * sums / len(few)
        )

        def check(ours, theirs):
            np.testing.assert_allclose(ours.mean(), theirs @ np.arange(terms + 1), rtol=0.05)
            table_cases.same_tables(ours[0], peers.fft_tree(np.column_stack([1 - p[0], p[0]])))

        name, ours = f"`table()`, {sums:,} of {terms:,} terms", lambda p: js.poisson_binomial(p).table()
        row(name, sums, ours, jax.numpy.asarray(p), numpy_seconds, lambda: torch_peers.tables(on_card), check)

    trials("Empirical", js.learners.Empirical(), numpy_learners.shares, 2**22 // scale, 256)
    trials("SparseOrHeavy(3, 0.1)", *trial_cases.SPARSE_OR_HEAVY, 2**19 // scale, 256)
    trials("Auto", js.learners.Auto(), numpy_learners.auto, 2**16 // scale, 64)
    tables(1, max(2**20 // scale, 4096))
    tables(2**13 // scale, 4096)


def finished_by(deadline, command, **options):
    """The exit status, or None if the command had to be stopped. An interrupt lets pytest print its summary."""
    with subprocess.Popen(command, cwd=ROOT, **options) as process:
        try:
            return process.wait(max(deadline - time.monotonic() - 5, 0))
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)
            time.sleep(4)
            process.kill()
            return None


def tested(report, deadline, name, precision):
    log = report.with_name(f"{report.stem}-tests.log")
    command = [sys.executable, "-m", "pytest", "-v", "-o", "addopts=", "--tb=short", f"tests/test_{name}.py"]
    with log.open("a") as file:
        # The tests' own flags would turn the optimiser off.
        settings = os.environ | {"XLA_FLAGS": os.environ.get("XLA_FLAGS", ""), "PYTHONUNBUFFERED": "1"}
        status = finished_by(
            deadline, [*command, "-k", f"{precision} and not imitation"], stdout=file, stderr=file, env=settings
        )
    # pytest gives 5 if a file has no test in this precision.
    outcome = {0: "passed", 5: "no test", None: "ran out of time"}.get(status, f"FAILED; see {log.name}")
    say(report, f"- {name}, {precision}: {outcome}")
    return status in (0, 5)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("report", type=lambda path: Path(path).resolve())
    parser.add_argument("--small", action="store_true", help="make every job 256 times smaller, and run one test file")
    parser.add_argument("--only", choices=["benchmarks", "tests"], help="give all the time to one half")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options, start = parser.parse_args(), time.monotonic()
    if options.child:
        return benchmarks(options.report, 256 if options.small else 1)
    good = []
    if options.only != "tests":
        deadline = start + SECONDS * (1 if options.only else SHARE_FOR_BENCHMARKS)
        status = finished_by(
            deadline,
            [sys.executable, Path(__file__).resolve(), options.report, "--child", *["--small"] * options.small],
        )
        good.append(status == 0)
        say(options.report, f"\nThe benchmarks {({0: 'ended', None: 'ran out of time'}).get(status, 'FAILED')}.\n")
    if options.only != "benchmarks":
        jobs = [
            (name, precision) for precision in ("float32", "float64") for name in TESTS[: 1 if options.small else None]
        ]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            good += pool.map(lambda job: tested(options.report, start + SECONDS, *job), jobs)
    return sys.exit(not all(good))


if __name__ == "__main__":
    main()
