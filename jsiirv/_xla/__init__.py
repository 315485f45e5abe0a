"""Every workaround for XLA. `benchmarks/workarounds.py` times those for speed beside the built-ins they replace."""
