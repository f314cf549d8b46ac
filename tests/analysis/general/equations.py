"""The category probabilities of `GENERAL_CASES`, written from the published equations.

Nothing here reads a model's specification: the inputs are the arguments of its constructor, and
parameter values under their public labels.
"""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, softmax

import stanirt as si
from tests.reference.cases import ITEMS, RATING_TREE, TWO_PATH_TREE

# Gauss-Hermite points per trait, by the number of traits.
POINT_COUNTS = {1: 30, 2: 16, 3: 9, 4: 6, 5: 5}
STYLE_WEIGHTS = {
    "extreme": lambda count: np.isin(range(count), [0, count - 1]),
    "midpoint": lambda count: np.arange(count) == (count - 1) / 2,
    "acquiescence": lambda count: np.arange(count) > (count - 1) / 2,
}


def choose_parameters(model):
    """Return distinct values of moderate size for every parameter, by their public labels."""
    rng = np.random.default_rng(7)
    parameters = model.simulate(seed=1).parameters
    is_unit_trait = parameters["sd_person"] == 1  # A trait with discriminations has a fixed SD.
    for name, template in parameters.items():
        if np.isscalar(template):
            parameters[name] = 0.3
            continue
        values = rng.uniform(-0.9, 0.9, template.shape)
        if name.startswith("cor_"):
            values = np.corrcoef(rng.normal(size=(len(template), 12)))
        elif name == "guessing":
            values = 0.2 + values / 8
        elif name.startswith("sd_") or name == "discrimination":
            values = np.exp(values / 2)
        parameters[name] = 0 * template + values
    b = parameters["b"]
    b[b.index.str.endswith("zq_age")] /= 20
    is_step = b.index.str.contains("step")
    b[is_step] = np.linspace(2, -2, is_step.sum())  # decreasing within each item
    parameters["sd_person"][is_unit_trait] = 1
    return parameters


def build_quadrature(mean, covariance):
    """Return Gauss-Hermite points of a normal distribution, as traits by points, and weights."""
    count = POINT_COUNTS[len(mean)]
    points, weights = np.polynomial.hermite_e.hermegauss(count)
    indices = np.indices([count] * len(mean)).reshape(len(mean), -1)
    deviations = np.linalg.cholesky(covariance) @ points[indices]
    return mean[:, None] + deviations, (weights / weights.sum())[indices].prod(axis=0)


