"""The parser of lme4 and brms formulas. A formula is never executed as code.

This module separates the response, the trials and the group terms. `expand_products` expands the
remaining operators.
"""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.formula.expansion import (
    INVALID_EXPONENT_MESSAGE,
    POWER_OPERATORS,
    Products,
    expand_products,
    validate_term_count,
)
from stanirt.formula.functions import FUNCTION_USAGES
from stanirt.formula.tokens import (
    NAME_PATTERN,
    NUMBER_PATTERN,
    Tokens,
    extract_column_names,
    find_closing_parenthesis,
    is_name,
    split_tokens,
    strip_backticks,
    tokenise,
)
from stanirt.formula.tokens import quote_name as quote_name

MAX_FORMULA_LENGTH = 10_000
MAX_CALL_TOKEN_COUNT = 200
MAX_POLYNOMIAL_DEGREE = 20

# The arguments of poly() after the first, without whitespace.
POLYNOMIAL_OPTIONS_REGEX = re.compile(
    r"(?:,(?:degree=)?(?P<degree>[0-9]{1,9}))?(?:,raw=(?:(?P<raw>TRUE|True|T)|FALSE|False|F))?"
)

SIGNS = ("+", "-")
GROUP_OPERATORS = ("|", "||")


@dataclass(frozen=True)
class GroupTerm:
    """A term ``(terms | a:b)``, whose `factors` are ``a`` and ``b``. ``||`` is uncorrelated."""

    terms: Products
    factors: tuple[str, ...]
    is_correlated: bool


@dataclass(frozen=True)
class Formula:
    """A parsed formula. A variable is represented by its source text, such as ``log(age)``."""

    text: str
    response: str | None
    trials: str | None
    population: Products
    groups: tuple[GroupTerm, ...]
    offset: str | None  # the expression for the sum of the ``offset()`` terms

    @property
    def predictors(self) -> list[str]:
        """The distinct variables of the terms and the offset, without grouping factors."""
        products = list(self.population)
        if self.offset:
            products.append((self.offset,))
        for group in self.groups:
            products.extend(group.terms)
        return list(dict.fromkeys(variable for product in products for variable in product))

    @property
    def columns(self) -> list[str]:
        """The distinct names of the table columns that the right-hand side uses."""
        variables = self.predictors
        for group in self.groups:
            variables.extend(group.factors)
        names = [name for variable in variables for name in extract_column_names(variable)]
        return list(dict.fromkeys(names))


def parse_polynomial_options(tokens: Tokens) -> tuple[int, bool]:
    """Return ``degree`` and ``raw`` of the ``poly()`` call with which `tokens` start."""
    arguments = tokens[2 : find_closing_parenthesis(tokens, 1)]
    _, first_argument = split_tokens(arguments, (",",))[0]
    options = POLYNOMIAL_OPTIONS_REGEX.fullmatch("".join(arguments[len(first_argument) :]))
    if options and first_argument:
        degree = int(options["degree"] or 1)
        if 1 <= degree <= MAX_POLYNOMIAL_DEGREE:
            return degree, options["raw"] is not None
    raise StanirtError(
        f"poly() requires one variable and a degree from 1 to {MAX_POLYNOMIAL_DEGREE}; got "
        f"poly({''.join(arguments)}). Write {FUNCTION_USAGES['poly']}."
    )


def parse_formula(text: str) -> Formula:
    """Parse ``response | trials(n) ~ terms``, in which the left-hand side is optional."""
    if not isinstance(text, str):
        raise StanirtError(f"The formula must be a string, not {type(text).__name__}.")
    if len(text) > MAX_FORMULA_LENGTH:
        raise StanirtError(
            f"The formula has {len(text):,} characters; the limit is {MAX_FORMULA_LENGTH:,}."
        )
    tokens = tokenise(text)
    sides = [side for _, side in split_tokens(tokens, ("~",))]
    has_nested_tilde = any("~" in side for side in sides)
    if len(sides) > 2 or has_nested_tilde or not sides[-1]:
        raise StanirtError(
            f"The formula {format_value(text)} must have at most one ~, followed by terms, as in "
            "y ~ x."
        )
    left_side = sides[0] if len(sides) == 2 else []
    response, trials = _parse_left_side(left_side)
    population, groups = _parse_right_side(sides[-1], text)
    population, offset = _separate_offset(population, groups)
    return Formula(text, response, trials, population, groups, offset)


def _separate_offset(
    population: Products, groups: tuple[GroupTerm, ...]
) -> tuple[Products, str | None]:
    """Return the population terms without ``offset()`` calls, and the expression for their sum."""
    offsets = [product for product in population if len(product) == 1 and _is_offset(product[0])]
    terms = tuple(product for product in population if product not in offsets)
    for product in itertools.chain(terms, *(group.terms for group in groups)):
        for variable in filter(_is_offset, product):
            raise StanirtError(
                f"{variable} has no coefficient, so it cannot be part of an interaction or a "
                "group term. Add it with +, as in y ~ x + offset(log(exposure))."
            )
    summands = [variable.removeprefix("offset") for (variable,) in offsets]
    match summands:
        case []:
            return terms, None
        case [summand]:
            return terms, f"I{summand}"
    return terms, f"I({'+'.join(summands)})"


