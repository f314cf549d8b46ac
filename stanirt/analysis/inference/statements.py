"""Parsing of a hypothesis: a comparison of two arithmetic expressions in parameter names."""

import difflib
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.formula.expressions import Column, Evaluator
from stanirt.formula.functions import ELEMENTWISE_FUNCTIONS
from stanirt.formula.tokens import NUMBER_PATTERN
from stanirt.posterior.identifiers import format_parameter_name
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.variables import get_variables
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.parameters import ParameterSpec, list_parameters

MAX_TEXT_LENGTH = 20_000
MAX_TOKEN_COUNT = 500
MAX_SUGGESTION_CANDIDATES = 5_000
FUNCTION_NAMES = [name for name in ELEMENTWISE_FUNCTIONS if name != "I"]
TOKEN_REGEX = re.compile(
    rf"(?P<relation>[<>=]=?)|{NUMBER_PATTERN}|\*\*|[-+*/^()]|"
    rf"(?:{'|'.join(FUNCTION_NAMES)})(?=\s*\()"
)
EXAMPLE = '"b[x] > 0" or "b[x] = 2 * b[z]"'


@dataclass(frozen=True)
class Entry:
    """One scalar of a parameter, such as ``b[age]``."""

    parameter: ParameterSpec
    index: tuple[int, ...]


@dataclass(frozen=True)
class Statement:
    """A parsed hypothesis, which compares `difference` with 0.

    `difference` is the left side minus the right, in which ``p0``, ``p1``, ... are the `entries`.
    `relation` is ``"<"``, ``">"`` or ``"="``.
    """

    text: str
    difference: str
    relation: str
    entries: tuple[Entry, ...]

    def evaluate(self, entry_values: np.ndarray) -> np.ndarray:
        """Return the difference at each column of `entry_values`, which has a row per entry."""
        indices = np.arange(entry_values.shape[1])

        def get_column(alias: str) -> Column:
            return Column(pd.Series(entry_values[int(alias.removeprefix("p"))]), indices)

        evaluator = Evaluator(get_column, pd.Index(indices), indices, {})
        return evaluator.evaluate_numeric(self.difference).values

    def compute_draws(self, posterior: Posterior) -> np.ndarray:
        """Return the difference at each draw."""
        variables = get_variables(posterior)
        entry_draws = []
        for entry in self.entries:
            variable = variables[entry.parameter.name]
            if variable.stored_draws is None:
                level, *other_indices = entry.index
                entry_draws.append(variable.select_draws(np.array([level]))[0, *other_indices])
            else:
                entry_draws.append(variable.stored_draws[entry.index])
        try:
            return self.evaluate(np.array(entry_draws))
        except StanirtError:
            raise StanirtError(
                f"The hypothesis {format_value(self.text)} is not a finite number at every draw. "
                "Rewrite it without the logarithm, root or division that is undefined."
            ) from None