class Equations:
    """One model of `GENERAL_CASES` at fixed parameter values."""

    def __init__(self, build_model, parameters):
        self.table, self.structure, *arguments = build_model.args
        self.family = arguments[0] if build_model.func is si.Ordinal else None
        self.options = build_model.keywords
        self.parameters = parameters
        self.columns = list(parameters["sd_person"].index)
        self.trait_names = [name.partition("[")[2][:-1] or name for name in self.columns]
        respondents = self.table.dropna(how="all", subset=ITEMS)
        self.mean_age = respondents["zq_age"].mean()
        self.male_share = (respondents["zq_sex"] == "zq_m").mean()

    def get_value(self, name, *labels, default=0):
        """Return the entry of the parameter `name` with the first of `labels` that it has."""
        values = self.parameters.get(name, {})
        return next((values[label] for label in labels if label in values), default)

    def get_categories(self, item):
        if isinstance(self.structure, si.Tree):
            return list(self.structure.categories)
        return list(self.structure[item] if isinstance(self.structure, dict) else self.structure)

    def compute_traits(self, record, deviations):
        """Return each trait by name, given a person's covariates and own effects."""
        is_male = record["zq_sex"] == "zq_m"
        traits = {}
        for name, column, deviation in zip(self.trait_names, self.columns, deviations, strict=True):
            prefix = "" if column == "Intercept" else f"{column}:"
            sex_label = f"{prefix}zq_sex[zq_m]"
            trait = deviation * self.get_value("sd_ratio", sex_label, default=1) ** is_male
            trait = trait + self.get_value("b", sex_label) * (is_male - self.male_share)
            if "regression" in self.options:
                trait += self.get_value("b", f"{prefix}zq_age") * (record["zq_age"] - self.mean_age)
            if "r_zq_school" in self.parameters:
                effects = self.parameters["r_zq_school"].loc[record["zq_school"]]
                trait += effects.get(column, effects.get("Intercept"))
            traits[name] = trait
        return traits

    def compute_probabilities(self, item, record, traits):
        """Return the probability of each category as the response was given, on the first axis."""
        if self.family:
            return self._compute_ordinal(item, record, traits)
        if self.structure == RATING_TREE:
            return self._compute_rating(item, record, traits)
        return self._compute_exam(item, record, traits)

    def compute_likelihood(self, record, traits):
        likelihood = 1
        for item in ITEMS:
            if pd.notna(record[item]):
                index = self.get_categories(item).index(record[item])
                likelihood = likelihood * self.compute_probabilities(item, record, traits)[index]
        return likelihood

    def get_covariance(self):
        sds = self.parameters["sd_person"].to_numpy()
        return np.asarray(self.parameters.get("cor_person", 1)) * np.outer(sds, sds)

    def integrate_traits(self, record):
        """Return the marginal likelihood of a record, and its traits' posterior means and SDs.

        The Gauss-Hermite rule adapts to the posterior moments of the previous iteration.
        """
        covariance = self.get_covariance()
        mean = np.zeros(len(covariance))
        prior = stats.multivariate_normal(mean, covariance)
        for inflation in (1, 2, 1.5, 1):
            points, weights = build_quadrature(mean, inflation * covariance)
            proposal = stats.multivariate_normal(mean, inflation * covariance)
            weights *= prior.pdf(points.T) / proposal.pdf(points.T)
            traits = self.compute_traits(record, points)
            weights *= self.compute_likelihood(record, traits)
            mean = np.average(points, 1, weights)
            covariance = np.atleast_2d(np.cov(points, aweights=weights, ddof=0))
        values = np.array(list(traits.values()))
        means = np.average(values, 1, weights)
        return weights.sum(), means, np.sqrt(np.average(values**2, 1, weights) - means**2)

    def _get_intercept(self, item, node, record):
        cell = f"item[{item}]:node[{node}]"
        dif = self.get_value("dif", f"{cell}:zq_sex[zq_m]", f"item[{item}]:zq_sex[zq_m]")
        intercept = self.get_value("b", cell, f"node[{node}]", "Intercept", default=np.nan)
        return intercept + dif * ((record["zq_sex"] == "zq_m") - self.male_share)

    def _get_discrimination(self, item, level):
        labels = [f"item[{item}]:{factor}[{level}]" for factor in ("node", "stage", "trait")]
        return self.get_value("discrimination", *labels, f"item[{item}]", default=1)

    def _compute_rating(self, item, record, traits):
        """Böckenholt's tree, with the mixture of Plieninger and Heck (2018) as its general form."""
        scales = self.options.get("scales", {"direction": ITEMS})
        scale = next(name for name, items in scales.items() if item in items)
        is_reversed = item in self.options.get("reverse", ())
        acquiescence = self.options.get("acquiescence")

        def compute_node(node, stage, trait, shift=0):
            slope = self._get_discrimination(item, stage)
            return expit(self._get_intercept(item, node, record) + slope * traits[trait] + shift)

        middle = compute_node("midpoint", "midpoint", "midpoint")
        shift = traits["acquiescence"] if acquiescence == "shift" else 0
        high = compute_node("direction", "direction", scale, -shift if is_reversed else shift)
        if self.options.get("content_loading"):
            loading = self.get_value("content_loading", f"item[{item}]", f"trait[{scale}]")
            low_end = compute_node("extreme_low", "extreme", "extreme", -loading * traits[scale])
            high_end = compute_node("extreme_high", "extreme", "extreme", loading * traits[scale])
        else:
            low_end = high_end = compute_node("extreme", "extreme", "extreme")
        lower = (1 - middle) * (1 - high)
        upper = (1 - middle) * high
        keyed = [
            lower * low_end,
            lower * (1 - low_end),
            middle,
            upper * (1 - high_end),
            upper * high_end,
        ]
        probabilities = np.array(keyed[::-1] if is_reversed else keyed)
        if acquiescence == "mixture":
            agrees = compute_node("acquiescence", "acquiescence", "acquiescence")
            end = compute_node("extreme_acquiescent", "extreme", "extreme")
            probabilities *= 1 - agrees
            probabilities[3] += agrees * (1 - end)
            probabilities[4] += agrees * end
        return probabilities

    def _compute_exam(self, item, record, traits):
        """``P(1) = g + (1 - g) * 2PL``."""
        (trait,) = traits.values()
        node = "know" if self.structure == TWO_PATH_TREE else "node1"
        logit = (
            self._get_intercept(item, node, record) + self._get_discrimination(item, node) * trait
        )
        if "r_item" in self.parameters:
            logit += self.parameters["r_item"].loc[item].item()
            logit += self.get_value("b", "zq_age") * record["zq_age"]
        guessing = self.get_value("guessing", f"item[{item}]") or expit(
            self.get_value("b", "node[guess]")
        )
        correct = guessing + (1 - guessing) * expit(logit)
        return np.array([1 - correct, correct])

    def _compute_ordinal(self, item, record, traits):
        """The graded model, or the scoring weights of Falk and Cai (2016)."""
        count = len(self.get_categories(item))
        keying = slice(None, None, -1 if item in self.options.get("reverse", ()) else 1)
        steps = [self._get_intercept(item, f"step{k}", record) for k in range(1, count)]
        content = self._get_discrimination(item, "content") * traits[self.trait_names[0]]
        if self.family == "graded":
            above = expit(np.add.outer([np.inf, *steps, -np.inf], content))
            return (above[:-1] - above[1:])[keying]
        logits = np.array([k * content + sum(steps[:k]) for k in range(count)])[keying]
        styles = self.options.get("styles", [])
        for name in styles:
            weights = styles[name] if isinstance(styles, dict) else None
            weights = weights or STYLE_WEIGHTS[name](count)
            logits += np.multiply.outer(
                weights, self._get_discrimination(item, name) * traits[name]
            )
        return softmax(logits, axis=0)
