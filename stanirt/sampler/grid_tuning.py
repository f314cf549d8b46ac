"""The preconditioner of the grid kernel, and the measurement and correction of its grid's error.

What matters is how the error of the log density varies over the posterior, not its size. If its SD
is e, no posterior mean is off by more than about e posterior SDs.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from stanirt.core.rng import create_rng
from stanirt.kernels.marginal.traits.kernel import REFERENCE_STEP_COUNT, RawTransform, TraitKernel
from stanirt.kernels.program import Program, StanOutput, serialise_data
from stanirt.runtime.blas import limit_blas_threads
from stanirt.sampler.density import DensityError, DensityEvaluator

# The limit of the error's SD over the posterior draws. It is about one Monte Carlo standard error.
MAX_INTEGRATION_ERROR = 0.03
MAX_EXPECTED_ERROR = 0.02
# The limit of the error where one SD or correlation is far from its mean, in posterior SDs, unless
# the density there is negligible relative to the centre's. A coarse grid has a spurious mode where
# a correlation approaches 1, which a chain must not reach.
MAX_TAIL_ERROR = 0.5
TAIL_DISTANCES = (3.5, 6)
MIN_REACHABLE_LOG_DENSITY = -9
# Beyond this `normal_error`, the shortest trajectories mix slowly in the tails.
MAX_NORMAL_ERROR = 0.5
RESOLUTION_COUNT = 7
MAX_NEWTON_STEPS = 8
MIN_DIRECTION_COUNT = 64
# Newton's method has converged if its step is shorter than this many posterior SDs per parameter,
# and no direction's SD changes by more than this factor.
MAX_FINAL_STEP = 0.7
MAX_FINAL_SD_RATIO = 2
# The limits of the factor by which one step changes an SD.
SD_RATIO_RANGE = (0.1, 3)
# A step that lowers the evidence lower bound by more than this is shortened.
MAX_DECREASE = 1
PILOT_PAIR_COUNT = 8
CHECKED_DRAW_COUNTS = (32, 256)


@dataclass(frozen=True)
class _NewtonStep:
    """The averaged derivatives under the normal approximation that `origin` standardises."""

    origin: RawTransform
    gradient: np.ndarray
    directions: np.ndarray
    sds: np.ndarray  # along `directions`
    objective: float  # the evidence lower bound, up to a constant
    normal_error: float

    @property
    def is_final(self) -> bool:
        squared_length = ((self.gradient @ self.directions * self.sds) ** 2).sum()
        is_centred = squared_length < len(self.sds) * MAX_FINAL_STEP**2
        return is_centred and np.abs(np.log(self.sds)).max() < np.log(MAX_FINAL_SD_RATIO)

    def apply(self, fraction: float) -> RawTransform:
        """Return the transform after this fraction of the step."""
        covariance = (self.directions * self.sds ** (2 * fraction)) @ self.directions.T
        return RawTransform(
            centre=self.origin.centre + fraction * self.origin.sqrt @ (covariance @ self.gradient),
            sqrt=self.origin.sqrt @ np.linalg.cholesky(covariance),
            correction=np.zeros(len(self.sds)),
        )


class TunedGrid:
    """A program at one resolution, standardised and corrected, with its expected error."""

    def __init__(
        self,
        kernel: TraitKernel,
        resolution: int,
        evaluator: DensityEvaluator,
        seed: int,
        start: RawTransform | None = None,
    ) -> None:
        self.kernel = kernel
        self._evaluator = evaluator
        self._rng = create_rng(seed, "grid", resolution)
        program = kernel.build_program(resolution)
        self._data_texts = [serialise_data(program.data)]
        # The SD of the log ratio of the posterior to its normal approximation.
        self.normal_error = np.inf
        self.expected_error = np.inf
        self.tail_error = np.inf
        # Whether the posterior of a correlation extends towards 1 or -1, beyond any grid.
        self.has_heavy_tail = False
        self.transform = self._standardise(start or RawTransform.from_size(kernel.parameter_count))
        is_whitened = self.normal_error < MAX_NORMAL_ERROR
        # Otherwise the coarsest grid often fails in tails that the normal points miss.
        if is_whitened or resolution > 0:
            reference = kernel.build_program(resolution + REFERENCE_STEP_COUNT)
            self._data_texts.append(serialise_data(reference.data))
            self._correct_error()
        self.program: Program = replace(
            kernel.transform_program(program, self.transform), is_whitened=is_whitened
        )

    @property
    def is_promising(self) -> bool:
        """Whether the errors before sampling are small enough for the check after it to pass."""
        return self.expected_error <= MAX_EXPECTED_ERROR and self.tail_error <= MAX_TAIL_ERROR

    def measure_errors(self, output: StanOutput) -> np.ndarray:
        """Return the centred error of the log density at some draws, and NaN at all others."""
        raw = np.vstack([output["scale_raw"], output["location_raw"]]).T
        # The errors have heavy tails, so a result that is not clearly small is measured again.
        for max_count in CHECKED_DRAW_COUNTS:
            count = min(max_count, len(raw))
            indices = np.arange(count) * len(raw) // count
            (approximate, reference), _ = self._evaluate(
                self._data_texts, self.transform, raw[indices]
            )
            checked_errors = approximate + raw[indices] @ self.transform.correction - reference
            if checked_errors.std() <= MAX_EXPECTED_ERROR:
                break
        errors = np.full(len(raw), np.nan)
        errors[indices] = checked_errors - checked_errors.mean()
        return errors

    def _correct_error(self) -> None:
        """Set the correction, and measure the remaining error in the bulk and in the tails."""
        kernel = self.kernel
        typical_raw = self._draw_directions(PILOT_PAIR_COUNT)[:PILOT_PAIR_COUNT]
        axes = np.eye(kernel.scale_count, kernel.parameter_count)
        tail_raw = np.vstack([distance * axes for distance in TAIL_DISTANCES])
        raw = np.vstack([typical_raw, -typical_raw, tail_raw, -tail_raw, 0 * axes[:1]])
        densities, gradients = self._evaluate(self._data_texts, self.transform, raw)
        typical = slice(2 * len(typical_raw))
        correction = (gradients[1] - gradients[0])[typical].mean(axis=0)
        self.transform = replace(self.transform, correction=correction)

        densities[0] += raw @ correction
        densities -= densities[:, -1:]
        errors = densities[0] - densities[1]
        self.expected_error = float(errors[typical].std(ddof=1))
        is_reachable = densities.max(axis=0) > MIN_REACHABLE_LOG_DENSITY
        self.tail_error = float(np.abs(errors[is_reachable]).max())
        correlations = slice(kernel.scale_count - kernel.correlation_count, kernel.scale_count)
        is_far = np.abs(raw[:, correlations]).sum(axis=1) == max(TAIL_DISTANCES)
        self.has_heavy_tail = bool((densities[1, is_far] > MIN_REACHABLE_LOG_DENSITY).any())

    def _evaluate(
        self, data_texts: list[str], transform: RawTransform, raw: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        # In the program's parameters block, the locations precede the covariance parameters.
        shift = self.kernel.scale_count
        points = np.roll(transform.centre + raw @ transform.sqrt.T, -shift, axis=1)
        values = self._evaluator.evaluate(data_texts, points)
        return values[:, :, 0], np.roll(values[:, :, 1:], shift, axis=2) @ transform.sqrt

    def _draw_directions(self, min_count: int) -> np.ndarray:
        """Return random orthogonal bases, with the length of a typical standard normal vector."""
        size = self.kernel.parameter_count
        normals = self._rng.standard_normal((-(-min_count // size), size, min(size, min_count)))
        return np.sqrt(size) * np.linalg.qr(normals).Q.swapaxes(1, 2).reshape(-1, size)

    def _standardise(self, transform: RawTransform) -> RawTransform:
        """Return the map under which the posterior is closest to standard normal.

        This is Newton's method on the gradient and Hessian averaged over the current normal
        approximation. Its fixed point is the Gaussian variational optimum (Opper and Archambeau,
        2009), which exists even where a hierarchical posterior has no mode.
        """
        best: _NewtonStep | None = None
        fraction = 1.0
        for _ in range(MAX_NEWTON_STEPS):
            try:
                step = self._compute_step(transform)
            except DensityError:
                if best is None:
                    raise
                step = None
            if step is not None and (
                best is None or step.objective > best.objective - MAX_DECREASE
            ):
                best = step
                self.normal_error = step.normal_error
                if step.is_final:
                    return step.apply(fraction)
            else:
                # The step overshot, as in a posterior with heavy tails.
                fraction /= 2
            assert best is not None
            transform = best.apply(fraction)
        assert best is not None
        return best.origin

    def _compute_step(self, transform: RawTransform) -> _NewtonStep:
        directions = self._draw_directions(max(self.kernel.parameter_count, MIN_DIRECTION_COUNT))
        raw = np.vstack([directions, -directions])
        (densities,), (gradients,) = self._evaluate(self._data_texts[:1], transform, raw)
        # The points' covariance is the identity, so this is a least-squares fit.
        precision = -raw.T @ gradients / len(raw)
        eigenvalues, eigenvectors = linalg.eigh((precision + precision.T) / 2)
        mean_gradient = gradients.mean(axis=0)
        quadratic_fit = raw @ mean_gradient - 0.5 * ((raw @ precision) * raw).sum(axis=1)
        return _NewtonStep(
            origin=transform,
            gradient=mean_gradient,
            directions=eigenvectors,
            sds=np.clip(np.abs(eigenvalues) ** -0.5, *SD_RATIO_RANGE),
            objective=densities.mean() + np.log(transform.sqrt.diagonal()).sum(),
            normal_error=float(np.std(densities - quadratic_fit)),
        )


def iterate_grids(
    kernel: TraitKernel, evaluator: DensityEvaluator, seed: int
) -> Iterator[TunedGrid]:
    """Yield the grids that are expected to be accurate, from the coarsest to the finest."""
    transform = None
    for resolution in range(RESOLUTION_COUNT):
        if not kernel.is_affordable(resolution):
            return
        with limit_blas_threads():
            grid = TunedGrid(kernel, resolution, evaluator, seed, transform)
        if grid.has_heavy_tail and not kernel.is_forced:
            return
        transform = grid.transform
        # Without a cheaper alternative, the finest grid is tried in any case.
        if grid.is_promising or (kernel.is_forced and resolution == RESOLUTION_COUNT - 1):
            yield grid
