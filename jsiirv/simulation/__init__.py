"""The engine under every driver: many trials of any function, in chunks, on any devices, with checkpoints."""
