"""Exact random draws, from a stream of bits up to multinomial counts."""
