"""The budget of automatic reruns, in gradient evaluations.

Each leapfrog step is one gradient evaluation. Unlike elapsed time, their number is determined by
the seed, so the same seed gives the same reruns.
"""

from collections.abc import Iterator
from dataclasses import replace

from stanirt.sampler.settings import (
    DEFAULT_DRAWS,
    DEFAULT_MAX_TREEDEPTH,
    SamplerOptions,
    Settings,
)

# For all reruns together, including warm-up. It grows in proportion if the user's `draws` and
# `warmup` add up to more than `DEFAULT_DRAWS`.
GRADIENTS_PER_CHAIN = 500_000
# The expected growth of a trajectory's step count when `target_accept` is increased.
STEP_COUNT_GROWTH = 2


class RerunBudget:
    """The gradient evaluations that remain for the reruns of one fit."""

    def __init__(self, options: SamplerOptions) -> None:
        self._has_fixed_treedepth = options.max_treedepth is not None
        requested_iterations = (options.draws or DEFAULT_DRAWS) + (options.warmup or 0)
        length_factor = max(1, requested_iterations / DEFAULT_DRAWS)
        self.remaining_gradients = int(options.chains * GRADIENTS_PER_CHAIN * length_factor)
        self._steps_per_draw = 1.0

    def record_run(self, steps_per_draw: float, charged_gradients: int) -> None:
        """Record the mean trajectory of a completed run, and subtract its cost if it is a rerun."""
        self._steps_per_draw = steps_per_draw
        self.remaining_gradients -= charged_gradients

    def limit_settings(self, proposed: Settings, previous: Settings) -> Settings | None:
        """Return the longest version of `proposed` that is within the budget, or None.

        The tree depth is lowered until the run is within the budget even if every trajectory
        reaches it. The run is shortened if that depth would truncate the expected trajectory. A
        depth that the user set is kept, so only the expected cost is then within the budget.
        """
        expected_steps = self._steps_per_draw
        if proposed.target_accept > previous.target_accept:
            expected_steps *= STEP_COUNT_GROWTH

        for settings in _iterate_shorter_runs(proposed, previous):
            iteration_count = settings.chains * (settings.warmup + settings.draws)
            affordable_steps = max(0, self.remaining_gradients) // iteration_count
            if self._has_fixed_treedepth:
                if min(expected_steps, 2**settings.max_treedepth - 1) <= affordable_steps:
                    return settings
                continue
            # A trajectory has at most 2 ** depth - 1 steps.
            depth = min(DEFAULT_MAX_TREEDEPTH, (affordable_steps + 1).bit_length() - 1)
            if expected_steps <= 2**depth - 1:
                return replace(settings, max_treedepth=depth)
        return None


def _iterate_shorter_runs(settings: Settings, previous: Settings) -> Iterator[Settings]:
    """Yield `settings`, and then undo its increases in length while it differs from `previous`."""
    while settings != previous:
        yield settings
        if settings.draws > 2 * previous.draws:
            settings = replace(settings, draws=2 * previous.draws)
        elif settings.warmup > previous.warmup and settings.metric == previous.metric:
            # The warm-up of a run without metric adaptation is too short for one with it.
            settings = replace(settings, warmup=previous.warmup)
        elif settings.draws > previous.draws:
            settings = replace(settings, draws=previous.draws)
        else:
            return
