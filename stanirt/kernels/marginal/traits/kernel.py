"""Assembly of programs from ``stan/marginal/traits.stan``, at any resolution of the grid."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np
from scipy import linalg

from stanirt.design.approximation import GaussianApproximation
from stanirt.design.design import Design
from stanirt.design.factorisation import Factorisation
from stanirt.design.preconditioner import build_preconditioner
from stanirt.design.quadrature import TraitModel
from stanirt.design.trait_grid import GridAxis, cross_points
from stanirt.kernels.constraints import build_constraint_data
from stanirt.kernels.decoding import decode_locations
from stanirt.kernels.joint.program import build_joint_program
from stanirt.kernels.marginal.traits.blocks import Block, BlockBuilder, sum_costs
from stanirt.kernels.marginal.traits.cell_data import build_cell_data
from stanirt.kernels.marginal.traits.predictor import TraitPredictor
from stanirt.kernels.marginal.traits.shear import Shear
from stanirt.kernels.marginal.traits.table import TableLayout
from stanirt.kernels.program import Program, StanData
from stanirt.kernels.stan_data import build_location_data, build_prior_data
from stanirt.runtime.blas import limit_blas_threads
from stanirt.spec.model_spec import ModelSpec

# The grid extends this many prior SDs beyond the persons' means, before it is cut to the windows.
HALF_WIDTH = 7.5
PRECISION_PROBABILITY = 0.98
# The posterior SD of an unconstrained correlation up to which its posterior is nearly normal.
MAX_PRECISE_CORRELATION_SD = 0.1
# At resolution 0: the spacing in conditional posterior SDs, and the posterior mass that a person
# may have beyond each end of a window. Each further resolution divides them by these factors.
SPACING = 1.65
TAIL_MASS = 7e-4
SPACING_FACTOR = 1.15
TAIL_MASS_FACTOR = 5
# The error of a grid is measured against one that is this many resolutions higher.
REFERENCE_STEP_COUNT = 3
# The time of one gradient in nanoseconds, apart from the blocks: a constant, and that of an entry
# of the cells' table and of the map from the raw values.
FIXED_COST = 15_000
CELL_ENTRY_COST = 10
MAP_ENTRY_COST = 1


@dataclass(frozen=True)
class RawTransform:
    """The substitution ``centre + sqrt @ raw`` for the raw values, and a term added to the target.

    The covariance parameters come first, and `sqrt` is lower triangular. `correction` multiplies
    the new raw values.
    """

    centre: np.ndarray
    sqrt: np.ndarray
    correction: np.ndarray

    @classmethod
    def from_size(cls, size: int) -> RawTransform:
        """Return the identity."""
        return cls(np.zeros(size), np.eye(size), np.zeros(size))


@dataclass(frozen=True)
class _Quadrature:
    axes: list[GridAxis]  # in the layout's `trait_order`
    blocks: list[Block]


class TraitKernel:
    """A model, with the estimates from which its grid and its first preconditioner follow."""

    def __init__(
        self,
        spec: ModelSpec,
        design: Design,
        approximation: GaussianApproximation,
        factorisation: Factorisation,
        max_cost: float = np.inf,
    ) -> None:
        self._max_cost = max_cost
        self.program_name = (
            "integrated_general" if factorisation.is_general else "integrated_traits"
        )
        self.spec = spec
        self.design = design
        self.approximation = approximation
        covariance = approximation.covariances[-1]
        sds = np.exp(covariance.unconstrained[: factorisation.trait_count])
        predictor = TraitPredictor.from_design(design, factorisation)
        base, slopes = predictor.evaluate_cells(approximation.location, sds)
        precision = covariance.precision * np.outer(sds, sds)
        self._model = TraitModel(factorisation, base[None], slopes[None], precision[None])
        self._means = predictor.compute_means(approximation.location, sds)[None]
        # A high correlation narrows the conditional posteriors, so the grid must allow for one.
        high_precision = np.diag(covariance.estimate_precision_quantiles(PRECISION_PROBABILITY))
        high_model = replace(self._model, precision=high_precision[None])
        self._profiles = high_model.tabulate_precision(self._means, HALF_WIDTH)
        self._layout = TableLayout(predictor, self._model)
        self._quadratures: dict[int, _Quadrature] = {}
        self.scale_count = sum(len(item.unconstrained) for item in approximation.covariances)
        # The traits' correlations are the last of the covariance parameters.
        self.correlation_count = len(covariance.unconstrained) - factorisation.trait_count
        self.parameter_count = self.scale_count + design.location_count

    @property
    def is_forced(self) -> bool:
        """Whether the grid is used whatever its cost."""
        return self._max_cost == np.inf

    @property
    def has_uncertain_correlations(self) -> bool:
        """Whether the posterior may reach a singular correlation matrix, which no grid resolves."""
        trait_count = self._model.factorisation.trait_count
        correlation_sds = self.approximation.covariances[-1].posterior_sds[trait_count:]
        return bool(correlation_sds.max(initial=0) > MAX_PRECISE_CORRELATION_SD)

    def is_affordable(self, resolution: int) -> bool:
        """Return whether the grid is expected to be faster than `max_cost` allows."""
        with limit_blas_threads():
            return self.estimate_cost(resolution) < self._max_cost

    def estimate_cost(self, resolution: int) -> float:
        """Return the estimated time of one gradient, in nanoseconds."""
        quadrature = self._get_quadrature(resolution)
        entry_count = len(self._model.base[0]) * max(self._count_slot_points(quadrature))
        table_cost = CELL_ENTRY_COST * entry_count + MAP_ENTRY_COST * self.parameter_count**2
        return FIXED_COST + table_cost + sum_costs(quadrature.blocks)

    def build_program(self, resolution: int) -> Program:
        """Return the program for a grid, with the preconditioner of the variational fit."""
        program = Program(
            name=self.program_name,
            data=self._shared_data | self._build_grid_data(self._get_quadrature(resolution)),
            decode=partial(decode_locations, self.design),
            parameter_count=self.parameter_count,
            is_regular=self.approximation.is_regular,
        )
        return self.transform_program(program, RawTransform.from_size(self.parameter_count))

    def build_joint_program(self) -> Program:
        """Return the program that samples the traits instead."""
        with limit_blas_threads():
            return build_joint_program(self.spec, self.design, self.approximation)

    def transform_program(self, program: Program, transform: RawTransform) -> Program:
        """Return `program`, from `build_program`, with `transform` applied to its raw values."""
        base_centre, base_sqrt = self._base_map
        centre = base_centre + base_sqrt @ transform.centre
        sqrt = base_sqrt @ transform.sqrt
        scales = slice(self.scale_count)
        locations = slice(self.scale_count, None)
        data: StanData = {
            "covariance_centre": centre[scales],
            "covariance_sqrt": sqrt[scales, scales],
            "scale_correction": transform.correction[scales],
            "location_centre": centre[locations],
            "location_slope": sqrt[locations, scales],
            "location_sqrt": sqrt[locations, locations],
            "location_correction": transform.correction[locations],
        }
        return replace(program, data=program.data | data)

    @cached_property
    def _shared_data(self) -> StanData:
        design = self.design
        # The step multipliers of a regular posterior suit only a sampler that has the persons.
        approximation = replace(self.approximation, is_regular=False)
        if self._model.factorisation.is_general:
            shear = Shear.from_design(self.spec, design)
            approximation = shear.transform_approximation(approximation)
            data = shear.build_data(design)
        else:
            data = {"coupling_share": self._compute_coupling_shares()}
        preconditioner = build_preconditioner(design, approximation, low_rank=False)
        data |= build_prior_data(
            self.spec.priors,
            design.layouts,
            preconditioner.covariance_centre,
            preconditioner.covariance_sqrt,
        )
        data |= build_location_data(design.other_layouts, preconditioner.locations)
        data |= build_constraint_data(self.spec, design, approximation, preconditioner)
        return data | build_cell_data(self._layout)

    def _compute_coupling_shares(self) -> np.ndarray:
        """Divide each trait's own term among its couplings, by their partial correlations."""
        order = self._layout.trait_order
        precision = self._model.precision[0][np.ix_(order, order)]
        strengths = np.abs(precision) / np.sqrt(np.outer(*[precision.diagonal()] * 2)) + 1e-6
        np.fill_diagonal(strengths, 0)
        return strengths / np.maximum(strengths.sum(axis=1, keepdims=True), 1e-9)

    @cached_property
    def _base_map(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the dense matrix of the variational fit's affine map."""
        data = {name: np.asarray(value) for name, value in self._shared_data.items()}
        low_rank = (data["direction"] * data["stretch"]) @ data["direction"].T
        location_sqrt = data["location_scale"][:, None] * (np.eye(len(low_rank)) + low_rank)
        centre = np.append(data["covariance_centre"], data["location_centre"])
        return centre, linalg.block_diag(data["covariance_sqrt"], location_sqrt)

    def _get_quadrature(self, resolution: int) -> _Quadrature:
        if resolution not in self._quadratures:
            self._quadratures[resolution] = self._build_quadrature(resolution)
        return self._quadratures[resolution]

    def _build_quadrature(self, resolution: int) -> _Quadrature:
        layout = self._layout
        spacing = SPACING / SPACING_FACTOR**resolution
        axes = [GridAxis.from_precision(*profile, spacing) for profile in self._profiles]
        tail_mass = TAIL_MASS / TAIL_MASS_FACTOR**resolution
        supports = self._model.find_supports(axes, layout.pattern_persons, self._means, tail_mass)
        first_points, last_points = (points[:, layout.trait_order] for points in supports)
        axes = [axes[trait] for trait in layout.trait_order]
        offsets = first_points.min(axis=0)
        ends = last_points.max(axis=0)
        axes = [
            axis.select_points(*limits) for axis, *limits in zip(axes, offsets, ends, strict=True)
        ]
        blocks = []
        for stratum in np.unique(layout.pattern_strata):
            patterns = np.flatnonzero(layout.pattern_strata == stratum)
            row_counts = layout.count_rows(patterns[:: max(1, len(patterns) // 100)])
            builder = BlockBuilder(
                first_points - offsets,
                last_points - offsets,
                row_counts,
                list(map(len, layout.slots)),
            )
            blocks += builder.build_blocks(patterns, layout.first_factors[patterns])
        return _Quadrature(axes, blocks)

    def _list_slot_positions(self) -> list[np.ndarray]:
        """Return the positions of each slot's traits in the layout's `trait_order`."""
        boundaries = np.cumsum(list(map(len, self._layout.slots)))
        return np.split(np.arange(boundaries[-1]), boundaries[:-1])

    def _count_slot_points(self, quadrature: _Quadrature) -> list[int]:
        lengths = np.array(list(map(len, quadrature.axes)))
        return [int(lengths[positions].prod()) for positions in self._list_slot_positions()]

    def _build_grid_data(self, quadrature: _Quadrature) -> StanData:
        blocks = quadrature.blocks
        point_counts = self._count_slot_points(quadrature)
        points = np.zeros((len(quadrature.axes), max(point_counts)))
        log_weights = np.zeros((len(point_counts), max(point_counts)))
        for slot, positions in enumerate(self._list_slot_positions()):
            axes = [quadrature.axes[position] for position in positions]
            columns = slice(point_counts[slot])
            points[positions, columns] = cross_points([axis.points for axis in axes])
            log_weights[slot, columns] = cross_points([axis.log_weights for axis in axes]).sum(
                axis=0
            )
        data = self._layout.build_block_data(blocks)
        data |= {"point_count": max(point_counts), "points": points, "log_weights": log_weights}
        if self._model.factorisation.is_general:
            return data | self._build_window_data(quadrature)
        data["first_point"] = np.array([block.first_points for block in blocks]) + 1
        data["last_point"] = np.array([block.last_points for block in blocks]) + 1
        return data

    def _build_window_data(self, quadrature: _Quadrature) -> StanData:
        """Return each block's window as lists of points, which are not adjacent in two traits."""
        lengths = np.array(list(map(len, quadrature.axes)))
        windows = []
        for block, positions in product(quadrature.blocks, self._list_slot_positions()):
            ranges = [np.arange(block.first_points[i], block.last_points[i] + 1) for i in positions]
            windows.append(np.ravel_multi_index(tuple(cross_points(ranges)), lengths[positions]))
        sizes = np.reshape(list(map(len, windows)), (len(quadrature.blocks), -1))
        padded = [np.pad(window, (0, sizes.max() - len(window))) for window in windows]
        return {
            "slot_point_count": np.array(self._count_slot_points(quadrature)),
            "max_window_size": sizes.max(),
            "window_size": sizes,
            "window_point": np.reshape(padded, (*sizes.shape, -1)) + 1,
        }
