"""A small model for each joint kernel, with its log density written independently in SciPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import stats
from scipy.special import expit, log_expit, log_softmax

import stanirt as si
from stanirt.spec.traits import build_sum_to_zero_basis
from tests.kernels.stan_density import (
    COEFFICIENT_PRIOR,
    PRIORS,
    compute_correlation_matrix,
    compute_covariance_log_prior,
)
from tests.simulated import simulate_rasch, to_long

PERSON_COUNT = 8
ITEM_COUNT = 5
NODE_COUNT = 2
CATEGORIES = [1, 2, 3]
TREE = si.Tree.linear(CATEGORIES)
ITEM_BASIS = build_sum_to_zero_basis(np.zeros(ITEM_COUNT)).toarray()
GROUP_TERMS = "(0 + node | item) + (0 + node | person)"


def simulate_tables(person_count):
    """Return the responses, a wide table with person covariates, and a long one with `seconds`."""
    responses = simulate_rasch(TREE, person_count, ITEM_COUNT, missing=0.1, seed=4)
    rng = np.random.default_rng(1)
    age = rng.normal(40, 8, person_count)
    group = np.arange(person_count) % 2
    seconds = rng.normal(size=(person_count, ITEM_COUNT))
    wide_table = responses.assign(age=age, group=group)
    long_table = to_long(responses).assign(
        seconds=seconds.T.ravel(), age=np.tile(age, ITEM_COUNT), group=np.tile(group, ITEM_COUNT)
    )
    return responses, wide_table, long_table


RESPONSES, WIDE_TABLE, LONG_TABLE = simulate_tables(PERSON_COUNT)
AGE = WIDE_TABLE[["age"]].to_numpy()  # a column, to broadcast over nodes or items
GROUP = WIDE_TABLE[["group"]].to_numpy()
SECONDS = LONG_TABLE["seconds"].to_numpy().reshape(ITEM_COUNT, PERSON_COUNT).T
NODE_ROW_COUNTS = (RESPONSES >= 1).to_numpy(int) + (RESPONSES >= 2).to_numpy(int)
MEAN_AGE = (AGE * NODE_ROW_COUNTS).sum() / NODE_ROW_COUNTS.sum()
MEAN_SECONDS = np.average(SECONDS, weights=NODE_ROW_COUNTS)


def build_wide_model(person_count):
    responses, wide_table, _ = simulate_tables(person_count)
    formula = f"0 + node + node:age + {GROUP_TERMS}"
    return si.IRTree(wide_table, TREE, formula, items=list(responses), priors=PRIORS)


def build_long_model(person_count):
    _, _, long_table = simulate_tables(person_count)
    formula = f"0 + node + node:age + seconds + {GROUP_TERMS}"
    return si.IRTree(
        long_table, TREE, formula, priors=PRIORS, person="id", item="question", response="answer"
    )


def build_2pl_model(person_count, has_dif):
    responses, wide_table, _ = simulate_tables(person_count)
    return si.IRTree(
        wide_table,
        TREE,
        items=list(responses),
        groups=si.Groups("group", sds=True, dif=["node2"] if has_dif else False),
        discrimination=["node1"],
        priors=PRIORS,
    )


def build_ordinal_model(person_count, family):
    responses, _, _ = simulate_tables(person_count)
    return si.Ordinal(responses, CATEGORIES, family, priors=PRIORS, discrimination=True)


class Draw:
    """The parameters in Stan's output for one draw."""

    def __init__(self, output):
        self.sd = output["group_sd"][:, 0]
        self.cor = compute_correlation_matrix(output)
        self.theta = output["r_main"].reshape(-1, PERSON_COUNT).T
        self._location = output["location"][:, 0]
        self._offset = 0

    def read_locations(self, *shape):
        """Return the next elements of `location`, as an array in column-major order."""
        start = self._offset
        self._offset += math.prod(shape)
        return self._location[start : self._offset].reshape(shape, order="F")

    def compute_group_log_prior(self, effects, term_slice):
        """Return the log density of a group's effects, SDs and correlations."""
        sd = self.sd[term_slice]
        cor = self.cor[term_slice, term_slice]
        distribution = stats.multivariate_normal(cov=cor * np.outer(sd, sd))
        return distribution.logpdf(effects).sum() + compute_covariance_log_prior(sd, cor)

    def compute_person_log_prior(self):
        trait_count = self.theta.shape[1]
        return self.compute_group_log_prior(self.theta, slice(-trait_count, None))


def compute_log_likelihood(log_probabilities):
    """Sum the observed categories' entries of an array of persons by items by categories."""
    persons, items = np.nonzero(RESPONSES.notna().to_numpy())
    categories = RESPONSES.to_numpy()[persons, items].astype(int) - 1
    return log_probabilities[persons, items, categories].sum()


def compute_tree_log_likelihood(eta):
    """Return the log likelihood of `TREE` for logits of persons by items by nodes."""
    log_success = log_expit(eta)
    log_failure = log_expit(-eta)
    by_category = [
        log_failure[:, :, 0],
        log_success[:, :, 0] + log_failure[:, :, 1],
        log_success[:, :, 0] + log_success[:, :, 1],
    ]
    return compute_log_likelihood(np.stack(by_category, axis=2))


def read_discriminations(draw):
    """Return the items' discriminations as a column, and the log prior of them and their SD."""
    free_values = draw.read_locations(ITEM_COUNT - 1, 1)
    log_prior = stats.norm(0, draw.sd[0]).logpdf(free_values).sum()
    log_prior += stats.norm(0, 0.5).logpdf(draw.sd[0])
    return np.exp(ITEM_BASIS @ free_values), log_prior


