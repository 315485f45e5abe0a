"""Laws that are made of other laws, one a file."""