def _is_offset(variable: str) -> bool:
    return variable.startswith("offset(")


def _parse_left_side(tokens: Tokens) -> tuple[str | None, str | None]:
    """Return the expressions for the response and the trials, each None if it is absent."""
    match list(_merge_call_tokens(tokens)):
        case []:
            return None, None
        case [call] if call.startswith("cbind("):
            return _parse_count_pair(tokens[2:-1])
        case [response] if _is_variable(response):
            return response, None
        case [response, "|", call] if _is_variable(response) and call.startswith("trials("):
            # trials(n) becomes I(n), which is evaluated like any other numeric expression.
            return response, "I" + call.removeprefix("trials")
    raise StanirtError(
        f"Could not parse the left-hand side {format_value(' '.join(tokens))}. Write y ~, "
        "y | trials(n) ~ or cbind(successes, failures) ~."
    )


def _parse_count_pair(tokens: Tokens) -> tuple[str, str]:
    """Return the response and the trials, given the arguments of ``cbind(successes, failures)``."""
    arguments = [argument for _, argument in split_tokens(tokens, (",",))]
    if len(arguments) != 2 or not all(arguments) or "=" in tokens:
        raise StanirtError(
            f"cbind() requires two unnamed arguments; got cbind({''.join(tokens)}). Write "
            f"{FUNCTION_USAGES['cbind']}."
        )
    success_tokens, failure_tokens = arguments
    successes = "".join(success_tokens)
    response = successes if is_name(successes) else f"I({successes})"
    match failure_tokens:
        # The trials of cbind(k, n - k) are n, so that new data does not need the column k.
        case [total, "-", subtrahend] if subtrahend == successes:
            return response, f"I({total})"
    return response, f"I({successes}+{''.join(failure_tokens)})"


def find_failure_column(response: str, trials: str | None) -> str | None:
    """Return the column of failures, if the trials are its sum with the response."""
    match tokenise(trials or ""):
        case ["I", "(", successes, "+", failures, ")"] if successes == response:
            return strip_backticks(failures) if is_name(failures) else None
    return None


def _parse_right_side(tokens: Tokens, text: str) -> tuple[Products, tuple[GroupTerm, ...]]:
    """Return the population terms and the group terms. `text` is shown in error messages."""
    groups: list[GroupTerm] = []
    population_tokens = ["1"]
    summands = split_tokens(tokens, SIGNS)
    for (sign, summand), (next_sign, _) in itertools.pairwise([*summands, ("", [])]):
        if not summand:
            # As in R, x + -1 means x - 1.
            if sign and (sign, next_sign) != ("+", "-"):
                raise StanirtError(
                    f"The formula {format_value(text)} has a {sign} with no term after it."
                )
        elif sign != "-" and _is_group_term(summand):
            groups += _parse_group_term(summand)
        else:
            population_tokens += [sign or "+", *summand]
    return _parse_terms(population_tokens), tuple(groups)


def _is_group_term(tokens: Tokens) -> bool:
    """Return whether the tokens have the form ``( ... | ... )`` or ``( ... || ... )``."""
    if tokens[0] != "(" or find_closing_parenthesis(tokens, 0) != len(tokens) - 1:
        return False
    return len(split_tokens(tokens[1:-1], GROUP_OPERATORS)) > 1


def _parse_group_term(tokens: Tokens) -> list[GroupTerm]:
    """Parse a group term. Nesting, as in ``(x | a/b)``, gives ``(x | a)`` and ``(x | a:b)``."""
    sides = split_tokens(tokens[1:-1], GROUP_OPERATORS)
    _, term_tokens = sides[0]
    group_operator, factor_tokens = sides[1]
    terms = _parse_terms(term_tokens) if term_tokens else ()
    names = factor_tokens[::2]
    operators = factor_tokens[1::2]
    has_valid_factors = (
        len(names) == len(operators) + 1
        and all(map(is_name, names))
        and len(set(names)) == len(names)
        and set(operators) <= {":", "/"}
    )
    if len(sides) > 2 or not terms or not has_valid_factors:
        raise StanirtError(
            f"Could not parse the group term {format_value(' '.join(tokens))}. Write (terms | g), "
            "(terms || g), (terms | a:b) or (terms | a/b)."
        )
    factor_counts = [index + 1 for index, operator in enumerate(operators) if operator == "/"]
    factor_counts.append(len(names))
    is_correlated = group_operator == "|"
    return [GroupTerm(terms, tuple(names[:count]), is_correlated) for count in factor_counts]


