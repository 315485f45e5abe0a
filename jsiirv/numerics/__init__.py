"""Arithmetic on arrays that stays accurate and differentiable. Nothing here knows of laws."""
