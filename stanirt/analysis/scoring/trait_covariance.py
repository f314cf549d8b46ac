"""The covariance of the whole latent traits in the population, at each posterior draw."""

import numpy as np

from stanirt.analysis.scoring.persons import TraitTransform
from stanirt.core.indexing import find_unique_rows
from stanirt.posterior.posterior import Posterior


class TraitPopulation(TraitTransform):
    """The distribution of the traits among the fitted persons who responded.

    Their covariates are as observed. The effects of persons and of trait groups have their
    population distributions, so no person's draws are read.
    """

    def __init__(self, posterior: Posterior) -> None:
        super().__init__(posterior, posterior.spec.response_data, posterior.seed)
        self.person_indices = np.unique(self.response_data.responses.person.codes)

    def compute_covariance_draws(self) -> np.ndarray:
        """Return the covariance of the traits, as traits by traits by draws."""
        covariance = self._compute_effect_covariance(self.group) * self._average_ratio_products()
        covariance += self._compute_mean_covariance()
        for group, weights in self._group_weights.items():
            covariates = self._group_covariates[group][self.person_indices]
            products = covariates.T @ covariates / len(covariates)
            group_covariance = products[:, :, None] * self._compute_effect_covariance(group)
            covariance += np.einsum("ics,cds,jds->ijs", weights, group_covariance, weights)
        return covariance

    def _compute_mean_covariance(self) -> np.ndarray:
        """Return the covariance due to the latent regression, ``b[i]' cov(x[i], x[j]) b[j]``."""
        trait_count = len(self.trait_names)
        covariance = np.zeros((trait_count, trait_count, self.posterior.draw_count))
        deviations = {}
        for trait, matrices in enumerate(self._matrices):
            if "trait_mean" in matrices:
                covariates = matrices["trait_mean"][self.person_indices].toarray()
                deviations[trait] = covariates - covariates.mean(axis=0)
        for row, row_deviations in deviations.items():
            for column, column_deviations in deviations.items():
                products = row_deviations.T @ column_deviations / len(self.person_indices)
                weighted = products @ self._coefficients[column]["trait_mean"]
                terms = self._coefficients[row]["trait_mean"] * weighted
                covariance[row, column] = terms.sum(axis=0)
        return covariance

    def _average_ratio_products(self) -> np.ndarray | float:
        """Return the mean over persons of the products of their SD ratios."""
        terms = self.posterior.spec.get_terms("sd_ratio")
        if not terms:
            return 1.0
        key = terms[0].factors[-1]
        subpopulations = self._evaluate_person_variables([key])[key].key[self.person_indices]
        unique_indices, inverse_indices = find_unique_rows([subpopulations], len(subpopulations))
        shares = np.bincount(inverse_indices) / len(inverse_indices)
        persons = self.person_indices[unique_indices]
        shape = (len(self.trait_names), len(persons), self.posterior.draw_count)
        means = self._apply_covariates(np.zeros(shape), persons)
        ratios = self._apply_covariates(np.ones(shape), persons) - means
        return np.einsum("p,ips,jps->ijs", shares, ratios, ratios)
