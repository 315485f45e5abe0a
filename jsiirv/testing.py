"""The conformance suite that every kind of law must pass, for the library's own kinds and for yours."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import chi2
from numpy.testing import assert_allclose, assert_array_equal, assert_array_less

from jsiirv import _precision
from jsiirv.laws.law import Law

__all__ = ["Conformance"]

_ODD_POINTS = (-np.inf, -1e30, 2.5, -0.5, 2.0**40, np.inf)
_LEVELS = np.array([1e-4, 0.031, 0.41, 0.773, 0.999])
# Below this, the masses that a float64 formula gives are no longer to be trusted.
_LEAST_TRUE_MASS = 1e-280


@dataclasses.dataclass(frozen=True)
class Conformance:
    """Checks of one kind of law against its true masses, in JAX's current precision.

    Each check raises AssertionError at the first answer that is off, and names it. Most of their time is compiling.

    Args:
        build: from one number t, which may be traced, to a law without batch axes.
        masses: from t to that law's masses on `grid`, by a formula that shares no code with the law.
        grid: consecutive integers that hold all but a negligible part of the mass, at and near `t`.
        t: where the law is checked. Its derivatives there are compared with differences of `masses`.
        invalid: a t for which a traced law must be NaN.
        slack: a factor on every tolerance, for a law whose own formula loses digits.

    Example:
        >>> import jsiirv as js
        >>> coin = js.testing.Conformance(lambda t: js.table([1 - t, t]), lambda t: [1 - t, t], range(2))
        >>> coin.check_draws()
    """

    build: Callable[[Array | float], Law]
    masses: Callable[[float], np.ndarray]
    grid: np.ndarray
    t: float = 0.3
    invalid: float = np.nan
    slack: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "grid", np.asarray(self.grid))

    def check(self) -> None:
        """Run all five checks."""
        self.check_plain_calls()
        self.check_quantiles()
        self.check_draws()
        self.check_transformations()
        self.check_batches()

    def check_plain_calls(self) -> None:
        """Masses, tails, their logs, risk measures, moments, the entropy and the table."""
        law, masses, truth = self.build(self.t), self._masses(self.t), self._true_answers(self.t)
        found, cells = self._answers(law), len(self.grid)
        self._assert_close(found, truth)
        assert_array_equal(found["pmf"][:cells][masses == 0], 0, "an impossible value has mass")
        assert_array_equal(np.diff([found["cdf"][:cells], -found["sf"][:cells]]) < 0, False, "a tail is out of order")
        assert_array_equal([found["cdf"][-1], found["sf"][-1]], [1, 0], "the tails at infinity")
        assert_allclose(law.std() ** 2, found["var"], rtol=1e-6, err_msg="std")
        table = law.table()
        true_cells = (int(table.offset) + np.arange(len(table.probs))[:, None] == self.grid) @ masses
        gap = (abs(np.asarray(table.probs, float) - true_cells).sum() + abs(1 - true_cells.sum())) / 2
        assert_array_less(gap, self.slack * _precision.table_error(), "table")
        self._check_logs(law, truth)

    def _check_logs(self, law: Law, truth: dict[str, np.ndarray]) -> None:
        (low, high), x, masses = map(int, law.support()), self._points(), self._masses(self.t)
        # On an unbounded side the grid cuts the law short, by about its last mass.
        is_endless = np.array([-low, high]) == _precision.largest_value()
        below, above = is_endless * np.maximum(1e14 * masses[[0, -1]], _LEAST_TRUE_MASS)
        trusted = {
            "pmf": (truth["pmf"] > _LEAST_TRUE_MASS) | (x < low) | (x > high) | ~is_endless.any(),
            "cdf": truth["cdf"] >= below,
            "sf": truth["sf"] >= above,
        }
        for name, kept in trusted.items():
            found, true = np.asarray(getattr(law, f"log{name}")(x), float)[kept], truth[name][kept]
            assert_array_equal(found[true == 0], -np.inf, f"log{name} of a probability of 0")
            logs = np.log(true[true > 0])
            errors = abs(found[true > 0] - logs) / np.maximum(1, abs(logs))
            assert_array_less(errors, self._tolerance(1e-3, 1e-9), f"log{name}")

    def check_quantiles(self) -> None:
        """`ppf`, `isf` and the support, and that the quantiles undo the tails."""
        law, masses, levels = self.build(self.t), self._masses(self.t), np.r_[_LEVELS, 0, 1]
        ends = list(map(int, law.support()))
        for end, cell in zip(ends, np.flatnonzero(masses)[[0, -1]], strict=True):
            goes_on = abs(end) == _precision.largest_value() and masses[cell] < _precision.NEGLIGIBLE_MASS
            assert_array_equal(end, end if goes_on else self.grid[cell], "support")
        assert_array_equal(law.ppf(levels), [*self.grid[np.searchsorted(masses.cumsum(), _LEVELS)], *ends], "ppf")
        assert_array_equal(
            law.isf(levels), [*self.grid[np.searchsorted(masses.cumsum(), 1 - _LEVELS)], *ends[::-1]], "isf"
        )
        likely = np.resize(np.flatnonzero(masses > 1e-3), len(levels))
        assert_array_equal(law.ppf(law.cdf(self._points())[likely]), self.grid[likely], "ppf of cdf")
        assert_array_equal(law.isf(law.sf(self._points())[likely]), self.grid[likely], "isf of sf")

    def check_draws(self) -> None:
        """100,000 draws from a fixed key, by a chi-square test at the level 1e-4."""
        draws, masses = np.ravel(self.build(self.t).sample(jax.random.key(0), (200, 500))), self._masses(self.t)
        assert_array_equal(np.isin(draws, self.grid[masses > 0]), True, "an impossible value was drawn")
        observed, expected = np.bincount(draws - self.grid[0], minlength=len(masses)), len(draws) * masses
        # Cells that expect few draws are pooled.
        large = expected >= 10
        statistic = np.sum((observed - expected)[large] ** 2 / expected[large])
        statistic += (observed - expected)[~large].sum() ** 2 / max(expected[~large].sum(), 10)
        assert_array_less(1e-4, chi2.sf(statistic, large.sum()), "the p-value of the draws")

    def check_transformations(self) -> None:
        """The answers and their derivatives under `jit` and `vmap`, beside a member that is invalid."""

        def with_slopes(t: Array) -> tuple[dict[str, Array], dict[str, Array]]:
            return jax.jvp(lambda t: self._answers(self.build(t)), (t,), (jnp.ones_like(t),))

        values, slopes = jax.jit(jax.vmap(with_slopes))(jnp.array([self.t, self.invalid]))
        step = 1e-6
        below, at, above = (self._true_answers(self.t + change) for change in (-step, 0, step))
        self._assert_close({name: value[0] for name, value in values.items()}, at)
        expected = {name: (above[name] - below[name]) / (2 * step) for name in at}
        # So far out a difference has no digits left, but the excess is just the distance to the mean.
        expected["stop_loss"][0], expected["deficit"][-1] = expected["mean"], -expected["mean"]
        for name, value in values.items():
            rtol, atol = self._tolerance(1e-3, 1e-6), self._tolerance(1e-4, 1e-7)
            assert_allclose(slopes[name][0], expected[name], rtol, atol, err_msg=f"the derivative of {name}")
            assert_array_equal(np.isnan(value[1]), True, f"{name} of the invalid member is not NaN")

    def check_batches(self) -> None:
        """That batch axes broadcast against query points, and can be indexed. The second member is at `t / 2`."""
        laws = jax.jit(jax.vmap(jax.vmap(self.build)))(self.t * np.array([[1.0], [0.5]]))
        assert_array_equal(laws.batch_shape, (2, 1), "batch_shape")
        masses = np.array([self._masses(self.t), self._masses(self.t / 2)])
        cells = np.searchsorted(masses[0].cumsum(), [0.1, 0.5, 0.9])
        found = laws.pmf(self.grid[cells] + np.zeros((4, 1, 1), int))
        assert_allclose(
            found, np.broadcast_to(masses[:, cells], (4, 2, 3)), atol=self._tolerance(1e-6, 1e-14), err_msg="pmf"
        )
        assert_array_equal(laws[1].batch_shape, (1,), "an indexed batch")
        assert_allclose(
            laws[..., 0][1].mean(), masses[1] @ self.grid, rtol=1e-5 * self.slack, err_msg="a member's mean"
        )

    def _tolerance(self, single: float, double: float) -> float:
        return self.slack * (single if _precision.is_single() else double)

    def _assert_close(self, found: dict[str, Array], truth: dict[str, np.ndarray]) -> None:
        for name, value in found.items():
            assert_allclose(
                value, truth[name], self._tolerance(1e-5, 1e-12), self._tolerance(1e-6, 1e-14), err_msg=name
            )

    def _masses(self, t: float) -> np.ndarray:
        return np.asarray(self.masses(t), float)

    def _points(self) -> np.ndarray:
        return np.r_[self.grid, _ODD_POINTS]

    def _thresholds(self) -> np.ndarray:
        """Whole and fractional ones in the bulk, and some on each side of it."""
        inside = self.grid[np.searchsorted(self._masses(self.t).cumsum(), _LEVELS)] + np.array([-0.5, 0, 0.25, 0, 0.75])
        return np.r_[
            -(2.0**40), self.grid[0] - 120, np.quantile(self.grid, [0.3, 0.7]), inside, self.grid[-1] + 80, 2.0**40
        ]

    def _answers(self, law: Law) -> dict[str, Array]:
        """Those that have derivatives."""
        return {
            **{name: getattr(law, name)(self._points()) for name in ("pmf", "cdf", "sf")},
            **{name: getattr(law, name)(self._thresholds()) for name in ("stop_loss", "deficit")},
            **{name: getattr(law, name)() for name in ("mean", "var", "entropy")},
            "tail_mean": law.tail_mean(_LEVELS),
        }

    def _true_answers(self, t: float) -> dict[str, np.ndarray]:
        masses, grid, x, thresholds = self._masses(t), self.grid, self._points()[:, None], self._thresholds()[:, None]
        from_top = np.diff(np.minimum(np.r_[0, masses[::-1].cumsum()], 1 - _LEVELS[:, None]))
        return {
            "pmf": (x == grid) @ masses,
            "cdf": (x >= grid) @ masses,
            "sf": (x < grid) @ masses,
            "stop_loss": np.maximum(grid - thresholds, 0) @ masses,
            "deficit": np.maximum(thresholds - grid, 0) @ masses,
            "tail_mean": from_top @ grid[::-1] / (1 - _LEVELS),
            "mean": masses @ grid,
            "var": masses @ (grid - masses @ grid) ** 2,
            "entropy": -masses @ np.log(np.where(masses > 0, masses, 1)),
        }
