"""Evaluation of a formula's variables: table columns, and a fixed set of functions of them."""

import ast
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.core.indexing import find_unique_rows, varies_within
from stanirt.core.labels import format_rows
from stanirt.formula.functions import (
    ELEMENTWISE_FUNCTIONS,
    FACTOR_FUNCTIONS,
    FUNCTION_USAGES,
    SCALING_FUNCTIONS,
    compute_polynomial_constants,
    compute_scaling_constants,
    evaluate_polynomial,
)
from stanirt.formula.parser import (
    extract_column_names,
    is_name,
    parse_polynomial_options,
    strip_backticks,
    tokenise,
)
from stanirt.formula.variables import (
    Factor,
    Numeric,
    Variable,
    VariableMap,
    cross_factors,
    read_covariate,
)

OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}

type ScalingConstants = dict[tuple[str, int], tuple[float, ...]]
"""The fitted constants of each call, by expression and token index.

They are the mean and SD for ``center()`` and ``scale()``, and the recurrence for ``poly()``.
The keys are part of the saved format.
"""


@dataclass(frozen=True)
class Column:
    """A column of an input table, and for each model row the index of its value."""

    values: pd.Series
    value_indices: np.ndarray


class Evaluator:
    """An evaluator of variables on the rows of a model.

    Parameters
    ----------
    find_column
        The function that returns a column by its name.
    index
        The labels of the input table's records, for error messages.
    record_indices
        For each model row, the position of its record in `index`.
    constants
        The first evaluation of a ``center()``, ``scale()`` or ``poly()`` call adds its constants
        here. Later evaluations reuse them, so that new data is transformed like the fitted data.
    list_units
        The function that returns, for the names in such a call, the units that its argument could
        describe, such as persons. Each is an array of the rows' unit indices. The constants are
        computed over the first units within which the argument is constant, or else over the rows.
    """

    def __init__(
        self,
        find_column: Callable[[str], Column],
        index: pd.Index,
        record_indices: np.ndarray,
        constants: ScalingConstants,
        list_units: Callable[[Collection[str]], Iterable[np.ndarray]] = lambda _: (),
    ) -> None:
        self.find_column = find_column
        self.index = index
        self.record_indices = record_indices
        self.constants = constants
        self.list_units = list_units

    def evaluate_factor(self, name: str) -> Factor:
        """Evaluate a column as a factor, whatever its dtype."""
        column = self.find_column(name)
        factor = Factor.from_series(column.values, f"Column {format_value(name)}")
        return factor.take(column.value_indices)

    def evaluate_group(self, key: str) -> Factor:
        """Evaluate the grouping factor whose key is ``|a`` or ``|a:b``."""
        quoted_names = tokenise(key)[1::2]
        factors = [self.evaluate_factor(strip_backticks(name)) for name in quoted_names]
        return cross_factors(factors, strip_backticks(key[1:]))

    def evaluate_fitted_variables(self, fitted_variables: VariableMap) -> VariableMap:
        """Evaluate the variables of a fitted model, and code each factor with its fitted levels.

        Only a grouping factor may have new levels.
        """
        variables: VariableMap = {}
        for key, fitted_variable in fitted_variables.items():
            if isinstance(fitted_variable, Numeric):
                variables[key] = self.evaluate_numeric(key)
            elif key.startswith("|"):
                factor = self.evaluate_group(key)
                variables[key] = factor.recode_levels(fitted_variable, key[1:], extend=True)
            else:
                name = extract_column_names(key)[0]
                label_kind = name if name in ("item", "node") else f"level of {name}"
                factor = self.evaluate_factor(name)
                variables[key] = factor.recode_levels(fitted_variable, label_kind)
        return variables

    def evaluate_variable(self, source: str) -> Variable:
        """Evaluate a column name, a ``factor()`` call or a numeric expression."""
        match tokenise(source):
            case [_]:
                name = strip_backticks(source)
                column = self.find_column(name)
                return read_covariate(column.values, name).take(column.value_indices)
            case [function, _, argument, _] if function in FACTOR_FUNCTIONS and is_name(argument):
                return self.evaluate_factor(strip_backticks(argument))
        return self.evaluate_numeric(source)

    def evaluate_numeric(self, source: str) -> Numeric:
        """Evaluate an arithmetic expression, which must be finite in every row."""
        syntax_tree, name_by_alias = _parse_arithmetic(source)
        with np.errstate(all="ignore"):
            values = self._evaluate_ast(syntax_tree, name_by_alias, source)
        if values.ndim == 0:
            values = np.full(len(self.record_indices), values)
        is_invalid = ~np.isfinite(values)
        if is_invalid.any():
            is_invalid_record = np.zeros(len(self.index), dtype=bool)
            is_invalid_record[self.record_indices[is_invalid]] = True
            raise StanirtError(
                f"{strip_backticks(source)} is not a finite number in "
                f"{format_rows(self.index, is_invalid_record)}. Change the expression or remove "
                "those rows."
            )
        return Numeric(values)

    def _evaluate_ast(
        self, ast_node: ast.AST, name_by_alias: Mapping[str, str], source: str
    ) -> np.ndarray:
        """Interpret a syntax tree. Any construct that is not listed here is an error."""
        match ast_node:
            case ast.Constant(value=int() | float() as number):
                # Through a string, a huge integer becomes inf instead of raising OverflowError.
                return np.array(float(str(number)))
            case ast.Name(id=alias) if alias in name_by_alias:
                name = name_by_alias[alias]
                column = self.find_column(name)
                variable = Numeric.from_series(column.values, f"Column {format_value(name)}")
                return variable.values[column.value_indices]
            case ast.UnaryOp(operator, operand) if type(operator) in OPERATORS:
                values = self._evaluate_ast(operand, name_by_alias, source)
                return OPERATORS[type(operator)](values)
            case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
                left_values = self._evaluate_ast(left, name_by_alias, source)
                right_values = self._evaluate_ast(right, name_by_alias, source)
                return OPERATORS[type(operator)](left_values, right_values)
            case ast.Subscript(
                ast.Call(ast.Name(id=alias), [argument, *_]), ast.Constant(int(degree))
            ):
                # `tokenise` allows a subscript only after poly().
                key = (source, int(alias.removeprefix("v")))
                return self._evaluate_polynomial(argument, name_by_alias, key, degree)
            case ast.Call(ast.Name(id=alias), arguments, keywords):
                function = name_by_alias[alias]
                is_unary = len(arguments) == 1 and not keywords
                if is_unary and function in ELEMENTWISE_FUNCTIONS:
                    values = self._evaluate_ast(arguments[0], name_by_alias, source)
                    return ELEMENTWISE_FUNCTIONS[function](values)
                if is_unary and function in SCALING_FUNCTIONS:
                    key = (source, int(alias.removeprefix("v")))
                    return self._standardise_values(arguments[0], name_by_alias, key, function)
                raise StanirtError(
                    f"The formula cannot use {function}() as in {format_value(source)}. Write "
                    f"{FUNCTION_USAGES[function]}."
                )
        raise StanirtError(
            f"The formula cannot use {format_value(source)}. A formula is not Python; an "
            "expression consists of columns, numbers, functions and the operators + - * / ^."
        )

    def _standardise_values(
        self,
        argument: ast.AST,
        name_by_alias: Mapping[str, str],
        key: tuple[str, int],
        function: str,
    ) -> np.ndarray:
        """Apply ``center()`` or ``scale()``, with the constants of its first evaluation."""
        source, _ = key
        values = self._evaluate_ast(argument, name_by_alias, source)
        if key not in self.constants:
            unit_values = self._select_unit_values(values, argument, name_by_alias)
            self.constants[key] = compute_scaling_constants(unit_values, function)
        mean, sd = self.constants[key]
        return (values - mean) / sd

    def _evaluate_polynomial(
        self,
        argument: ast.AST,
        name_by_alias: Mapping[str, str],
        key: tuple[str, int],
        column_degree: int,
    ) -> np.ndarray:
        """Evaluate one column of ``poly()``, with the constants of its first evaluation."""
        source, token_index = key
        degree, is_raw = parse_polynomial_options(tokenise(source)[token_index:])
        if not 1 <= column_degree <= degree:
            raise StanirtError(f"The subscript in {source} must be from 1 to {degree}.")
        values = self._evaluate_ast(argument, name_by_alias, source)
        # The caller reports the rows in which the argument is not finite.
        if is_raw or not np.isfinite(values).all():
            return values**column_degree
        if key not in self.constants:
            unit_values = self._select_unit_values(values, argument, name_by_alias)
            distinct_count = len(np.unique(unit_values))
            if distinct_count <= degree:
                raise StanirtError(
                    f"poly() of degree {degree} requires at least {degree + 1} distinct values, "
                    f"but {strip_backticks(source)} has {distinct_count}. Reduce the degree."
                )
            self.constants[key] = compute_polynomial_constants(unit_values, column_degree)
        return evaluate_polynomial(values, self.constants[key])

    def _select_unit_values(
        self, values: np.ndarray, argument: ast.AST, name_by_alias: Mapping[str, str]
    ) -> np.ndarray:
        """Return one of `values` for each unit that the expression `argument` describes."""
        values = np.broadcast_to(values, self.record_indices.shape)
        ast_nodes = list(ast.walk(argument))
        aliases = {node.id for node in ast_nodes if isinstance(node, ast.Name)}
        # Functions, and the values of their options, are not columns.
        for node in ast_nodes:
            match node:
                case ast.Call(func=ast.Name(id=alias)) | ast.keyword(value=ast.Name(id=alias)):
                    aliases.discard(alias)
        for unit_indices in self.list_units([name_by_alias[alias] for alias in aliases]):
            if not varies_within(values, unit_indices).any():
                first_rows, _ = find_unique_rows([unit_indices], len(values))
                return values[first_rows]
        return values


def _parse_arithmetic(source: str) -> tuple[ast.expr, dict[str, str]]:
    """Return an expression's syntax tree, and the name that each alias in it replaces.

    A name need not be a Python identifier, so it is replaced by ``v`` and its token index.
    """
    name_by_alias = {}
    python_tokens = []
    for token_index, token in enumerate(tokenise(source)):
        if is_name(token):
            alias = f"v{token_index}"
            name_by_alias[alias] = strip_backticks(token)
            python_tokens.append(alias)
        else:
            python_tokens.append("**" if token == "^" else token)
    try:
        expression = ast.parse(" ".join(python_tokens), mode="eval")
    except SyntaxError:
        raise StanirtError(
            f"Could not parse {format_value(source)} as an arithmetic expression."
        ) from None
    return expression.body, name_by_alias
