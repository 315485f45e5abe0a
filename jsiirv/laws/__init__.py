"""The shared interface of laws, and one law a file."""
