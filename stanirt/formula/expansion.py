"""Expansion of Wilkinson notation, such as ``a * b - 1``, into a list of terms.

Formulaic does the expansion. It receives aliases (``v0``, ``v1``, ...) instead of the user's
variables, so it never interprets the user's text.
"""

from collections.abc import Mapping, Sequence

from formulaic import Formula as FormulaicFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Token

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value

MAX_TERM_COUNT = 2_000
MAX_INTERACTION_ORDER = 6
POWER_OPERATORS = ("^", "**")

INVALID_EXPONENT_MESSAGE = (
    f"The exponent of ^ in a formula must be an integer from 1 to {MAX_INTERACTION_ORDER}."
)
TERM_LIMIT_MESSAGE = (
    f"The formula expands to more than {MAX_TERM_COUNT:,} terms. Remove some interactions."
)

Products = tuple[tuple[str, ...], ...]
"""Terms in formula order, each a product of variables. The intercept is the empty product."""


def expand_products(
    aliased_source: str, variable_by_alias: Mapping[str, str], source: str
) -> Products:
    """Expand `aliased_source` into products of variables. `source` is shown in error messages."""
    syntax_message = f"Could not parse {format_value(source)} as formula terms."
    try:
        # Expansion can take exponential time, so its size is bounded first. The bound counts
        # duplicate terms, hence the margin.
        syntax_tree = DefaultFormulaParser().get_ast(aliased_source)
        if _compute_term_count_bound(syntax_tree) > 10 * MAX_TERM_COUNT:
            raise StanirtError(TERM_LIMIT_MESSAGE)
        terms = FormulaicFormula(aliased_source, _ordering="none")
    except FormulaicError, SyntaxError, ValueError, TypeError, RecursionError:
        raise StanirtError(syntax_message) from None

    products = []
    for term in terms:
        aliases = [factor.expr for factor in term.factors if factor.expr != "1"]
        if any(alias not in variable_by_alias for alias in aliases):
            raise StanirtError(syntax_message)
        products.append(tuple(variable_by_alias[alias] for alias in aliases))

    validate_term_count(len(products))
    interaction_order = max(map(len, products), default=0)
    if interaction_order > MAX_INTERACTION_ORDER:
        raise StanirtError(
            f"The formula has an interaction of {interaction_order} variables; at most "
            f"{MAX_INTERACTION_ORDER} are allowed."
        )
    return _normalise_products(products)


def validate_term_count(term_count: int) -> None:
    if term_count > MAX_TERM_COUNT:
        raise StanirtError(TERM_LIMIT_MESSAGE)


def _normalise_products(products: Sequence[tuple[str, ...]]) -> Products:
    """Drop duplicates, such as ``b:a`` after ``a:b``, and move the intercept to the front."""
    product_by_variables: dict[frozenset[str], tuple[str, ...]] = {}
    for product in products:
        product_by_variables.setdefault(frozenset(product), product)
    return tuple(sorted(product_by_variables.values(), key=lambda product: len(product) > 0))


def _compute_term_count_bound(syntax_tree: object) -> int:
    """Return an upper bound on the term count of any subexpression, without expanding it."""
    # The traversal is iterative, because a long sum is deeper than Python's recursion limit.
    ast_nodes = [syntax_tree]
    for ast_node in ast_nodes:
        if isinstance(ast_node, ASTNode):
            ast_nodes.extend(ast_node.args)

    # In reverse breadth-first order, operands precede their operator.
    bound_by_id: dict[int, int] = {}
    for ast_node in reversed(ast_nodes):
        bound = 1
        if isinstance(ast_node, ASTNode):
            operand_bounds = [bound_by_id[id(operand)] for operand in ast_node.args]
            bound = _combine_bounds(ast_node, operand_bounds)
        bound_by_id[id(ast_node)] = min(bound, 10**9)
    return max(bound_by_id.values())


def _combine_bounds(ast_node: ASTNode, operand_bounds: Sequence[int]) -> int:
    """Return the bound on an operation's term count, given the bounds of its operands."""
    operator = ast_node.operator.symbol
    if operator == ":":
        return operand_bounds[0] * operand_bounds[-1]
    if operator == "*":
        return operand_bounds[0] * operand_bounds[-1] + sum(operand_bounds)
    if operator in POWER_OPERATORS:
        exponent = ast_node.args[1]
        valid_exponents = [str(order) for order in range(1, MAX_INTERACTION_ORDER + 1)]
        if not isinstance(exponent, Token) or exponent.token not in valid_exponents:
            raise StanirtError(INVALID_EXPONENT_MESSAGE)
        return operand_bounds[0] ** int(exponent.token)
    return sum(operand_bounds)
