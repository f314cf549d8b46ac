"""Hand-written NumPyro versions of the item models with guessing, styles or unequal items.

They follow the conventions of peer_models.py. The tables are complete, so each likelihood is
computed on dense arrays of persons by items, without indexing the parameters.
"""

import numpy as np

from benchmarks.cases import REVERSED_ITEMS
from benchmarks.peer_models import (
    sample_correlated_effects,
    sample_discriminations,
    sample_item_deviations,
)


def define_guessing_model(backend, case):
    person_count, item_count = case.table.shape
    discrimination, discrimination_sd = sample_discriminations(backend, item_count)
    easiness = backend.sample_normal("b", 3, (item_count,))
    deviations, guessing_sd = sample_item_deviations(backend, "guessing", item_count, 1)
    mean_logit = backend.sample_normal("guessing_level", 1, ()) - 1.5
    guessing = backend.nn.sigmoid(mean_logit + deviations[:, 0])
    traits = backend.sample_normal("z", 1, (person_count, 1))
    wrong = (1 - guessing) * backend.nn.sigmoid(-easiness - traits * discrimination)
    probabilities = backend.math.where(case.table.to_numpy() == 1, 1 - wrong, wrong)
    backend.observe_log_likelihood(backend.math.log(probabilities))
    return [discrimination, discrimination_sd, easiness, guessing, guessing_sd]


def define_styles_model(backend, case):
    ratings = case.table.to_numpy()
    (content, style), monitored = sample_traits(backend, case, 2)
    steps = backend.sample_normal("b", 3, (4, ratings.shape[1]))
    intercepts = backend.math.cumulative_sum(steps, axis=0, include_initial=True)
    # Categories are the first axis, so that the reduction over them is vectorised.
    scores = np.arange(5)[:, None, None]
    logits = intercepts[:, None] + scores * content + np.isin(scores, [0, 4]) * style
    observed_logits = ((ratings == scores + 1) * logits).sum(axis=0)
    backend.observe_log_likelihood(observed_logits - backend.nn.logsumexp(logits, axis=0))
    return [*monitored, steps]


def define_content_model(backend, case):
    ratings = case.table.to_numpy()
    (midpoint, direction, extreme), monitored = sample_traits(backend, case, 3)
    b = backend.sample_normal("b", 3, (4, ratings.shape[1]))
    loading = backend.sample_normal("loading", 1, ())
    content = loading * direction
    extreme_logits = extreme + backend.math.where(ratings > 3, b[3] + content, b[2] - content)
    backend.observe_log_likelihood(
        compute_tree_log_likelihood(
            backend, ratings, b[0] + midpoint, b[1] + direction, extreme_logits
        )
    )
    return [*monitored, b, loading]


def define_shift_model(backend, case):
    ratings = case.table.to_numpy()
    (midpoint, direction, extreme, acquiescence), monitored = sample_traits(backend, case, 4)
    b = backend.sample_normal("b", 3, (3, ratings.shape[1]))
    agreement = get_key_signs(case) * (b[1] + direction) + acquiescence
    backend.observe_log_likelihood(
        compute_tree_log_likelihood(backend, ratings, b[0] + midpoint, agreement, b[2] + extreme)
    )
    return [*monitored, b]


def define_mixture_model(backend, case):
    ratings = case.table.to_numpy()
    (midpoint, direction, extreme, acquiescence), monitored = sample_traits(backend, case, 4)
    b = backend.sample_normal("b", 3, (4, ratings.shape[1]))
    acquiescent_effect = backend.sample_normal("b_acquiescent", 3, ())
    agreement = get_key_signs(case) * (b[1] + direction)
    declined = compute_tree_probabilities(
        backend, ratings, b[0] + midpoint, agreement, b[2] + extreme
    )
    strongly = backend.nn.sigmoid(acquiescent_effect + extreme)
    acquiescent = (ratings == 5) * strongly + (ratings == 4) * (1 - strongly)
    acquiesces = backend.nn.sigmoid(b[3] + acquiescence)
    probabilities = (1 - acquiesces) * declined + acquiesces * acquiescent
    backend.observe_log_likelihood(backend.math.log(probabilities))
    return [*monitored, b, acquiescent_effect]


def define_categories_model(backend, case):
    """Define a graded model with one block for the items of each number of categories."""
    ratings = case.table.to_numpy(int)
    person_count, item_count = ratings.shape
    discrimination, discrimination_sd = sample_discriminations(backend, item_count)
    traits = backend.sample_normal("z", 1, (person_count, 1))
    monitored = [discrimination, discrimination_sd]
    category_counts = ratings.max(axis=0)
    for count in np.unique(category_counts).tolist():
        items = np.flatnonzero(category_counts == count)
        thresholds = backend.sample_ordered_normal(f"cuts{count}", 3, (len(items), count - 1))
        eta = traits * discrimination[items]
        backend.observe_ordered_logistic(ratings[:, items] - 1, eta, thresholds, f"y{count}")
        monitored.append(thresholds)
    return monitored


def sample_traits(backend, case, trait_count):
    """Return traits by persons by 1, and a list of their SDs and correlations."""
    traits, *monitored = sample_correlated_effects(backend, "person", len(case.table), trait_count)
    return traits.T[:, :, None], monitored


def get_key_signs(case):
    return np.where(case.table.columns.isin(REVERSED_ITEMS), -1, 1)


def compute_tree_log_likelihood(backend, ratings, *logits):
    return backend.math.log(compute_tree_probabilities(backend, ratings, *logits))


def compute_tree_probabilities(backend, ratings, midpoint, direction, extreme):
    """Return the probability of each rating, given the logits of the midpoint tree's nodes."""

    def compute_outcome_probability(outcome, logits):
        return backend.nn.sigmoid(np.where(outcome, 1, -1) * logits)

    side = compute_outcome_probability(ratings > 3, direction)
    side *= compute_outcome_probability(np.isin(ratings, [1, 5]), extreme)
    is_midpoint = ratings == 3
    conditional = backend.math.where(is_midpoint, 1, side)
    return compute_outcome_probability(is_midpoint, midpoint) * conditional


DEFINITIONS = {
    "3pl": define_guessing_model,
    "styles": define_styles_model,
    "content": define_content_model,
    "shift": define_shift_model,
    "mixture": define_mixture_model,
    "categories": define_categories_model,
}
