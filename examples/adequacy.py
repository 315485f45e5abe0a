"""Generation adequacy of the IEEE Reliability Test System (1979), and what each unit contributes to it."""

import numpy as np
from quickstart import GENERATORS

import jsiirv as js

PEAK_LOAD = 2850
HOURS = 8736

megawatts, units, outage = np.transpose(GENERATORS)
capacity = js.poisson_binomial(1 - outage, weights=megawatts, counts=units)
loss_of_load = capacity.cdf(PEAK_LOAD - 1)
print(f"Loss of load probability at {PEAK_LOAD} MW: {loss_of_load:.5f}")
print(f"Energy not served in {HOURS} hours at that load: {HOURS * capacity.deficit(PEAK_LOAD):,.0f} MWh")
print(f"Every unit out: probability 10**{capacity.logpmf(0) / np.log(10):.3f}")

without = capacity.leave_one_out().cdf(PEAK_LOAD - 1)
# Load is lost when the megawatts that are out exceed the reserve.
out = js.poisson_binomial(outage, weights=megawatts, counts=units)
blame = out.given_sum(megawatts @ units - PEAK_LOAD + 1, at_least=True).marginals()[:, 1]
print("\n  MW  outage rate  out, given a loss of load  loss of load if it retires")
for row in zip(megawatts, outage, blame.tolist(), without.tolist(), strict=True):
    print("{:4.0f}  {:11.2f}  {:25.3f}  {:26.4f}".format(*row))
