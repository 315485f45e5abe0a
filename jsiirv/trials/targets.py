"""The laws that trials draw from: the members of a batch, or a fresh law in every trial."""

from collections.abc import Callable

import jax
from jax import Array

from jsiirv import _devices
from jsiirv._input import ArrayLike
from jsiirv._staging import Staged, shapes_of, staged
from jsiirv._trees import Shape, member_of, pytree, static
from jsiirv.laws.law import Law, as_law
from jsiirv.sampling import Drawer, Sampling, plan_sampling, trimmed

AnyTarget = Law | Callable[[Array], Law]


@pytree
class Ready:
    """One target, with the work done that its histograms share."""

    draw: Drawer
    bulk: Law  # What is drawn from: the target's table, trimmed to where its mass is.
    law: Law | None  # The target as it was given, unless nothing needs that.


@pytree
class Targets:
    """A batch of fixed targets, or else a function that gives a random one."""

    sampling: Sampling
    fixed: tuple[Law, Law | None] | None  # The bulk and the law, as in `Ready`.
    random: Staged | None  # From a key to those two.
    batch: Shape = static()

    def ready(self, bulk: Law, law: Law | None) -> Ready:
        bulk = bulk.tabulated()
        return Ready(self.sampling.drawer(bulk), bulk, law)

    def shared(self, member: Array) -> Ready | None:
        """What all trials of one member have in common."""
        return None if self.fixed is None else self.ready(*member_of(self.fixed, self.batch, member))

    def of_trial(self, shared: Ready | None, key: Array) -> Ready:
        return shared if self.random is None else self.ready(*self.random(key))  # type: ignore[return-value]

    def shapes(self) -> tuple[Law, Law | None]:
        """Those of one trial's bulk and law. A sum keeps its concrete layout, so that it has all its methods."""
        laws = self.fixed if self.random is None else self.random.shapes()
        with _devices.off_the_mesh():
            return jax.eval_shape(lambda laws: _with_table(*member_of(laws, self.batch, 0)), shapes_of(laws))


def _with_table(bulk: Law, law: Law | None) -> tuple[Law, Law | None]:
    return bulk.tabulated(), law


def as_targets(name: str, given: AnyTarget, key: Array, samples: ArrayLike, *, keeps_law: bool) -> Targets:
    """For histograms of up to `samples`. A user's function is traced now, with the present values of what it reads."""
    if isinstance(given, Law) or not callable(given):
        bulk = trimmed(law := as_law(name, given), samples)
        return Targets(plan_sampling(bulk, samples), (bulk, law if keeps_law else None), None, bulk.batch_shape)

    def drawn(key: Array) -> tuple[Law, Law]:
        law = as_law(f"the result of {name}", given(key))
        if law.batch_shape:
            raise ValueError(f"{name} returned a batch {law.batch_shape} of laws for one trial; return one")
        return trimmed(law, samples), law

    function = staged(drawn, key)
    return Targets(plan_sampling(function.shapes()[0], samples), None, function, ())
