"""The quadrature grid of the standardised traits: a trapezoid rule on each axis.

The rule is uniform after a smooth change of variable, under which the narrowest conditional
posterior has about the same width everywhere. Its error decreases exponentially with the density of
points (Trefethen and Weideman, 2014).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# The map is tabulated at this many values, and smoothed with this SD, in units of the trait's SD.
MAP_POINT_COUNT = 401
SMOOTHING_SD = 0.5
# The number of intervals into which interpolation divides the interval between two points.
SUBDIVISION_COUNT = 4
MIN_RELATIVE_MASS = 1e-30
INTERPOLATION_POINT_COUNT = 4


@dataclass(frozen=True, eq=False)
class GridAxis:
    """The points and the log weights of one trait."""

    points: np.ndarray
    log_weights: np.ndarray

    @classmethod
    def from_precision(cls, values: np.ndarray, precision: np.ndarray, spacing: float) -> GridAxis:
        """Return points that are `spacing` conditional SDs apart, over the range of `values`.

        `precision` is the highest conditional posterior precision at the equally spaced `values`.
        """
        step = values[1] - values[0]
        offsets = np.arange(-np.ceil(4 * SMOOTHING_SD / step), np.ceil(4 * SMOOTHING_SD / step) + 1)
        kernel = np.exp(-0.5 * (offsets * step / SMOOTHING_SD) ** 2)
        padded_density = np.pad(np.sqrt(precision) / spacing, len(kernel) // 2, mode="edge")
        density = np.convolve(padded_density, kernel / kernel.sum(), mode="valid")
        positions = step * (np.cumsum(density) - (density + density[0]) / 2)
        points = np.interp(np.arange(0.5, positions[-1]), positions, values)
        return cls(points, -np.log(np.interp(points, values, density)))

    def __len__(self) -> int:
        return len(self.points)

    def select_points(self, first: int, last: int) -> GridAxis:
        """Return the points from index `first` to `last`, inclusive."""
        return GridAxis(self.points[first : last + 1], self.log_weights[first : last + 1])

    def interpolate(self, table: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Evaluate a smooth function at `values`, by the polynomial through the nearest points.

        `table` is draws by this axis by another by persons, and `values` is draws by persons.
        """
        order = min(INTERPOLATION_POINT_COUNT, len(self))
        starts = np.clip(np.searchsorted(self.points, values) - order // 2, 0, len(self) - order)
        indices = starts + np.arange(order)[:, None, None]
        points = self.points[indices]
        result = np.zeros_like(table[:, 0])
        for index in range(order):
            others = np.delete(points, index, axis=0)
            weights = ((values - others) / (points[index] - others)).prod(axis=0)
            rows = np.take_along_axis(table, indices[index][:, None, None], axis=1)[:, 0]
            result += weights[:, None].astype(table.dtype) * rows
        return result

    def compute_quantiles(self, masses: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Return a quantile of each continuous distribution that has `masses` at the points.

        `masses` is draws by points by persons, and `probabilities` is draws by persons. The log
        density is interpolated by a cubic spline, which is exact for a normal distribution.
        """
        interpolation, summation, edges = self._subdivision
        draw_count, point_count, person_count = masses.shape
        masses = masses.swapaxes(0, 1).reshape(point_count, -1)
        relative_masses = (masses / masses.max(axis=0)).astype(np.float32, copy=False)
        log_densities = interpolation @ np.log(np.maximum(relative_masses, MIN_RELATIVE_MASS))
        cdf = summation @ np.exp(log_densities, out=log_densities)
        targets = (probabilities.ravel() * cdf[-1]).astype(np.float32, copy=False)
        intervals = (cdf[1:-1] < targets).sum(axis=0, dtype=np.int16)
        lower, upper = np.take_along_axis(cdf, np.stack([intervals, intervals + 1]), axis=0)
        fractions = (targets - lower) / np.maximum(upper - lower, MIN_RELATIVE_MASS)
        quantiles = edges[intervals] + fractions * np.diff(edges)[intervals]
        return quantiles.reshape(draw_count, person_count)

    @cached_property
    def _subdivision(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The finer intervals: interpolation at their centres, cumulative sums, and their edges."""
        from scipy.interpolate import CubicSpline  # Importing scipy.interpolate is slow.

        spline = CubicSpline(np.arange(len(self)), np.eye(len(self)))
        interval_count = SUBDIVISION_COUNT * len(self)
        positions = np.linspace(-0.5, len(self) - 0.5, interval_count + 1)
        interpolation = spline((positions[1:] + positions[:-1]) / 2).astype(np.float32)
        # A matrix product is several times faster than np.cumsum. Spreading each mass evenly over
        # its interval adds 1/12 of the squared width to the variance. Subtracting 1/24 of the
        # masses' second differences removes that (Sheppard's correction).
        summation = np.tri(interval_count + 1, interval_count, -1, np.float32)
        summation[1:-1] -= np.diff(np.eye(interval_count), axis=0) / 24
        return interpolation, summation, spline(positions) @ self.points


def cross_points(values: Sequence[np.ndarray]) -> np.ndarray:
    """Return every combination of `values` as axes by combinations, with the last axis fastest."""
    return np.array(np.meshgrid(*values, indexing="ij")).reshape(len(values), -1)
