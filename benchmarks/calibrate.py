"""The trials behind `SparseOrHeavy.samples_needed`. Run: python benchmarks/calibrate.py

For each k and eps it runs the learner at `samples_needed()` on sums of many shapes and sizes, and prints the
worst of them. The sizes include those at which one candidate has to take over from another.
"""

import argparse

import jax
import numpy as np

import jsiirv as js

jax.config.update("jax_enable_x64", True)

SETTINGS = [(2, 0.1), (3, 0.1), (4, 0.1), (5, 0.1), (8, 0.1), (3, 0.2), (5, 0.2), (3, 0.05), (5, 0.05)]
TERMS = [50, 200, 1000, 4000, 16_000, 64_000]
CELLS = 2**14


def shapes(k, n):
    """For each name: the row that occurs n - 8 times, and the row that occurs 8 times."""
    value = np.eye(k)
    lattice, uniform = (value[0] + value[-1]) / 2, np.full(k, 1 / k)
    return {
        "rare events": (value[0] + (uniform - value[0]) * 20 / n, value[0]),
        "near normal": (uniform, uniform),
        "lattice": (lattice, value[0]),
        "lattice, 1 term off it": (lattice, value[0] + (value[1] - value[0]) / 8),
        "lattice, 8 terms off it": (lattice, (value[0] + value[k - 2]) / 2),
        "two lattices": (lattice, (value[0] + value[(k - 1) // 2]) / 2),
    }


def worst_case(k, eps, trials, largest):
    learner = js.learners.SparseOrHeavy(k, eps)

    def run(key, target):
        return js.run_trials(key, target, learner, samples=learner.samples_needed(), trials=trials)

    # Tables of one size, as arguments, share one compiled program.
    compiled, rows = jax.jit(run), []
    for n in [*TERMS, largest]:
        for name, terms in shapes(k, n).items():
            target, key = js.siirv(terms, counts=[n - 8, 8]), jax.random.key(len(rows))
            if n in TERMS:
                result = compiled(key, target.table(CELLS))
            elif name in ("near normal", "lattice, 1 term off it"):
                result = run(key, target)
            else:
                continue
            rows.append((np.quantile(result.errors, 0.9), result.success_rate(eps).estimate, name, n))
    error, _, name, n = max(rows)
    rate = min(row[1] for row in rows)
    print(f"| {k} | {eps} | {learner.samples_needed():,} | {rate:.2f} | {error:.3f} | {name}, n = {n:,} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--largest", type=int, default=10**9, help="terms in the largest sums")
    options = parser.parse_args()
    print("| k | eps | Samples | Least success rate | Largest 90th percentile of the error | Where |")
    print("|---|---|---|---|---|---|")
    for k, eps in SETTINGS:
        worst_case(k, eps, options.trials, options.largest)
