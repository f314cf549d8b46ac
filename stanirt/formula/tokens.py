"""The tokens of a formula: names, numbers, operators and parentheses."""

import re

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.formula.functions import FUNCTION_USAGES

MAX_NESTING_DEPTH = 20

NAME_PATTERN = r"`[^`]+`|[^\W\d][\w.]*"
NUMBER_PATTERN = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
OPERATOR_PATTERN = r"\|\||\*\*|[-+*/:^~|()]"
TOKEN_REGEX = re.compile(
    rf"{NAME_PATTERN}|{NUMBER_PATTERN}|{OPERATOR_PATTERN}"
    r"|(?P<separator>[,=])|(?P<subscript>\[[0-9]+\])|(?P<invalid>\S)"
)
DEPTH_INCREMENTS = {"(": 1, ")": -1}

type Tokens = list[str]


def is_name(token: str) -> bool:
    """Return whether a token is the name of a column or a function."""
    return re.fullmatch(NAME_PATTERN, token) is not None


def strip_backticks(variable: str) -> str:
    """Return the display form of a variable."""
    return variable.replace("`", "")


def quote_name(name: str) -> str:
    """Enclose a column name in backticks, unless it is a valid name without them."""
    return name if is_name(name) and "`" not in name else f"`{name}`"


def extract_column_names(variable: str) -> list[str]:
    """Return the unquoted names in a variable's source text, except those of functions."""
    tokens = ["", *tokenise(variable), ""]
    return [
        strip_backticks(token)
        for index, token in enumerate(tokens)
        # The two sides of = are the name and the value of an option.
        if is_name(token) and tokens[index + 1] not in ("(", "=") and tokens[index - 1] != "="
    ]


def tokenise(text: str) -> Tokens:
    """Split text into tokens, and validate its characters, parentheses and function names.

    Redundant backticks are removed, so that each name has a single spelling.
    """
    tokens: Tokens = []
    # For each open parenthesis, the function that it calls, or "" if it only groups.
    open_functions: list[str] = []
    closed_function = ""
    for match in TOKEN_REGEX.finditer(text):
        token = match[0]
        is_misplaced_separator = match["separator"] and not any(open_functions[-1:])
        is_misplaced_subscript = match["subscript"] and closed_function != "poly"
        if match["invalid"] or is_misplaced_separator or is_misplaced_subscript:
            raise StanirtError(
                f"The formula has the invalid character {format_value(token[0])} at position "
                f"{match.start() + 1}. A formula is not Python or R code. Enclose a column name "
                "that contains special characters in `backticks`."
            )
        closed_function = ""
        if token == "(":
            open_functions.append(_read_function_name(tokens, text[match.start() :]))
        elif token == ")":
            if not open_functions:
                raise StanirtError(f"The parentheses in {format_value(text)} are unbalanced.")
            closed_function = open_functions.pop()
        elif is_name(token):
            token = quote_name(strip_backticks(token))
        if len(open_functions) > MAX_NESTING_DEPTH:
            raise StanirtError(f"The formula nests parentheses more than {MAX_NESTING_DEPTH} deep.")
        tokens.append(token)
    if open_functions:
        raise StanirtError(f"The parentheses in {format_value(text)} are unbalanced.")
    return tokens


def _read_function_name(preceding_tokens: Tokens, remaining_text: str) -> str:
    """Return the function that an opening parenthesis calls, or "" if it calls none."""
    if not preceding_tokens or not is_name(preceding_tokens[-1]):
        return ""
    name = preceding_tokens[-1]
    if name not in FUNCTION_USAGES:
        arguments, parenthesis, _ = remaining_text.partition(")")
        raise StanirtError(
            f"The formula calls the unknown function {name}() at "
            f"{format_value(name + arguments + parenthesis)}. A formula is not Python or R code; "
            f"its functions are {', '.join(FUNCTION_USAGES)}. Compute the values as a column of "
            f"the data or, if {name} is a column, add an operator after it."
        )
    return name


def find_closing_parenthesis(tokens: Tokens, opening_index: int) -> int:
    """Return the index of the parenthesis that matches ``tokens[opening_index]``."""
    index = opening_index
    depth = 1
    while depth > 0:
        index += 1
        depth += DEPTH_INCREMENTS.get(tokens[index], 0)
    return index


def split_tokens(tokens: Tokens, separators: tuple[str, ...]) -> list[tuple[str, Tokens]]:
    """Split at the separators outside parentheses.

    Each operand is paired with the separator before it, which is "" for the first operand.
    """
    operand: Tokens = []
    operands = [("", operand)]
    depth = 0
    for token in tokens:
        depth += DEPTH_INCREMENTS.get(token, 0)
        if depth == 0 and token in separators:
            operand = []
            operands.append((token, operand))
        else:
            operand.append(token)
    return operands