def compute_random_item_terms(output, has_seconds):
    draw = Draw(output)
    intercepts = draw.read_locations(NODE_COUNT)
    age_slopes = draw.read_locations(NODE_COUNT)
    seconds_slopes = draw.read_locations(1 if has_seconds else 0)
    item_effects = draw.read_locations(ITEM_COUNT, NODE_COUNT)

    # Stan's intercepts belong to the centred covariates. The prior applies to the reported ones.
    intercepts = intercepts - MEAN_AGE * age_slopes - MEAN_SECONDS * seconds_slopes.sum()
    traits = draw.theta + AGE * age_slopes
    eta = intercepts + item_effects + traits[:, None]
    if has_seconds:
        eta += seconds_slopes * SECONDS[:, :, None]

    log_prior = COEFFICIENT_PRIOR.logpdf([*intercepts, *age_slopes, *seconds_slopes]).sum()
    log_prior += draw.compute_group_log_prior(item_effects, slice(NODE_COUNT))
    log_prior += draw.compute_person_log_prior()
    return compute_tree_log_likelihood(eta), log_prior


def build_dif_basis():
    """Constrain the items whose second node both groups reached, and leave the others free."""
    is_informed = (NODE_ROW_COUNTS[::2] == 2).any(axis=0) & (NODE_ROW_COUNTS[1::2] == 2).any(axis=0)
    identity = np.eye(ITEM_COUNT)
    sum_to_zero_basis = build_sum_to_zero_basis(np.zeros(is_informed.sum())).toarray()
    return np.hstack([identity[:, is_informed] @ sum_to_zero_basis, identity[:, ~is_informed]])


def compute_2pl_terms(output, has_dif):
    draw = Draw(output)
    intercepts = draw.read_locations(ITEM_COUNT, NODE_COUNT)
    group_differences = draw.read_locations(NODE_COUNT)
    log_sd_ratios = draw.read_locations(NODE_COUNT)
    dif = draw.read_locations(ITEM_COUNT - 1 if has_dif else 0)
    first_node_discriminations, log_prior = read_discriminations(draw)

    centred_group = GROUP - GROUP.mean()
    traits = draw.theta * np.exp(GROUP * log_sd_ratios) + centred_group * group_differences
    discriminations = np.hstack([first_node_discriminations, np.ones((ITEM_COUNT, 1))])
    eta = intercepts + discriminations * traits[:, None]
    if has_dif:
        eta[:, :, 1] += centred_group * (build_dif_basis() @ dif)

    # The prior of the first trait's group difference applies in units of that trait's SD.
    first_trait_sd = draw.sd[1]
    log_prior += COEFFICIENT_PRIOR.logpdf(group_differences / [first_trait_sd, 1]).sum()
    log_prior -= np.log(first_trait_sd)
    log_prior += COEFFICIENT_PRIOR.logpdf(intercepts).sum()
    log_prior += stats.norm(0, 0.5).logpdf(log_sd_ratios).sum()
    log_prior += stats.norm.logpdf(dif).sum()
    log_prior += draw.compute_person_log_prior()
    return compute_tree_log_likelihood(eta), log_prior


def compute_ordinal_terms(output, is_graded):
    draw = Draw(output)
    intercepts = draw.read_locations(ITEM_COUNT, NODE_COUNT)
    discriminations, log_prior = read_discriminations(draw)

    eta = intercepts + discriminations * draw.theta[:, None]
    if is_graded:
        assert (intercepts[:, 0] > intercepts[:, 1]).all()
        log_probabilities = np.log(-np.diff(expit(eta), prepend=1, append=0))
    else:
        step_logits = np.pad(eta, [(0, 0), (0, 0), (1, 0)])
        log_probabilities = log_softmax(np.cumsum(step_logits, axis=2), axis=2)

    log_prior += COEFFICIENT_PRIOR.logpdf(intercepts).sum()
    log_prior += draw.compute_person_log_prior()
    return compute_log_likelihood(log_probabilities), log_prior


@dataclass(frozen=True)
class JointCase:
    """A model, the program that must fit it, and its reference density."""

    program_name: str
    build_model: Callable  # from a number of persons
    compute_terms: Callable  # the log likelihood and log prior of an output, for PERSON_COUNT

    def compute_log_density(self, output):
        return sum(self.compute_terms(output))


CASES = {
    "grid": JointCase(
        "grid", build_wide_model, partial(compute_random_item_terms, has_seconds=False)
    ),
    "indexed": JointCase(
        "indexed", build_long_model, partial(compute_random_item_terms, has_seconds=True)
    ),
    "grid_slopes": JointCase(
        "grid_slopes",
        partial(build_2pl_model, has_dif=False),
        partial(compute_2pl_terms, has_dif=False),
    ),
    "indexed_slopes": JointCase(
        "indexed_slopes",
        partial(build_2pl_model, has_dif=True),
        partial(compute_2pl_terms, has_dif=True),
    ),
    "grid_slopes_graded": JointCase(
        "grid_slopes",
        partial(build_ordinal_model, family="graded"),
        partial(compute_ordinal_terms, is_graded=True),
    ),
    "partial_credit": JointCase(
        "partial_credit",
        partial(build_ordinal_model, family="partial_credit"),
        partial(compute_ordinal_terms, is_graded=False),
    ),
}
