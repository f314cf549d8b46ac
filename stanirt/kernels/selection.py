"""Selection of the kernel that fits a model."""

from collections.abc import Callable

from stanirt.core.errors import StanirtError
from stanirt.design.design import build_design
from stanirt.design.factorisation import Factorisation, FactorisationError, factorise_model
from stanirt.design.variational import fit_approximation
from stanirt.kernels.joint.program import build_joint_program
from stanirt.kernels.marginal.binomial import build_binomial_program
from stanirt.kernels.marginal.normal import build_normal_program
from stanirt.kernels.marginal.traits.kernel import REFERENCE_STEP_COUNT, TraitKernel
from stanirt.kernels.program import Program
from stanirt.runtime.blas import limit_blas_threads
from stanirt.spec.model_spec import ModelSpec

# Limits of the automatic choice of the grid. With few persons or an uncertain covariance matrix, no
# one grid suits the whole posterior. The limit is on the posterior SD of each log SD and
# unconstrained correlation.
MIN_PERSON_COUNT = 100
MAX_COVARIANCE_SD = 0.3
# The grid kernel's map from the raw values is dense.
MAX_LOCATION_COUNT = 1_000
# The joint kernels' time per effective draw in nanoseconds, for each row and each person's trait,
# divided by the number of gradients in which the grid kernel makes one.
JOINT_ROW_COST = 20
JOINT_EFFECT_COST = 250
GENERAL_ROW_COST = 120


def select_kernel(
    spec: ModelSpec,
    factorisation: Factorisation | None,
    is_forced: bool,
    check_deadline: Callable[[], object],
) -> Program | TraitKernel:
    """Return the program of the fastest kernel, or a kernel whose grid is still to be chosen.

    With `is_forced`, a model with a `factorisation` always has a grid. `check_deadline` is called
    periodically, and can raise an exception to cancel the computation.
    """
    with limit_blas_threads():
        if spec.family.is_normal:
            return build_normal_program(spec, check_deadline)
        if spec.is_integrated:
            return build_binomial_program(spec)
        groups = None
        if factorisation and is_forced:
            groups = sorted(spec.groups, key=lambda group: group is spec.person_group)
        design = build_design(spec, groups)
        approximation = fit_approximation(design, check_deadline)
        if factorisation and is_forced:
            return TraitKernel(spec, design, approximation, factorisation)
        if (
            factorisation
            and design.main_group is spec.person_group
            and design.location_count <= MAX_LOCATION_COUNT
            and approximation.covariances[-1].posterior_sds.max() < MAX_COVARIANCE_SD
        ):
            effect_count = factorisation.person_count * factorisation.trait_count
            row_cost = GENERAL_ROW_COST if factorisation.is_general else JOINT_ROW_COST
            joint_cost = row_cost * len(spec.frame) + JOINT_EFFECT_COST * effect_count
            kernel = TraitKernel(spec, design, approximation, factorisation, joint_cost)
            if kernel.is_affordable(0):
                return kernel
        return build_joint_program(spec, design, approximation)


def build_program(spec: ModelSpec, marginalize: bool | None = None) -> Program:
    """Return a program that is accurate without the tuning that a fit applies to a grid."""
    kernel = select_kernel(
        spec, find_factorisation(spec, marginalize), bool(marginalize), lambda: None
    )
    if isinstance(kernel, Program):
        return kernel
    with limit_blas_threads():
        return kernel.build_program(REFERENCE_STEP_COUNT)


def find_factorisation(spec: ModelSpec, marginalize: bool | None) -> Factorisation | None:
    """Return the factorisation, if the traits can be integrated out and that may be chosen."""
    if marginalize is False:
        return None
    try:
        factorisation = factorise_model(spec)
    except FactorisationError as error:
        if marginalize:
            raise StanirtError(
                f"marginalize=True cannot apply to this model, because {error}. Omit marginalize=."
            ) from None
        return None
    return factorisation if marginalize or factorisation.person_count >= MIN_PERSON_COUNT else None
