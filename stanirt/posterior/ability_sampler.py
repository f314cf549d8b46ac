"""Exact draws of the student abilities that the Stan program marginalised."""

from collections import defaultdict

import numpy as np
from scipy.special import expit

from stanirt.core.numerics import softplus
from stanirt.formula.model_frame import ModelFrame

MAX_NEWTON_STEPS = 40
NEWTON_TOLERANCE = 1e-3  # in conditional SDs


class AbilitySampler:
    """A rejection sampler of one student's logit ability, given the score.

    `mean` and `sd` hold the posterior draws of the population's parameters. The conditional log
    density is concave, so its tangents on both sides of the mode bound it from above. They form a
    piecewise exponential envelope, as in adaptive rejection sampling (Gilks and Wild 1992).
    """

    def __init__(self, score: float, trials: float, mean: np.ndarray, sd: np.ndarray) -> None:
        self.score = score
        self.trials = trials
        self.mean = mean
        self.precision = sd**-2.0

        mode, curvature = self._find_mode()
        half_width = np.sqrt(2 / curvature)
        left = mode - half_width
        right = mode + half_width
        self.left_rate = self._compute_gradient(left)
        self.right_rate = -self._compute_gradient(right)

        # The envelope has its peak where the two tangents intersect.
        left_log_density = self._compute_log_density(left)
        right_log_density = self._compute_log_density(right)
        tangent_gap = right_log_density - left_log_density + self.right_rate * (right - left)
        self.peak = left + tangent_gap / (self.left_rate + self.right_rate)
        self.log_peak_height = left_log_density + self.left_rate * (self.peak - left)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Return one logit ability for each posterior draw."""
        abilities = np.empty(len(self.mean))
        pending = np.arange(len(self.mean))
        while len(pending):
            left_rate = self.left_rate[pending]
            right_rate = self.right_rate[pending]
            # A standard exponential variate is the negative logarithm of a uniform one.
            envelope_drop, negative_log_uniform = rng.standard_exponential((2, len(pending)))
            is_left = rng.random(len(pending)) * (left_rate + right_rate) < right_rate
            signed_rate = np.where(is_left, -left_rate, right_rate)
            proposals = self.peak[pending] + envelope_drop / signed_rate
            abilities[pending] = proposals

            log_threshold = self.log_peak_height[pending] - envelope_drop - negative_log_uniform
            is_rejected = self._compute_log_density(proposals, pending) < log_threshold
            pending = pending[is_rejected]
        return abilities

    def _find_mode(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mode and the curvature of the log density, by Newton's method."""
        # The steps never overshoot from 0, which is the inflection point of the gradient.
        mode = np.zeros(len(self.mean))
        for _ in range(MAX_NEWTON_STEPS):
            curvature = self.trials * expit(mode) * expit(-mode) + self.precision
            step = self._compute_gradient(mode) / curvature
            mode = mode + step
            if np.abs(step * np.sqrt(curvature)).max() < NEWTON_TOLERANCE:
                break
        return mode, curvature

    def _compute_gradient(self, ability: np.ndarray) -> np.ndarray:
        return self.score - self.trials * expit(ability) - self.precision * (ability - self.mean)

    def _compute_log_density(
        self, ability: np.ndarray, draw_indices: np.ndarray | slice = np.s_[:]
    ) -> np.ndarray:
        log_prior = -0.5 * self.precision[draw_indices] * (ability - self.mean[draw_indices]) ** 2
        return self.score * ability - self.trials * softplus(ability) + log_prior


def draw_abilities(
    frame: ModelFrame, students: np.ndarray, mean: np.ndarray, sd: np.ndarray, seed: int
) -> np.ndarray:
    """Return logit abilities as students by draws.

    Each student has a separate generator, so the draws do not depend on the other `students`.
    """
    (student_codes,) = (
        variable.key for key, variable in frame.variables.items() if key.startswith("|")
    )
    row_by_student = np.empty(len(student_codes), dtype=int)
    row_by_student[student_codes] = np.arange(len(student_codes))

    indices_by_score: dict[tuple[float, float], list[int]] = defaultdict(list)
    for index, row in enumerate(row_by_student[students]):
        indices_by_score[frame.outcome[row], frame.trials[row]].append(index)

    abilities = np.empty((len(students), len(mean)))
    for (score, trials), indices in indices_by_score.items():
        sampler = AbilitySampler(score, trials, mean, sd)
        for index in indices:
            rng = np.random.default_rng([seed, int(students[index])])
            abilities[index] = sampler.draw(rng)
    return abilities
