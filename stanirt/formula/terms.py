"""Coded terms, groups of varying effects, and the model matrices that they define."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import sparse

from stanirt.formula.variables import VariableMap, get_factor

type Role = Literal["base", "trait_mean", "sd_ratio", "discrimination", "loading"]
"""The component of the linear predictor that a term belongs to."""

# The roles of every predictor. Only a cross-loading has a slope of the role "loading".
ROLES: tuple[Role, ...] = ("base", "trait_mean", "sd_ratio", "discrimination")


@dataclass(frozen=True, eq=False)
class Term:
    """A block of model matrix columns: coded factors multiplied by numeric variables.

    Attributes
    ----------
    label
        The term's display name, such as ``item:node``.
    factors, numerics
        The keys of its factors and of its numeric variables.
    coding
        The contrast matrix. It has a row for each combination of levels, with the first factor
        varying fastest, and a column for each of `columns`.
    columns
        The column labels.
    contrasted
        The factors whose reference level has no column.
    role
        The component that the term adds to, in the linear predictor
        ``base + discrimination * (trait_mean + sd_ratio * main group's effects)``. Terms of
        ``discrimination`` and ``sd_ratio`` add on the log scale. A ``loading`` takes the place of
        the discrimination in a cross-loading, and can have either sign.
    parameter
        The posterior variable that contains the coefficients.
    basis
        If not None, the coefficients are constrained to ``basis @ free_parameters``.
    traits
        For a population term that acts on a trait or multiplies one, each column's trait index.
    uncentred
        For a centred term, the term as the formula states it.
    """

    label: str
    factors: tuple[str, ...]
    numerics: tuple[str, ...]
    coding: sparse.csr_array
    columns: tuple[str, ...]
    contrasted: tuple[str, ...]
    role: Role = "base"
    parameter: str = "b"
    basis: sparse.csr_array | None = None
    traits: tuple[int, ...] = ()
    uncentred: Term | None = None

    @property
    def variables(self) -> tuple[str, ...]:
        """The keys of all the term's variables, of which the intercept has none."""
        return self.factors + self.numerics

    @property
    def free_count(self) -> int:
        """The number of free parameters."""
        matrix = self.coding if self.basis is None else self.basis
        return matrix.shape[1]

    @property
    def pooled_count(self) -> int:
        """The number of free parameters, at the end, that are normal with an estimated SD."""
        counts = {"discrimination": self.free_count, "guessing": self.free_count - 1}
        return counts.get(self.parameter, 0)

    def select_columns(self, indices: np.ndarray) -> Term:
        columns = tuple(self.columns[index] for index in indices)
        uncentred = self.uncentred and self.uncentred.select_columns(indices)
        return replace(self, coding=self.coding[:, indices], columns=columns, uncentred=uncentred)

    def select_variables(self, keys: Container[str], variables: VariableMap) -> Term:
        """Return the same columns as products of the variables in `keys` only.

        `coding` must consist of indicators, as it does in a group's terms.
        """
        marginalisation = sparse.eye_array(1)
        for key in self.factors:
            level_count = len(get_factor(variables, key).levels)
            block = sparse.eye_array(level_count) if key in keys else np.ones((1, level_count))
            marginalisation = sparse.kron(block, marginalisation)
        return replace(
            self,
            factors=tuple(key for key in self.factors if key in keys),
            numerics=tuple(key for key in self.numerics if key in keys),
            coding=sparse.csr_array(marginalisation @ self.coding).sign(),
            contrasted=(),
            uncentred=None,
        )

    def build_interaction(self, other: Term) -> Term:
        """Build the product with `other`, in which this term's columns vary fastest."""
        columns = tuple(
            _join_column_labels(column, other_column)
            for other_column in other.columns
            for column in self.columns
        )
        uncentred = None
        if self.uncentred or other.uncentred:
            uncentred = (self.uncentred or self).build_interaction(other.uncentred or other)
        return Term(
            label=f"{self.label}:{other.label}".removeprefix("Intercept:"),
            factors=self.factors + other.factors,
            numerics=self.numerics + other.numerics,
            coding=sparse.kron(other.coding, self.coding, format="csr"),
            columns=columns,
            contrasted=self.contrasted + other.contrasted,
            uncentred=uncentred,
        )

    def build_matrix(self, variables: VariableMap, row_count: int) -> sparse.csr_array:
        """Build the term's columns of the model matrix."""
        # A row's combination of levels is a mixed-radix number, which indexes the rows of `coding`.
        combination_indices = np.zeros(row_count, dtype=np.int64)
        for key in reversed(self.factors):
            factor = get_factor(variables, key)
            combination_indices = combination_indices * len(factor.levels) + factor.codes
        matrix = self.coding[combination_indices]
        for key in self.numerics:
            entry_counts = np.diff(matrix.indptr)
            matrix.data *= np.repeat(variables[key].key, entry_counts)
        return matrix


def _join_column_labels(*labels: str) -> str:
    """Return the label of a product of columns, to which the intercept contributes nothing."""
    return ":".join(label for label in labels if label != "Intercept") or "Intercept"


@dataclass(frozen=True, eq=False)
class TraitLoadings:
    """How the effects of a group of persons, such as a school, add to its members' traits.

    A person's traits gain ``weights @ (covariates * effects)``, in logits.

    Attributes
    ----------
    weights
        Traits by the group's columns. A column that is no part of a trait has weights of 0.
    covariate_terms
        The group's terms, reduced to the variables that are constant within each person.
    """

    weights: np.ndarray
    covariate_terms: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class GroupSpec:
    """The terms whose effects vary by one grouping factor.

    The effects' covariance matrix is block diagonal, and `block_sizes` partitions the columns.
    If the terms are centred, the effects on the user's scale are ``basis @ effects``.
    `identifies_persons` marks an interaction with one level per person, such as ``school:person``.
    A group has `trait_loadings` if any of its terms has the role ``trait_mean``.
    """

    name: str
    factors: tuple[str, ...]
    terms: tuple[Term, ...]
    block_sizes: tuple[int, ...]
    basis: np.ndarray | None = None
    identifies_persons: bool = False
    trait_loadings: TraitLoadings | None = None

    @property
    def variable_key(self) -> str:
        """The key of the grouping factor in a `VariableMap`."""
        return get_group_key(self.factors)

    @property
    def has_correlations(self) -> bool:
        return max(self.block_sizes) > 1

    @property
    def columns(self) -> tuple[str, ...]:
        return get_column_labels(self.terms)

    @property
    def is_trait_column(self) -> np.ndarray:
        """A mask of the columns that add to the traits of the group's members."""
        is_trait_term = [term.role == "trait_mean" for term in self.terms]
        return np.repeat(is_trait_term, [len(term.columns) for term in self.terms])

    def expand_terms(self, variables: VariableMap) -> list[Term]:
        """Expand each column into one unlabelled column per level, with levels varying fastest."""
        level_count = len(get_factor(variables, self.variable_key).levels)
        identity = sparse.eye_array(level_count)
        return [
            replace(
                term,
                factors=(self.variable_key, *term.factors),
                coding=sparse.kron(term.coding, identity, format="csr"),
                columns=(),
                uncentred=None,
            )
            for term in self.terms
        ]


def get_group_key(factors: Iterable[str]) -> str:
    """Return a grouping factor's key. The prefix distinguishes it from a predictor's key."""
    return "|" + ":".join(factors)


def get_column_labels(terms: Iterable[Term]) -> tuple[str, ...]:
    return tuple(column for term in terms for column in term.columns)


def get_column_traits(terms: Iterable[Term]) -> np.ndarray:
    """Return the trait index of each column, or -1 for a column without a trait."""
    trait_indices: list[int] = []
    for term in terms:
        trait_indices.extend(term.traits or [-1] * len(term.columns))
    return np.array(trait_indices, dtype=int)


def get_variable_keys(terms: Sequence[Term]) -> list[str]:
    """Return the distinct keys of the terms' variables, in order of first use."""
    return list(dict.fromkeys(key for term in terms for key in term.variables))


def build_model_matrix(
    terms: Sequence[Term], variables: VariableMap, row_count: int
) -> sparse.csr_array:
    """Build the model matrix that has a column for each coefficient of the terms."""
    blocks = [term.build_matrix(variables, row_count) for term in terms]
    if not blocks:
        return sparse.csr_array((row_count, 0))
    if len(blocks) == 1:
        return blocks[0]
    return sparse.hstack(blocks, format="csr")


def build_free_matrix(
    terms: Sequence[Term], variables: VariableMap, row_count: int
) -> sparse.csr_array:
    """Build the model matrix that has a column for each free parameter of the terms."""
    free_terms = []
    for term in terms:
        if term.basis is None:
            free_terms.append(term)
        else:
            free_coding = (term.coding @ term.basis).tocsr()
            free_terms.append(replace(term, coding=free_coding))
    return build_model_matrix(free_terms, variables, row_count)
