"""Centring of numeric covariates, so that no computation depends on their origin.

A centred term has the factors and column labels of the term as written. Its numeric variable is a
derived expression, such as ``I(year - 2004.5)``, so new data is centred by the ordinary evaluation
of variables. The centred terms span the same columns as the written ones, and a basis matrix maps
their coefficients to those on the user's scale.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy import linalg, sparse

from stanirt.core.indexing import find_unique_rows
from stanirt.formula.expressions import Evaluator
from stanirt.formula.parser import extract_column_names, is_name
from stanirt.formula.terms import GroupSpec, Term, build_model_matrix, get_column_labels
from stanirt.formula.variables import VariableMap, get_factor

type NumericProduct = frozenset[str]
"""The keys of the numeric variables that a term multiplies. The empty product is the constant."""

CONSTANT: NumericProduct = frozenset()
ROUNDING_ERROR = 1e-14  # relative to a covariate's magnitude


@dataclass(frozen=True, eq=False)
class CentredTerms:
    """Centred terms. The coefficients of the written terms are ``basis @ coefficients``."""

    terms: list[Term]
    basis: sparse.csr_array

    @classmethod
    def from_uncentred(cls, terms: Sequence[Term]) -> CentredTerms:
        """Return the terms as they are, with an identity basis."""
        return cls(list(terms), sparse.eye_array(len(get_column_labels(terms)), format="csr"))

    @classmethod
    def concatenate(cls, parts: Sequence[CentredTerms]) -> CentredTerms:
        terms = [term for part in parts for term in part.terms]
        bases = [part.basis for part in parts if part.terms] or [sparse.csr_array((0, 0))]
        return cls(terms, sparse.block_diag(bases, format="csr"))

    @property
    def changes_coefficients(self) -> bool:
        """Whether the basis differs from the identity. Its diagonal is always 1."""
        return self.basis.count_nonzero() > self.basis.shape[0]


@dataclass(frozen=True, eq=False)
class TermCentring:
    """Centres terms, and adds their derived variables to `variables`.

    Attributes
    ----------
    variables
        The variables of the model's rows.
    evaluator
        The evaluator of `variables`.
    sample_rows
        The rows over which means are taken, such as one per person.
    get_design_variables
        A function that returns rows with every combination of factor levels that the design allows.
    """

    variables: VariableMap
    evaluator: Evaluator
    sample_rows: np.ndarray | slice
    get_design_variables: Callable[[], VariableMap]

    def centre_terms(self, terms: Sequence[Term], *, always_centre: bool = False) -> CentredTerms:
        """Make each term's numeric product orthogonal to the lower-order products in the model.

        ``year`` is centred on the constant, and ``I(year^2)`` on the constant and ``year``. A
        product is subtracted only if other terms can absorb it, which leaves the model unchanged.
        `always_centre` subtracts the mean in any case.
        """
        products = [frozenset(term.numerics) for term in terms]
        if not any(products):
            return CentredTerms.from_uncentred(terms)
        ordered_products = sorted(dict.fromkeys([CONSTANT, *products]), key=_get_product_order)
        column_terms = np.repeat(range(len(terms)), [len(term.columns) for term in terms])
        basis = sparse.eye_array(len(column_terms), format="lil")
        centred_terms = list(terms)
        design_variables = self.get_design_variables()
        for index, (term, product) in enumerate(zip(terms, products, strict=True)):
            if not product:
                continue
            lower_products = _find_lower_products(product, ordered_products)
            absorptions = {}
            for lower_product in lower_products:
                members = [k for k, other in enumerate(products) if other == lower_product]
                absorbing_terms = [terms[k] for k in members]
                weights = represent_factors(term, absorbing_terms, design_variables)
                if weights is not None:
                    absorptions[lower_product] = (np.isin(column_terms, members), weights)
            subtracted = dict.fromkeys([CONSTANT, *absorptions] if always_centre else absorptions)
            slopes = self._regress_product(product, list(subtracted))
            if not slopes:
                continue
            key = _format_residual(product, slopes)
            self.variables[key] = self.evaluator.evaluate_numeric(key)
            centred_terms[index] = replace(term, numerics=(key,), uncentred=term)
            for lower_product, (is_absorbing, weights) in absorptions.items():
                block = np.ix_(is_absorbing, column_terms == index)
                basis[block] = -slopes[lower_product] * weights
        return CentredTerms(centred_terms, basis.tocsr())

    def centre_predictors(self, terms: Sequence[Term]) -> CentredTerms:
        """Centre terms whose intercept is fixed at 0, so that the average row predicts 0.

        `terms` starts with the intercept, which the result omits. Factors are centred too, so the
        result does not depend on their reference levels.
        """
        centred = self.centre_terms(terms, always_centre=True)
        predictors = [
            term if term.numerics else self.centre_coding(term) for term in centred.terms[1:]
        ]
        return CentredTerms(predictors, centred.basis[1:, 1:])

    def centre_group(self, group: GroupSpec) -> GroupSpec:
        """Centre within each block of correlated terms, which leaves the likelihood unchanged."""
        column_blocks = np.repeat(range(len(group.block_sizes)), group.block_sizes)
        first_columns = np.cumsum([0, *(len(term.columns) for term in group.terms[:-1])])
        term_blocks = column_blocks[first_columns]
        parts = [
            self.centre_terms(list(compress(group.terms, term_blocks == block)))
            for block in np.unique(term_blocks)
        ]
        centred = CentredTerms.concatenate(parts)
        if not centred.changes_coefficients:
            return group
        return replace(group, terms=tuple(centred.terms), basis=centred.basis.toarray())

    def centre_coding(self, term: Term) -> Term:
        """Subtract its mean from each column of a term without numeric variables."""
        row_count = len(self.evaluator.record_indices)
        means = term.build_matrix(self.variables, row_count)[self.sample_rows].mean(axis=0)
        coding = sparse.csr_array(term.coding.toarray() - means)
        return replace(term, coding=coding, uncentred=term)

    def _regress_product(
        self, product: NumericProduct, lower_products: list[NumericProduct]
    ) -> dict[NumericProduct, float]:
        """Return the least-squares coefficients of `product` on `lower_products`.

        The result is empty if the residual is only rounding error, since centring would then hide
        that the terms are collinear.
        """
        if not lower_products:
            return {}
        values = self._multiply_variables(product)
        others = [other for other in lower_products if other]
        predictors = np.zeros((len(values), len(others)))
        for index, other in enumerate(others):
            predictors[:, index] = self._multiply_variables(other)
        has_constant = CONSTANT in lower_products
        mean = values.mean() if has_constant else 0.0
        means = predictors.mean(axis=0) if has_constant else np.zeros(len(others))
        predictors -= means
        norms = np.maximum(np.linalg.norm(predictors, axis=0), np.finfo(float).tiny)
        weights = np.linalg.lstsq(predictors / norms, values - mean)[0] / norms
        residuals = values - mean - predictors @ weights
        if np.abs(residuals).max() <= ROUNDING_ERROR * np.abs(values).max():
            return {}
        slopes = dict(zip(others, weights.tolist(), strict=True))
        if has_constant:
            slopes[CONSTANT] = float(mean - means @ weights)
        return slopes

    def _multiply_variables(self, product: NumericProduct) -> np.ndarray:
        factors = [self.variables[key].key[self.sample_rows] for key in sorted(product)]
        return np.prod(factors, axis=0)


def represent_factors(
    term: Term, other_terms: Sequence[Term], variables: VariableMap
) -> np.ndarray | None:
    """Express the factor coding of `term` in the codings of `other_terms`, if that is possible.

    Numeric variables are ignored. The result has a row per column of `other_terms`.
    """
    if not other_terms:
        return None
    factor_terms = [replace(other, numerics=()) for other in (term, *other_terms)]
    keys = dict.fromkeys(key for other in factor_terms for key in other.factors)
    factors = {key: get_factor(variables, key) for key in keys}
    row_count = max((len(factor.codes) for factor in factors.values()), default=1)
    rows, _ = find_unique_rows([factor.codes for factor in factors.values()], row_count)
    combinations: VariableMap = {key: factor.take(rows) for key, factor in factors.items()}
    target = factor_terms[0].build_matrix(combinations, len(rows))
    matrix = build_model_matrix(factor_terms[1:], combinations, len(rows))

    gram = (matrix.T @ matrix).toarray()
    # The ridge gives an empty or redundant column the weight 0.
    gram[np.diag_indices_from(gram)] = gram.diagonal() * (1 + 1e-10) + 1e-300
    weights = linalg.cho_solve(linalg.cho_factor(gram), (matrix.T @ target).toarray())
    # Indicator columns combine with integer weights, so rounding makes the solution exact.
    weights = np.round(weights)
    is_exact = (matrix @ sparse.csr_array(weights) - target).count_nonzero() == 0
    return weights if is_exact else None


def _get_product_order(product: NumericProduct) -> tuple[int, int]:
    """Sort by the number of variables, and then put plain columns before functions of them."""
    return len(product), sum(not is_name(key) for key in product)


def _find_lower_products(
    product: NumericProduct, ordered_products: list[NumericProduct]
) -> list[NumericProduct]:
    """Return the earlier products that use only the table columns that `product` uses."""

    def get_columns(keys: NumericProduct) -> set[str]:
        return {name for key in keys for name in extract_column_names(key)}

    earlier_products = ordered_products[: ordered_products.index(product)]
    return [other for other in earlier_products if get_columns(other) <= get_columns(product)]


def _format_residual(product: NumericProduct, slopes: dict[NumericProduct, float]) -> str:
    """Return the expression for `product` minus the weighted lower-order products."""
    parts = ["*".join(sorted(product))]
    for other, slope in slopes.items():
        parts.append("*".join([repr(slope), *sorted(other)]))
    return f"I({' - '.join(parts)})"
