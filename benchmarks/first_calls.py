"""Time first calls, each in a new process. Run: python benchmarks/first_calls.py [--beside CHECKOUT] [words]

A first call traces and compiles. The last column is that of a second process, with JAX's persistent cache turned on.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

REPEATS = 2
SCRIPT = """
import sys, time
import jax, numpy as np
import jsiirv as js

jax.block_until_ready(jax.numpy.zeros(1))
rng, key, compiled = np.random.default_rng(0), jax.random.key(0), []
p, samples = rng.random(10_000), rng.binomial(1000, 0.3, 10_000)
jax.monitoring.register_event_duration_secs_listener(lambda name, _, **__: compiled.append("backend_compile" in name))
start = time.perf_counter()
jax.block_until_ready(eval(sys.argv[1]))
print(time.perf_counter() - start, sum(compiled))
"""
TRIALS = "js.run_trials(key, js.poisson_binomial(p[:1000]), js.learners.{}(), samples=10_000, trials=1000).errors"
CALLS = {
    "`ppf`, 10,000 terms": "js.poisson_binomial(p).ppf(0.99)",
    "`tail_mean`, 10,000 terms": "js.poisson_binomial(p).tail_mean(0.99)",
    "`learn`, 10,000 samples": "js.learn(samples).law",
    "1,000 trials of `Empirical`": TRIALS.format("Empirical"),
    "1,000 trials of `Auto`": TRIALS.format("Auto"),
}


def first_call(call, checkout, cache=None):
    """Its seconds, and how many programs it needed."""
    settings = {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"} if cache else {}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, call], cwd=checkout, env=os.environ | settings)
    return tuple(map(float, printed.split()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the calls whose names hold all of these")
    parser.add_argument("--beside", type=Path, help="a checkout of another release, to time in turns with this one")
    options = parser.parse_args()
    checkouts = [Path(__file__).parents[1], *filter(None, [options.beside])]
    print("| Call | Seconds | Programs |" + " The other's seconds | Its programs |" * bool(options.beside), "Cached |")
    print("|---" * (2 + 2 * len(checkouts)) + "|")
    for name, call in CALLS.items():
        if all(word in name for word in options.words):
            turns = [[first_call(call, checkout) for checkout in checkouts] for _ in range(REPEATS)]
            with tempfile.TemporaryDirectory() as cache:
                _, (cached, _) = (first_call(call, checkouts[0], cache) for _ in range(2))
            cells = (f"{seconds:.2f} | {programs:.0f}" for seconds, programs in map(min, zip(*turns, strict=True)))
            print(f"| {name} | {' | '.join(cells)} | {cached:.2f} |", flush=True)


if __name__ == "__main__":
    main()