class StatementParser:
    """A parser of hypotheses about the parameters of one model."""

    def __init__(self, spec: ModelSpec) -> None:
        self._parameters = list_parameters(spec)
        self._indices_by_parameter: dict[str, dict[str, tuple[int, ...]]] = {}

    def parse(self, text: object) -> Statement:
        """Parse one hypothesis. Its text is never run as code."""
        if not isinstance(text, str) or len(text) > MAX_TEXT_LENGTH:
            raise StanirtError(
                f"hypothesis={format_value(text)} must be a string of at most "
                f"{MAX_TEXT_LENGTH:,} characters, such as {EXAMPLE}."
            )
        sides, relations, entries = self._tokenise(text)
        prefix = f"The hypothesis {format_value(text)}"
        if len(relations) != 1:
            raise StanirtError(
                f"{prefix} must have exactly one of <, > and =, as in {EXAMPLE}. For a range "
                'around 0, write "abs(b[x]) < 0.1".'
            )
        if not entries:
            raise StanirtError(f"{prefix} names no parameter. Use the row names of summary().")
        if sum(map(len, sides)) > MAX_TOKEN_COUNT:
            raise StanirtError(
                f"{prefix} has more than {MAX_TOKEN_COUNT} names, numbers and operators. Compute "
                "it from fit.idata."
            )
        left, right = (" ".join(tokens) for tokens in sides)
        statement = Statement(text, f"({left}) - ({right})", relations[0], tuple(entries))
        try:
            # Each side must be complete by itself. No values are needed to check the syntax.
            for side in (left, right, statement.difference):
                Statement(text, side, "=", ()).evaluate(np.empty((len(entries), 0)))
        except StanirtError:
            raise StanirtError(
                f"{prefix} is not a comparison of two arithmetic expressions. Each side consists "
                "of parameter names, numbers, balanced parentheses, the operators + - * / ^ and "
                f"the functions {', '.join(FUNCTION_NAMES)}."
            ) from None
        return statement

    def _tokenise(self, text: str) -> tuple[list[list[str]], list[str], list[Entry]]:
        """Return the tokens of each side, the relations between the sides, and the entries."""
        sides: list[list[str]] = [[]]
        relations = []
        entries: list[Entry] = []
        remainder = text.strip()
        while remainder:
            if match := TOKEN_REGEX.match(remainder):
                length = match.end()
                if match["relation"]:
                    relations.append(match[0][0])
                    sides.append([])
                else:
                    sides[-1].append(match[0])
            else:
                entry, length = self._read_entry(remainder, text)
                if entry not in entries:
                    entries.append(entry)
                sides[-1].append(f"p{entries.index(entry)}")
            remainder = remainder[length:].lstrip()
        return sides, relations, entries

    def _read_entry(self, remainder: str, text: str) -> tuple[Entry, int]:
        """Return the entry with the longest name at the start of `remainder`, and that length.

        A label may contain any character, so names are looked up and not matched by a pattern.
        """
        for parameter in self._parameters:
            name = parameter.name
            if not parameter.shape and re.match(rf"{re.escape(name)}(?![\w\[])", remainder):
                return Entry(parameter, ()), len(name)
            if not remainder.startswith(f"{name}["):
                continue
            indices = self._get_indices(parameter)
            for bracket in reversed(list(re.finditer("]", remainder))):
                if (index := indices.get(remainder[: bracket.end()])) is not None:
                    return Entry(parameter, index), bracket.end()
        raise StanirtError(self._format_unknown_name(remainder, text))

    def _get_indices(self, parameter: ParameterSpec) -> dict[str, tuple[int, ...]]:
        """Return the index of each reported entry by name. A comma needs no space after it."""
        if parameter.name not in self._indices_by_parameter:
            is_valid = parameter.is_reported
            if parameter.kind == "correlation":
                is_valid = is_valid | is_valid.T
            indices = {}
            for index in map(tuple, np.argwhere(is_valid).tolist()):
                axes = zip(parameter.coordinates.values(), index, strict=True)
                labels = tuple(levels[level_index] for levels, level_index in axes)
                indices[format_parameter_name(parameter.name, labels)] = index
            compact_indices = {name.replace(", ", ","): index for name, index in indices.items()}
            self._indices_by_parameter[parameter.name] = compact_indices | indices
        return self._indices_by_parameter[parameter.name]

    def _format_unknown_name(self, remainder: str, text: str) -> str:
        name = re.split(r"(?<=.)(?:[<>=]|\s[-+*/]\s)", remainder)[0].strip()
        valid_names = [
            valid_name
            for parameter in self._parameters
            if not parameter.is_per_level or name.startswith(parameter.name)
            for valid_name in self._get_indices(parameter)
            if not re.search(r",\S", valid_name)
        ][:MAX_SUGGESTION_CANDIDATES]
        # brms omits b[...], so a bare term is a likely input.
        suggestions = [valid_name for valid_name in valid_names if name in valid_name]
        suggestions = suggestions or difflib.get_close_matches(name[:200], valid_names, 3, 0)
        return (
            f"The hypothesis {format_value(text)} has the unknown name {format_value(name)}. Use "
            f"the row names of summary(), such as {format_list(suggestions, 4)}."
        )
