"""Data for each option of the item models, simulated from its equations and not by the package.

Each function takes the numbers of persons and items. It returns the model, with default priors, and
the true values by parameter name, in which the items vary fastest.
"""

from functools import partial

import numpy as np
from scipy.special import expit, softmax

import stanirt as si
from tests.simulated import build_correlation_matrix, draw_categories, draw_exact_traits

CATEGORIES = [1, 2, 3, 4, 5]
MIDPOINT_TREE = si.Tree.midpoint(CATEGORIES)
CORRELATION = 0.3
EXTREME_WEIGHTS = np.array([1, 0, 0, 0, 1])


def simulate_content_loading(person_count, item_count, *, is_by_item):
    rng = np.random.default_rng(1)
    contributions, content, values = _draw_trait_terms(
        rng, person_count, item_count, [1.0, 1.8, 1.3], is_by_item
    )
    loadings = np.linspace(0.4, 1.4, item_count) if is_by_item else np.array([0.5])
    b = rng.normal([[-1], [0.2], [-0.8], [-0.2]], 0.5, (4, item_count))
    midpoint, direction, extreme = contributions
    content_term = content[1][:, None] * loadings
    probabilities = _compute_midpoint_probabilities(
        b[0] + midpoint,
        b[1] + direction,
        b[2] + extreme - content_term,
        b[3] + extreme + content_term,
    )
    table = draw_categories(rng, probabilities, CATEGORIES)
    model = si.IRTree(table, MIDPOINT_TREE, content_loading=True, discrimination=is_by_item)
    return model, values | {"b": b.ravel(), "content_loading": loadings}


def simulate_styles(person_count, item_count, *, has_discriminations):
    rng = np.random.default_rng(2)
    (content, style), _, values = _draw_trait_terms(
        rng, person_count, item_count, [0.9, 1.2], has_discriminations
    )
    b = rng.normal([[1.2], [0.4], [-0.3], [-1.2]], 0.4, (4, item_count))
    logits = _compute_partial_credit_logits(content, b) + style[..., None] * EXTREME_WEIGHTS
    table = draw_categories(rng, softmax(logits, axis=2), CATEGORIES)
    model = si.Ordinal(
        table, CATEGORIES, "partial_credit", styles=["extreme"], discrimination=has_discriminations
    )
    return model, values | {"b": b.ravel()}


def simulate_acquiescence(person_count, item_count, *, kind):
    """Reverse every second item. The effects at the direction node are those of keyed responses."""
    rng = np.random.default_rng(3)
    (midpoint, content, extreme, acquiescence), _, values = _draw_trait_terms(
        rng, person_count, item_count, [1.0, 1.5, 1.3, 1.1], has_discriminations=False
    )
    is_reversed = np.arange(item_count) % 2 == 1
    b = rng.normal([[-1], [0.2], [-0.5], [-2]], 0.4, (4, item_count))
    agreement = np.where(is_reversed, -1, 1) * (b[1] + content)
    if kind == "shift":
        agreement += acquiescence
    probabilities = _compute_midpoint_probabilities(
        b[0] + midpoint, agreement, b[2] + extreme, b[2] + extreme
    )
    values["b"] = b[:3].ravel()
    if kind == "mixture":
        acquiescent_effect = 0.3
        acquiesces = expit(b[3] + acquiescence)
        probabilities *= 1 - acquiesces[..., None]
        probabilities[..., 3] += acquiesces * expit(-acquiescent_effect - extreme)
        probabilities[..., 4] += acquiesces * expit(acquiescent_effect + extreme)
        values["b"] = np.append(b, acquiescent_effect)
    table = draw_categories(rng, probabilities, CATEGORIES)
    model = si.IRTree(table, MIDPOINT_TREE, acquiescence=kind, reverse=table.columns[is_reversed])
    return model, values


def simulate_guessing(person_count, item_count):
    rng = np.random.default_rng(4)
    (ability,), _, values = _draw_trait_terms(
        rng, person_count, item_count, [1.8], has_discriminations=True
    )
    b = rng.normal(-0.7, 1.2, item_count)
    # The mean logit differs from that of the default prior, -1.5.
    guessing = expit(rng.normal(-1, 0.3, item_count))
    correct = guessing + (1 - guessing) * expit(b + ability)
    table = draw_categories(rng, np.stack([1 - correct, correct], axis=2), [0, 1])
    model = si.IRTree(table, si.Tree.linear([0, 1]), discrimination=True, guessing=True)
    return model, values | {"b": b, "guessing": guessing}


def simulate_item_categories(person_count, item_count, *, family):
    """Give the items 5, 4, 3 and 2 categories in turn."""
    rng = np.random.default_rng(5)
    (trait,), _, values = _draw_trait_terms(
        rng, person_count, item_count, [1.3], has_discriminations=family == "graded"
    )
    step_counts = 4 - np.arange(item_count) % 4
    steps = np.arange(4)[:, None]
    b = rng.normal(0, 0.5, item_count) + 1.1 * ((step_counts - 1) / 2 - steps)
    b[steps >= step_counts] = -np.inf
    if family == "graded":
        probabilities = -np.diff(expit(trait[..., None] + b.T), prepend=1, append=0)
    else:
        probabilities = softmax(_compute_partial_credit_logits(trait, b), axis=2)
    table = draw_categories(rng, probabilities, CATEGORIES)
    categories = {
        item: CATEGORIES[: count + 1] for item, count in zip(table, step_counts, strict=True)
    }
    return si.Ordinal(table, categories, family), values | {"b": b[np.isfinite(b)]}


def _draw_trait_terms(rng, person_count, item_count, sds, has_discriminations):
    """Return the traits' summands (traits by persons by items), the traits, and the true values."""
    slopes = np.ones((len(sds), item_count))
    values = {"sd_person": np.array(sds)}
    if has_discriminations:
        slopes = values.pop("sd_person")[:, None] * rng.lognormal(0, 0.25, slopes.shape)
        values["discrimination"] = slopes.ravel()
        sds = np.ones(len(sds))
    if len(sds) > 1:
        values["cor_person"] = build_correlation_matrix(len(sds), CORRELATION)
    traits = draw_exact_traits(rng, person_count, sds, CORRELATION).T
    return traits[:, :, None] * slopes[:, None], traits, values


def _compute_midpoint_probabilities(*logits):
    """Take the logits of the midpoint, the upper side, and the lower and upper extremes."""
    midpoint, upper, lowest, highest = map(expit, logits)
    low = (1 - midpoint) * (1 - upper)
    high = (1 - midpoint) * upper
    by_category = [low * lowest, low * (1 - lowest), midpoint, high * (1 - highest), high * highest]
    return np.stack(by_category, axis=2)


def _compute_partial_credit_logits(trait, b):
    """Return persons by items by categories, for `b` as steps by items."""
    return np.cumulative_sum(trait[..., None] + b.T, axis=2, include_initial=True)


SIMULATORS = {
    "content loading by scale": partial(simulate_content_loading, is_by_item=False),
    "content loading by item": partial(simulate_content_loading, is_by_item=True),
    "styles": partial(simulate_styles, has_discriminations=False),
    "styles with discriminations": partial(simulate_styles, has_discriminations=True),
    "acquiescence shift": partial(simulate_acquiescence, kind="shift"),
    "acquiescence mixture": partial(simulate_acquiescence, kind="mixture"),
    "guessing": simulate_guessing,
    "graded, categories by item": partial(simulate_item_categories, family="graded"),
    "partial credit, categories by item": partial(
        simulate_item_categories, family="partial_credit"
    ),
}
