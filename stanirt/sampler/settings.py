"""The choice of sampler settings, for the first run and for reruns after poor diagnostics."""

import math
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.core.validation import validate_integer
from stanirt.kernels.program import Program

MAX_R_HAT = 1.01
MIN_ESS = 400
DEFAULT_DRAWS = 1_000
MAX_DRAWS = 8_000
MAX_RUNS = 4
DEFAULT_MAX_TREEDEPTH = 10
RETRY_TARGET_ACCEPTS = (0.95, 0.99, 0.999)
MIN_RETRY_WARMUP = 600
MIN_METRIC_WINDOW = 10  # iterations
# The integration time of a truncated trajectory. On a standard normal, the U-turn occurs at pi.
SHORT_TRAJECTORY_LENGTH = 2.3
# On a standard normal of up to about 150 dimensions, three long steps give the most effective draws
# per gradient. Their acceptance rate is not monotonic in the step size, so adaptation is erratic.
WHITENED_TREEDEPTH = 2
MIN_WHITENED_STEP_SIZE = 0.6
INTEGER_OPTION_RANGES = {
    "chains": (1, 256),
    "draws": (10, 10**6),
    "warmup": (20, 10**6),
    "max_treedepth": (1, 20),
}


@dataclass(frozen=True)
class Settings:
    """The settings of one run of the No-U-Turn sampler, available as ``fit.run.settings``.

    Parameters
    ----------
    seed : int
        Seed of the sampler's random number generator.
    chains : int
        Number of Markov chains.
    draws : int
        Number of draws per chain, excluding warm-up.
    warmup : int
        Number of warm-up iterations per chain.
    target_accept : float
        Target acceptance rate of the step size adaptation (Stan's ``adapt_delta``).
    max_treedepth : int
        Maximum tree depth. A trajectory has fewer than ``2 ** max_treedepth`` leapfrog steps.
    metric : {"unit_e", "diag_e", "dense_e"}
        Form of the mass matrix. ``"unit_e"`` is the identity, and is not adapted.
    step_size : float
        Initial step size. The adapted values are in ``fit.idata.sample_stats``.
    adapts_step_size : bool, default True
        Whether warm-up adapts the step size. If not, `target_accept` is only the expected rate.
    """

    seed: int
    chains: int
    draws: int
    warmup: int
    target_accept: float
    max_treedepth: int
    metric: str
    step_size: float
    adapts_step_size: bool = True

    def to_cmdstanpy_arguments(self) -> dict[str, int | float | str]:
        """Convert the settings of one chain to keyword arguments of ``CmdStanModel.sample``.

        Returns
        -------
        dict of str to int, float or str
            The arguments, including the lengths of the adaptation windows.
        """
        arguments: dict[str, int | float | str] = {
            "seed": self.seed,
            "iter_warmup": self.warmup,
            "iter_sampling": self.draws,
            "adapt_delta": self.target_accept,
            "max_treedepth": self.max_treedepth,
            "metric": self.metric,
            "step_size": self.step_size,
            "refresh": max(1, (self.warmup + self.draws) // 25),
        }
        if not self.adapts_step_size:
            del arguments["adapt_delta"]
            return arguments | {"adapt_engaged": False}
        if self.metric == "unit_e":
            return arguments
        # A high target requires a long final window: the step size adapts to rare regions of high
        # curvature only if the chain visits them.
        final_window = max(5, self.warmup // 2 if self.target_accept > 0.9 else self.warmup // 6)
        # Chains start near the posterior, so the initial window can be short.
        initial_window = max(5, self.warmup // 10)
        # Stan doubles each metric window, truncates the last at the final window, and estimates
        # the metric from the last alone. One third and two thirds are two whole windows.
        metric_iteration_count = self.warmup - initial_window - final_window
        metric_window = metric_iteration_count // 3
        if metric_window < MIN_METRIC_WINDOW:
            metric_window = metric_iteration_count
        return arguments | {
            "adapt_init_phase": initial_window,
            "adapt_metric_window": metric_window,
            "adapt_step_size": final_window,
        }


@dataclass(frozen=True)
class Run:
    """The record of how a fit was sampled, available as ``fit.run``.

    Parameters
    ----------
    program : str
        Name of the Stan program, such as ``"grid"`` or ``"normal"``.
    settings : Settings
        Sampler settings of the final run, which produced the fit's draws.
    attempts : int
        Number of completed sampler runs. It exceeds 1 if poor diagnostics caused automatic reruns.
    seconds : float
        Elapsed time until the end of the final run, including compilation and earlier runs.
    versions : dict of str to str
        Versions of stanirt, Python, CmdStan and the numerical libraries, by name.
    options : dict, optional
        The sampler arguments of ``fit``, by name, with None for those chosen automatically.
    """

    program: str
    settings: Settings
    attempts: int
    seconds: float
    versions: dict[str, str]
    options: dict[str, object] | None = None


@dataclass(frozen=True)
class ConvergenceSummary:
    """The diagnostics that determine whether a run is repeated."""

    divergences: int
    r_hat: float  # the maximum over parameters
    ess: float  # the minimum over parameters

    @property
    def has_mixed(self) -> bool:
        return self.r_hat <= MAX_R_HAT and self.ess >= MIN_ESS


@dataclass(frozen=True)
class SamplerOptions:
    """The user's sampler arguments. An option that is None is chosen automatically for each run."""

    seed: int
    chains: int
    draws: int | None
    warmup: int | None
    target_accept: float | None
    max_treedepth: int | None
    marginalize: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.marginalize, bool | np.bool | None):
            raise StanirtError(
                f"marginalize={format_value(self.marginalize)} must be True, False or None."
            )
        if self.marginalize is not None:
            object.__setattr__(self, "marginalize", bool(self.marginalize))
        for name, (minimum, maximum) in INTEGER_OPTION_RANGES.items():
            value = getattr(self, name)
            if value is not None or name == "chains":
                object.__setattr__(self, name, validate_integer(name, value, minimum, maximum))
        if self.target_accept is not None:
            if not isinstance(self.target_accept, Real) or not 0 < self.target_accept < 1:
                raise StanirtError(
                    f"target_accept={format_value(self.target_accept)} must be a number strictly "
                    "between 0 and 1."
                )
            object.__setattr__(self, "target_accept", float(self.target_accept))

    def choose_initial_settings(self, program: Program) -> Settings:
        """Return the settings of the first run.

        A regular posterior is nearly standard normal after preconditioning. It requires no metric
        adaptation, and therefore only a short warm-up.
        """
        if not program.is_regular or self.target_accept is not None:
            return self._choose_adaptive_settings(program)
        step_size = _estimate_whitened_step_size(program)
        if program.is_whitened and step_size >= MIN_WHITENED_STEP_SIZE:
            settings = self._build_settings(
                program,
                warmup=20,
                target_accept=0.6,
                max_treedepth=WHITENED_TREEDEPTH,
                metric="unit_e",
            )
            if settings.max_treedepth == WHITENED_TREEDEPTH:
                return replace(settings, step_size=step_size, adapts_step_size=False)
        max_treedepth = DEFAULT_MAX_TREEDEPTH
        if not program.needs_full_trajectories:
            # On such a target, the doubling that detects the U-turn lowers the ESS per gradient.
            max_treedepth = _compute_short_treedepth(_estimate_step_size(program))
        return self._build_settings(
            program, warmup=60, target_accept=0.7, max_treedepth=max_treedepth, metric="unit_e"
        )

    def choose_retry_settings(
        self, previous: Settings, convergence: ConvergenceSummary, program: Program
    ) -> Settings | None:
        """Return the settings of a rerun, or None if none is needed or no setting can change."""
        has_divergences = convergence.divergences > 0
        if not has_divergences and (convergence.has_mixed or self._has_too_few_draws()):
            return None

        had_adapted_metric = previous.metric != "unit_e"
        settings = previous if had_adapted_metric else self._choose_adaptive_settings(program)
        if has_divergences and self.target_accept is None:
            target_accept = _increase_target_accept(settings.target_accept)
            settings = replace(settings, target_accept=target_accept)
        if had_adapted_metric and self.warmup is None:
            min_warmup = 2 * previous.warmup if has_divergences else MIN_RETRY_WARMUP
            settings = replace(settings, warmup=max(previous.warmup, min_warmup))
        # Divergences lower the ESS, so more draws are added only once they have ceased.
        is_target_raised = settings.target_accept > previous.target_accept
        needs_draws = not (convergence.has_mixed or is_target_raised)
        if had_adapted_metric and self.draws is None and needs_draws:
            settings = replace(settings, draws=_increase_draws(previous.draws, convergence.ess))
        return None if settings == previous else settings

    def _has_too_few_draws(self) -> bool:
        """Return whether the user requested too few draws for any settings to pass."""
        return self.draws is not None and self.draws * self.chains < 5 * MIN_ESS

    def _choose_adaptive_settings(self, program: Program) -> Settings:
        """Return settings with metric adaptation and full trajectories."""
        return self._build_settings(
            program,
            warmup=300,
            target_accept=program.target_accept,
            max_treedepth=DEFAULT_MAX_TREEDEPTH,
            metric=program.metric,
        )

    def _build_settings(
        self,
        program: Program,
        *,
        warmup: int,
        target_accept: float,
        max_treedepth: int,
        metric: str,
    ) -> Settings:
        """Return settings in which each option that the user set overrides the argument."""
        return Settings(
            seed=self.seed,
            chains=self.chains,
            draws=self.draws or DEFAULT_DRAWS,
            warmup=self.warmup or warmup,
            target_accept=self.target_accept or target_accept,
            max_treedepth=self.max_treedepth or max_treedepth,
            metric=metric,
            step_size=_estimate_step_size(program),
        )


def find_saturated_transitions(settings: Settings, tree_depths: np.ndarray) -> np.ndarray:
    """Return ArviZ's ``reached_max_treedepth``, which it reports as a problem.

    The short trajectories of a regular posterior have their intended length, so they do not count.
    """
    short_treedepth = _compute_short_treedepth(settings.step_size)
    is_short = settings.max_treedepth == short_treedepth or not settings.adapts_step_size
    if settings.metric == "unit_e" and is_short:
        return np.zeros(tree_depths.shape, dtype=bool)
    return tree_depths >= settings.max_treedepth


def _compute_short_treedepth(step_size: float) -> int:
    step_count = SHORT_TRAJECTORY_LENGTH / step_size
    return max(3, math.ceil(math.log2(step_count + 1)))


def _estimate_step_size(program: Program) -> float:
    """Return the step size for a standard normal target, which scales as dimension^(-1/4)."""
    return min(1.0, 1.7 * program.parameter_count**-0.25)


def _estimate_whitened_step_size(program: Program) -> float:
    """Return the step size at which three steps have an acceptance rate of about 0.6."""
    return min(0.87, 2.1 * program.parameter_count**-0.25)


def _increase_target_accept(target_accept: float) -> float:
    higher_targets = (target for target in RETRY_TARGET_ACCEPTS if target > target_accept)
    return next(higher_targets, RETRY_TARGET_ACCEPTS[-1])


def _increase_draws(draws: int, ess: float) -> int:
    """Return 2 to 4 times `draws`, aiming for twice the minimum ESS."""
    required_factor = math.ceil(2 * MIN_ESS / max(ess, 1))
    factor = min(4, max(2, required_factor))
    return min(MAX_DRAWS, factor * draws)
