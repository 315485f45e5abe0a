"""An exact law, a fit to real counts, and thousands of trials of the paper's learner."""

import time

import jax
import numpy as np

import jsiirv as js

# The generators of the IEEE Reliability Test System (1979): megawatts, units, forced outage rate.
GENERATORS = [
    (12, 5, 0.02),
    (20, 4, 0.10),
    (50, 6, 0.01),
    (76, 4, 0.02),
    (100, 3, 0.04),
    (155, 4, 0.04),
    (197, 3, 0.05),
    (350, 1, 0.08),
    (400, 2, 0.12),
]
# Weldon (1894), as given by Pearson (1900): fives and sixes among 12 dice. The last count is 10 or more.
WELDON = [185, 1149, 3265, 5475, 6114, 5194, 3067, 1331, 403, 105, 18]
TRIALS = 4096


def exact_law():
    megawatts, units, outage = np.transpose(GENERATORS)
    capacity = js.poisson_binomial(1 - outage, weights=megawatts, counts=units)
    print(f"IEEE RTS-79: P(capacity < 2850 MW) = {capacity.cdf(2849):.5f}")


def learning():
    fit = js.learn(js.histogram(range(11), counts=WELDON))
    fair = js.poisson_binomial([1 / 3], counts=[12])
    print(f"Weldon's dice: {fit}")
    print(f"  fair dice have mean 4, and are {js.tv(fit.law, fair):.4f} from the fit in total variation")


def trials(terms):
    target = js.theory.figure_1(terms)
    learner = js.learners.SparseOrHeavy(k=3, eps=0.1)
    samples = learner.samples_needed()
    seconds = []
    for seed in range(2):
        start = time.perf_counter()
        result = js.run_trials(jax.random.key(seed), target, learner, samples=samples, trials=TRIALS)
        jax.block_until_ready(result)
        seconds.append(time.perf_counter() - start)
    rate = result.success_rate(0.1)
    print(f"Figure 1 with n = {terms:,}: {TRIALS:,} trials of {samples:,} samples")
    print(f"  mean error {result.errors.mean():.4f}")
    print(f"  within 0.1 in {rate.estimate:.1%} of trials (95% interval {rate.low:.2%} to {rate.high:.2%})")
    print(f"  {TRIALS / seconds[0]:,.0f} trials a second with compiling, and {TRIALS / seconds[1]:,.0f} after it")


if __name__ == "__main__":
    exact_law()
    learning()
    trials(50)
    trials(10**6)
