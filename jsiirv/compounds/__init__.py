"""Sums of a random number of terms: their law, and its engine."""