def _parse_terms(tokens: Tokens) -> Products:
    """Parse an expression that has no group terms into products of variables."""
    source = " ".join(tokens)
    if any(token in GROUP_OPERATORS for token in tokens):
        raise StanirtError(
            f"Could not parse {format_value(source)}. Enclose each group term in parentheses and "
            "add it with +, as in 1 + x + (1 | person)."
        )
    merged_tokens = list(_merge_call_tokens(tokens))
    alias_by_variable: dict[str, str] = {}
    for previous_token, token in itertools.pairwise(["", *merged_tokens]):
        _validate_token_pair(previous_token, token)
        if _is_variable(token):
            alias_by_variable.setdefault(token, f"v{len(alias_by_variable)}")
    _validate_intercepts(merged_tokens)
    aliased_source = " ".join(alias_by_variable.get(token, token) for token in merged_tokens)
    variable_by_alias = {alias: variable for variable, alias in alias_by_variable.items()}
    return _expand_polynomials(expand_products(aliased_source, variable_by_alias, source))


def _expand_polynomials(products: Products) -> Products:
    """Replace each ``poly(x,2)`` by its columns, ``poly(x,2)[1]`` and ``poly(x,2)[2]``.

    This follows the expansion of the operators, so that ``^`` does not multiply these columns.
    """
    expanded_products: list[tuple[str, ...]] = []
    for product in products:
        # As in R, the first variable varies fastest.
        columns = [_list_variable_columns(variable) for variable in reversed(product)]
        validate_term_count(len(expanded_products) + math.prod(map(len, columns)))
        expanded_products += [combination[::-1] for combination in itertools.product(*columns)]
    return tuple(dict.fromkeys(expanded_products))


def _list_variable_columns(variable: str) -> list[str]:
    if not (variable.startswith("poly(") and variable.endswith(")")):
        return [variable]
    degree, _ = parse_polynomial_options(tokenise(variable))
    return [f"{variable}[{number}]" for number in range(1, degree + 1)]


def _validate_intercepts(merged_tokens: Tokens) -> None:
    """Require 0 and 1 to be whole summands. Elsewhere, formulaic and R disagree on them."""
    for _, summand in split_tokens(merged_tokens, SIGNS):
        for previous_token, token in itertools.pairwise(["", *summand]):
            if token in ("0", "1") and len(summand) > 1 and previous_token not in POWER_OPERATORS:
                raise StanirtError(
                    f"{token} sets the intercept, so it cannot be part of "
                    f"{format_value(''.join(summand))}. Write it as a separate term outside "
                    f"parentheses, as in {token} + x."
                )


def _validate_token_pair(previous_token: str, token: str) -> None:
    """Reject a missing operator or operand, and arithmetic outside ``I()``."""
    follows_operand = previous_token == ")" or _is_operand(previous_token)
    if follows_operand and (token == "(" or _is_operand(token)):
        raise StanirtError(f"An operator is missing between {previous_token} and {token}.")
    if previous_token in (":", "*", "/") and token in SIGNS:
        raise StanirtError(f"The formula has a {previous_token} with no term after it.")
    is_exponent = previous_token in POWER_OPERATORS
    if is_exponent and _is_variable(token):
        raise StanirtError(INVALID_EXPONENT_MESSAGE)
    if token in POWER_OPERATORS and previous_token != ")":
        raise StanirtError(
            f"In a formula, ^ expands to interactions. Write I({previous_token}^2) for a square."
        )
    if re.fullmatch(NUMBER_PATTERN, token) and token not in ("0", "1") and not is_exponent:
        raise StanirtError(f"The number {token} is not a term. Enclose arithmetic in I().")


def _is_operand(merged_token: str) -> bool:
    return _is_variable(merged_token) or re.fullmatch(NUMBER_PATTERN, merged_token) is not None


def _is_variable(merged_token: str) -> bool:
    """Return whether a token from `_merge_call_tokens` is a name or a function call."""
    return re.match(NAME_PATTERN, merged_token) is not None


def _merge_call_tokens(tokens: Tokens) -> Iterator[str]:
    """Yield the tokens, with those of each function call merged into one."""
    start = 0
    while start < len(tokens):
        end = start + 1
        if is_name(tokens[start]) and end < len(tokens) and tokens[end] == "(":
            end = find_closing_parenthesis(tokens, end) + 1
            if end < len(tokens) and tokens[end].startswith("["):
                end += 1
            _validate_call(tokens[start:end])
        yield "".join(tokens[start:end])
        start = end


def _validate_call(tokens: Tokens) -> None:
    if len(tokens) > MAX_CALL_TOKEN_COUNT:
        raise StanirtError(
            f"The call of {tokens[0]}() has more than {MAX_CALL_TOKEN_COUNT} tokens. Compute it "
            "as a column of the data instead."
        )
    # Merging removes whitespace, which would turn log(a b) into log(ab).
    if tokenise("".join(tokens)) != tokens:
        raise StanirtError(f"An operator is missing in {format_value(' '.join(tokens))}.")
