"""Laws that are given by their own numbers, one a file."""
