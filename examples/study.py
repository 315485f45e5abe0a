"""A simulation study, planned as Morris, White and Crowther advise in "Using simulation studies to evaluate
statistical methods". Run: python examples/study.py [picture.png]. It needs SciPy, pandas and `jsiirv[plot]`.

Aim:          to compare four estimators of the law of a skewed count.
Data:         100, 1,000 or 10,000 totals of 300 rare events, a tenth of which count three times.
Estimands:    the whole law, its mean, its 90th percentile, and the chance of a total above 30.
Methods:      the histogram, a normal fit, SciPy's kernel estimate, and `Auto`.
Performance:  five measures, each with its Monte Carlo error, from 1,000 trials in which all see the same draws.
"""

import sys

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import jsiirv as js


def normal_fit(key, data):
    law = data.law()
    return js.discretized_normal(law.mean(), law.var())


def kernel_estimate(values, counts):
    x = np.arange(80)
    return x, stats.gaussian_kde(values, bw_method=counts.sum() ** -0.2, weights=counts)(x)


def measures(trial):
    fit, truth = trial.fit.law, trial.target
    # One call gives the distribution function, from which three of the measures follow.
    fitted, true = (law.cdf(jnp.arange(80)) for law in (fit, truth))
    return {
        "Kolmogorov": abs(fitted - true).max(),
        "bias of mean": fit.mean() - truth.mean(),
        "bias of tail": true[30] - fitted[30],
        "percentile is right": jnp.sum(fitted < 0.9) == jnp.sum(true < 0.9),
    }


target = js.poisson_binomial([0.05, 0.05], weights=[1, 3], counts=[270, 30]).table()
learners = {
    "histogram": js.learners.Empirical(),
    "normal fit": normal_fit,
    "kernel": js.learners.OnHost(kernel_estimate),
    "Auto": js.learners.Auto(),
}
grid = js.sweep(
    jax.random.key(0), {"events": target}, learners, samples=[100, 1000, 10_000], trials=1000, record=measures
)

trials = pd.DataFrame(grid.columns()).rename(columns={"error": "TV"})
cells = trials.groupby(["samples", "learner"], sort=False)[["TV", *grid.recorded]]
print("Means, with their Monte Carlo errors")
print((cells.mean().map("{:.4f}".format) + cells.sem().map(" ({:.4f})".format)).sort_index().to_string())
print("\nTV of Auto less that of the kernel estimate, on the same draws")
print(pd.DataFrame(grid.compare("Auto", "kernel")).to_string(index=False, float_format="{:.5f}".format))

result = grid["events", "Auto", 100]
worst = result.replay(result.errors.argmax())
left, right = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")[1]
js.plot.differences(grid, "Auto", "kernel", left)
js.plot.fit(worst.fit, worst.data, right).set_title(f"Auto's worst trial of 100 samples: TV {worst.error:.2f}")
js.plot.law(worst.target, right, label="truth")
plt.savefig(sys.argv[1] if len(sys.argv) > 1 else "study.png", dpi=100)
