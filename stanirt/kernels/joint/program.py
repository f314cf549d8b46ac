"""Assembly of a program from ``stan/joint.stan``: its variant and its data."""

from functools import partial

from stanirt.core.batched_linalg import pack_lower_triangle
from stanirt.design.approximation import GaussianApproximation
from stanirt.design.design import Design
from stanirt.design.grid import find_grid
from stanirt.design.preconditioner import Preconditioner, build_preconditioner
from stanirt.kernels.constraints import build_constraint_data
from stanirt.kernels.joint.decoding import decode_joint_output
from stanirt.kernels.joint.general_layout import build_general_data
from stanirt.kernels.joint.layouts import build_grid_data, build_indexed_data
from stanirt.kernels.program import DEFAULT_TARGET_ACCEPT, Program, StanData
from stanirt.kernels.stan_data import build_location_data, build_prior_data, build_sparse_data
from stanirt.spec.model_spec import ModelSpec

# Where two paths can explain a person's responses, the posterior has curved, narrowing ridges.
MULTI_PATH_TARGET_ACCEPT = 0.95


def build_joint_program(
    spec: ModelSpec, design: Design, approximation: GaussianApproximation
) -> Program:
    """Return the program that samples all of the model's parameters, in the cheaper layout."""
    grid = None if spec.is_general else find_grid(design)
    preconditioner = build_preconditioner(design, approximation, low_rank=grid is not None)

    data = build_prior_data(
        spec.priors,
        design.layouts,
        preconditioner.covariance_centre,
        preconditioner.covariance_sqrt,
    )
    data |= build_location_data(design.other_layouts, preconditioner.locations)
    data |= _build_main_group_data(design, preconditioner)
    if spec.is_general:
        name = "general"
        data |= build_general_data(design)
    else:
        name = _find_kernel_name(design, "grid" if grid else "indexed")
        data |= build_grid_data(design, grid) if grid else build_indexed_data(design)
    if design.has_trait_multipliers:
        data |= build_constraint_data(spec, design, approximation, preconditioner)

    covariance_parameter_count = len(preconditioner.covariance_centre)
    main_effect_count = len(preconditioner.main_precision_mean)
    return Program(
        name=name,
        data=data,
        decode=partial(decode_joint_output, design, preconditioner),
        parameter_count=design.location_count + covariance_parameter_count + main_effect_count,
        is_regular=preconditioner.is_regular,
        target_accept=MULTI_PATH_TARGET_ACCEPT if spec.is_multi_path else DEFAULT_TARGET_ACCEPT,
        # A tree node's few binary responses leave its trait so uncertain that the trait and the
        # discriminations remain dependent after the reparameterisation.
        needs_full_trajectories=design.has_trait_multipliers and spec.is_tree,
    )


def _find_kernel_name(design: Design, layout: str) -> str:
    (name,) = (
        kernel.name
        for kernel in design.family.joint_kernels
        if kernel.layout == layout and kernel.has_trait_multipliers == design.has_trait_multipliers
    )
    return name


def _build_main_group_data(design: Design, preconditioner: Preconditioner) -> StanData:
    term_count, level_count = design.main_shape
    data: StanData = {
        "level_count": level_count,
        "term_count": term_count,
        "main_information": pack_lower_triangle(preconditioner.main_information).T,
        "main_precision_mean": preconditioner.main_precision_mean,
        "write_main": 0,
    }
    if len(preconditioner.coupling) == 1:
        data |= build_sparse_data("coupling", preconditioner.coupling[0])
    else:
        left_factor, right_factor = preconditioner.coupling
        data["coupling_rank"] = len(right_factor)
        data["coupling_left"] = left_factor
        data["coupling_right"] = right_factor
    return data
