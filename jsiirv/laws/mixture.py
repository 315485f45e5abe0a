"""Weighted mixtures of laws."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jsiirv import _precision
from jsiirv._pytree import Shape, map_batch, pytree
from jsiirv.kernels import alias
from jsiirv.kernels.runs import count_runs
from jsiirv.laws.base import Law, Lookup, Moments, weighted_moments


@pytree
class Mixture(Law):
    """Component i has weight `weights[..., i]`. Each of `groups` holds some components on its last batch axis."""

    weights: Array
    groups: tuple[Law, ...]

    @property
    def batch_shape(self) -> Shape:
        return self.weights.shape[:-1]

    def _of_components(self, function: Callable[[Law], Any]) -> Any:
        parts = [map_batch(function, (group, group.batch_shape)) for group in self.groups]
        return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)

    def _averaged(self, function: Callable[[Law], Array]) -> Array:
        return jnp.sum(self.weights[:, None] * self._of_components(function), axis=0)

    def _pmf(self, x: Array) -> Array:
        return self._averaged(lambda law: law._pmf(x))

    def _tail(self, upper: bool) -> Lookup:
        return lambda x: self._averaged(lambda law: law._tail(upper)(x))

    def _hull(self, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        present, largest = self.weights > 0, _precision.largest_value()
        return ends[0].min(where=present, initial=largest), ends[1].max(where=present, initial=-largest)

    def _support(self) -> tuple[Array, Array]:
        return self._hull(self._of_components(lambda law: law._support()))

    def _bulk(self) -> tuple[Array, Array]:
        return self._hull(self._of_components(lambda law: law._bulk()))

    def _moments(self) -> Moments:
        return weighted_moments(self.weights, self._of_components(lambda law: law._moments()))

    def _points(self) -> tuple[Array, Array] | None:
        parts = [map_batch(lambda law: law._points(), (group, group.batch_shape)) for group in self.groups]
        if any(part is None for part in parts):
            return None
        values = jnp.concatenate([part[0].reshape(-1) for part in parts if part is not None])
        distinct, repeats = count_runs(values)
        return distinct, jnp.where(repeats > 0, self._pmf(distinct), 0)

    def _sample(self, key: Array, shape: Shape) -> Array:
        choice_key, draw_key = jax.random.split(key)
        chosen = alias.draw_cells(choice_key, alias.cell_tables(self.weights), shape)
        # One key serves every component, since each draw keeps only one of them.
        draws = self._of_components(lambda law: law._sample(draw_key, shape))
        return jnp.take_along_axis(draws, chosen[None], axis=0)[0]

    def _tabulated(self) -> Law:
        return dataclasses.replace(self, groups=tuple(group._tabulated() for group in self.groups))

    def _describe(self) -> str:
        return f"{self.weights.shape[-1]} components"
