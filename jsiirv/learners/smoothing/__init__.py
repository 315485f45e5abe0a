"""The steps from which `Auto`, `Fourier` and `PoissonBinomial` make their fits.

A cell is one value of a histogram. A turn is a run of `stride` consecutive values, one of each residue. Costs and
evidence are log likelihoods, in nats. A number that is called tuned has no derivation: it was tuned on those laws of
benchmarks/accuracy.py that are not held out.
"""
