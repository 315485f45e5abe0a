"""Every workaround for XLA. `benchmarks/workarounds.py` times each beside the built-in that it replaces."""
