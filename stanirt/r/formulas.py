"""Terms in R's formula syntax, and the data columns to which they refer."""

from collections.abc import Sequence

import numpy as np

from stanirt.formula.coding import code_product
from stanirt.formula.terms import Term, build_free_matrix
from stanirt.formula.variables import Factor, get_factor
from stanirt.r.identifiers import assign_column_names
from stanirt.spec.model_spec import ModelSpec


class FormulaBuilder:
    """Formats terms for R and accumulates the columns of data.csv that they use.

    Attributes
    ----------
    rows
        The rows of the model frame that data.csv contains.
    columns
        The values of each column of data.csv.
    factor_levels
        The level labels of each column that R must convert to a factor.
    """

    def __init__(self, spec: ModelSpec) -> None:
        self.frame = spec.frame
        self.column_names = assign_column_names(spec)
        self.columns: dict[str, np.ndarray] = {}
        self.factor_levels: dict[str, list[str]] = {}
        self.rows: np.ndarray | slice = slice(None)
        if spec.family.is_ordinal:
            # The frame has several rows per ordinal response, and brms takes one.
            _, self.rows = np.unique(spec.frame.observation, return_index=True)

    def add_variable(self, key: str) -> str:
        """Add a variable's column, unless it exists, and return the column's name.

        A factor is written as 1-based level numbers, so that R never parses a label from the CSV.
        """
        name = self.column_names[key]
        if name in self.columns:
            return name
        variable = self.frame.variables[key]
        values = variable.key[self.rows]
        if isinstance(variable, Factor):
            # R's treatment contrasts take the first level as the reference.
            level_order = list(range(len(variable.levels)))
            level_order.remove(variable.reference)
            level_order.insert(0, variable.reference)
            self.factor_levels[name] = [str(variable.levels[index]) for index in level_order]
            values = np.argsort(level_order)[values] + 1
        self.columns[name] = values
        return name

    def matches_r_coding(self, terms: Sequence[Term]) -> bool:
        """Test whether R's ``model.matrix`` would give the terms the coding that they have here."""
        variables = self.frame.variables
        previous_terms: list[set[str]] = []
        is_intercept_spanned = any(not term.variables for term in terms)
        for term in sorted(terms, key=lambda term: len(term.variables)):
            keys = set(term.variables)
            if term.basis is not None or term.traits or keys in previous_terms:
                return False
            if any(len(get_factor(variables, factor).levels) < 2 for factor in term.factors):
                return False
            uses_contrasts = {
                factor: _is_margin_present(keys - {factor}, previous_terms)
                for factor in term.factors
            }
            # Without an intercept, R gives the first factor an indicator for every level.
            if term.factors and not is_intercept_spanned:
                uses_contrasts[term.factors[0]] = False
                is_intercept_spanned = True
            r_coding = code_product(term.variables, uses_contrasts, "", variables).coding
            if r_coding.shape != term.coding.shape or (r_coding != term.coding).nnz:
                return False
            previous_terms.append(keys)
        return True

    def add_named_terms(self, terms: Sequence[Term]) -> str:
        """Add the terms' variables, and return a formula that leaves their coding to R."""
        products = [
            ":".join(map(self.add_variable, term.variables)) for term in terms if term.variables
        ]
        has_intercept = len(products) < len(terms)
        return " + ".join(["1" if has_intercept else "0", *products])

    def add_numeric_columns(self, terms: Sequence[Term], prefix: str) -> list[str]:
        """Add one numbered column per free coefficient, and return the columns' names."""
        sparse_matrix = build_free_matrix(terms, self.frame.variables, len(self.frame))
        matrix = sparse_matrix[self.rows].toarray()
        offset = sum(name[0] == prefix and name[1:].isdigit() for name in self.columns)
        names = [f"{prefix}{offset + index + 1}" for index in range(matrix.shape[1])]
        self.columns |= dict(zip(names, matrix.T, strict=True))
        return names


def _is_margin_present(margin: set[str], previous_terms: list[set[str]]) -> bool:
    """Apply R's marginality rule: a factor takes contrasts if the term without it is present."""
    return not margin or any(margin <= keys for keys in previous_terms)
