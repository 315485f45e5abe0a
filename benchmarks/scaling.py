"""How time and memory grow with the trials, and how often ragged sums compile. Run: python benchmarks/scaling.py"""

import time

import jax
import numpy as np
from case import peak_megabytes

import jsiirv as js

jax.config.update("jax_enable_x64", True)


def run(trials):
    start = time.perf_counter()
    target = js.poisson_binomial([0.5] * 63)
    js.run_trials(
        jax.random.key(0), target, js.learners.Empirical(), samples=1000, trials=trials
    ).errors.block_until_ready()
    return time.perf_counter() - start


run(10**4), run(10**5)
print("| Trials | Seconds | Peak memory of the process, MB |\n|---|---|---|")
for trials in 10 ** np.arange(4, 8):
    print(f"| {trials:,} | {run(trials):.3g} | {peak_megabytes():.0f} |", flush=True)

events = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
for terms in np.random.default_rng(0).choice(np.arange(1, 5000), 300, replace=False):
    js.poisson_binomial(np.full(terms, 0.3)).table()
print(f"\n300 sums of different sizes: {sum('backend_compile' in name for name in events)} compilations")
