"""The law of a sum of terms, and its whole engine."""
