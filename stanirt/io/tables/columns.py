"""Conversion of one column to labels, responses or numbers, independently of other columns."""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.extensions import ExtensionArray

from stanirt.core.errors import StanirtError, warn
from stanirt.core.formatting import format_value
from stanirt.core.labels import LabelLike, to_label
from stanirt.io.tables.cells import UNCALCULATED

type ColumnValues = np.ndarray | ExtensionArray

MISSING_MARKERS = ("", "na", "n/a", "#n/a", "nan", "null", "#null!", ".", "<na>")
THOUSANDS_SEPARATORS = {".": ",", ",": "."}  # by decimal mark
NUMBER_PATTERNS = {
    mark: rf"^[+-]?((\d+([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?|Inf|inf"
    rf"|[1-9]\d{{0,2}}([{separator} ]\d{{3}})+([{mark}]\d+)?)$"
    for mark, separator in THOUSANDS_SEPARATORS.items()
}
CODE_PATTERN = r"^(0\d+|\d{16,})$"  # would lose a digit as a number


def normalize_text(text: str) -> str:
    """Remove differences in letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _normalize_unicode(texts: pa.Array, form: Literal["NFC", "NFKC"]) -> pa.Array:
    if pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        return texts
    texts = pc.replace_substring(texts, "\N{NO-BREAK SPACE}", " ")
    normalized = [unicodedata.normalize(form, text) for text in texts.to_pylist()]
    return pa.array(normalized, pa.string())


def _match_pattern(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def _parse_numbers(texts: pa.Array, decimal: str) -> np.ndarray:
    """Parse each text with one decimal mark. A text that is not a number gives NaN."""
    texts = pc.replace_substring(_normalize_unicode(texts, "NFKC"), "\N{MINUS SIGN}", "-")
    texts = pc.if_else(pc.match_substring_regex(texts, NUMBER_PATTERNS[decimal]), texts, None)
    for old, new in ((THOUSANDS_SEPARATORS[decimal], ""), (" ", ""), (",", ".")):
        texts = pc.replace_substring(texts, old, new)
    return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class TextColumn:
    """A dictionary-encoded column of a text file or worksheet."""

    description: str  # names the column and the file in messages
    texts: pa.Array  # distinct, without surrounding whitespace
    codes: np.ndarray  # each record's index in `texts`
    line_numbers: np.ndarray
    delimiter: str | None
    decimal: str | None

    @staticmethod
    def encode_cells(cells: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
        """Return the distinct trimmed texts and each cell's index among them."""
        encoded = cells.dictionary_encode()  # All chunks share one dictionary.
        dictionary = encoded.chunks[-1].dictionary
        texts = pc.utf8_trim_whitespace(pc.utf8_trim(dictionary, "\0"))
        texts = _normalize_unicode(texts, "NFC")
        indices = [chunk.indices.to_numpy() for chunk in encoded.chunks]
        codes = np.concatenate(indices, dtype=np.min_scalar_type(len(texts)), casting="unsafe")
        if texts.equals(dictionary):
            return texts, codes
        merged = texts.dictionary_encode()
        return merged.dictionary, merged.indices.to_numpy().astype(codes.dtype)[codes]

    def _describe_cell(self, is_selected: np.ndarray) -> str:
        """Describe the first cell whose text is selected."""
        record = np.argmax(is_selected[self.codes])
        text = format_value(self.texts[int(self.codes[record])].as_py())
        return f"{self.description} has {text} on line {self.line_numbers[record]}"

    def _find_missing(self, declared: Iterable[LabelLike], *extra_markers: str) -> np.ndarray:
        """Flag the missing-value markers that are not declared, and reject unevaluated cells."""
        is_uncalculated = pc.equal(self.texts, UNCALCULATED).to_numpy(zero_copy_only=False)
        if is_uncalculated.any():
            raise StanirtError(
                f"{self._describe_cell(is_uncalculated)}: a formula with no stored value. Open "
                "the workbook in a spreadsheet program and save it."
            )
        markers = {*MISSING_MARKERS, *extra_markers}
        markers -= {normalize_text(str(label)) for label in declared}
        is_missing = pc.is_in(pc.ascii_lower(self.texts), pa.array(markers, pa.string()))
        return is_missing.to_numpy(zero_copy_only=False)

    def _expand_texts(self, is_missing: np.ndarray) -> ColumnValues:
        return pd.array(pc.if_else(is_missing, None, self.texts).take(self.codes), dtype="str")

    def _expand_numbers(self, numbers: np.ndarray) -> ColumnValues:
        is_integer = (numbers == np.round(numbers)) & (np.abs(numbers) < 2**53)
        return (numbers.astype(np.int64) if is_integer.all() else numbers).take(self.codes)

    def _parse(self, is_missing: np.ndarray) -> tuple[np.ndarray, str | None]:
        """Parse the texts with the decimal mark that fits most, and report any ambiguity."""
        if self.decimal:
            return _parse_numbers(self.texts, self.decimal), None
        default_mark = "," if self.delimiter == ";" else "."
        other_mark = THOUSANDS_SEPARATORS[default_mark]
        numbers = _parse_numbers(self.texts, default_mark)
        has_other_mark = pc.match_substring(self.texts, other_mark).to_numpy(zero_copy_only=False)
        if not has_other_mark.any():
            return numbers, None
        alternatives = _parse_numbers(self.texts, other_mark)
        is_invalid = np.isnan(numbers) & ~is_missing
        is_invalid_alternative = np.isnan(alternatives) & ~is_missing
        if (is_invalid & is_invalid_alternative).any():
            return np.where(is_invalid, alternatives, numbers), None  # not a numeric column
        if is_invalid.any() != is_invalid_alternative.any():
            return (alternatives if is_invalid.any() else numbers), None
        is_ambiguous = has_other_mark & ~is_missing
        if not is_ambiguous.any():
            return numbers, None
        return numbers, (
            f"{self._describe_cell(is_ambiguous)}, so its decimal mark is ambiguous or "
            "inconsistent. Specify the mark with --decimal or decimal=."
        )

    def to_identifiers(self) -> ColumnValues:
        """Return the text as written. Only an empty cell is missing."""
        return self._expand_texts(self._find_missing(MISSING_MARKERS[1:]))

    def to_labels(self, declared: Iterable[LabelLike] = ()) -> ColumnValues:
        """Return the text as written, with markers such as NA as missing values."""
        return self._expand_texts(self._find_missing(declared))

    def to_numbers(self) -> ColumnValues:
        """Return numbers, or the labels of a column that has mostly words or only codes."""
        is_missing = self._find_missing((), "none")
        is_all_digits = (_match_pattern(self.texts, r"^\d+$") | is_missing).all()
        if is_all_digits and _match_pattern(self.texts, CODE_PATTERN).any():
            return self.to_labels()
        numbers, ambiguity = self._parse(is_missing)
        if ambiguity:
            raise StanirtError(ambiguity)
        is_invalid = np.isnan(numbers) & ~is_missing
        if not is_invalid.any():
            return self._expand_numbers(numbers)
        if is_invalid[self.codes].sum() > np.isfinite(numbers)[self.codes].sum():
            return self.to_labels()
        raise StanirtError(
            f"{self._describe_cell(is_invalid)}, which is not a number. Correct the cell or, if "
            "the column is a categorical covariate, wrap it in factor() in the formula."
        )

    def to_responses(self, declared: Iterable[LabelLike]) -> ColumnValues:
        """Return the declared label that each cell spells, or else its number or its text."""
        labels = {str(label): label for label in declared}
        matches: dict[str, list[LabelLike]] = {}
        for text, label in labels.items():
            matches.setdefault(normalize_text(text).rstrip("."), []).append(label)
        is_missing = self._find_missing(labels, "none")
        numbers, ambiguity = self._parse(is_missing)
        if (np.isnan(numbers) & ~is_missing).any():
            is_missing = self._find_missing(labels)  # Among words, "none" is a response.
        responses = np.full(len(self.texts), None, dtype=object)
        for index in np.flatnonzero(~is_missing):
            text = self.texts[index].as_py()
            candidates = matches.get(normalize_text(text).rstrip("."), [])
            if text in labels:
                responses[index] = labels[text]
            elif len(candidates) == 1:
                responses[index] = candidates[0]
            elif ambiguity:
                raise StanirtError(ambiguity)
            else:
                responses[index] = text if np.isnan(numbers[index]) else to_label(numbers[index])
        return responses[self.codes]

    def infer_values(self, declared: Iterable[LabelLike]) -> ColumnValues:
        """Return numbers if every text is a number and no two are equal, and else labels."""
        is_missing = self._find_missing(declared, "none")
        if _match_pattern(self.texts, CODE_PATTERN).any():
            return self.to_labels(declared)
        numbers, ambiguity = self._parse(is_missing)
        if ambiguity:
            warn(f"{ambiguity} The column was read as text.")
            return self.to_labels(declared)
        # In comma-separated text or a worksheet, "1,2" is usually a list of choices.
        requires_point = self.decimal is None and self.delimiter in (",", None)
        if requires_point and _match_pattern(self.texts, ",").any():
            numbers = _parse_numbers(self.texts, ".")
        present = np.sort(numbers[~is_missing].view(np.int64))  # distinguishes -0.00 from 0.00
        if np.isnan(numbers[~is_missing]).any() or (present[1:] == present[:-1]).any():
            return self.to_labels(declared)
        return self._expand_numbers(numbers)


@dataclass(frozen=True)
class TypedColumn:
    """A column of an SPSS, Stata or parquet file, which stores the type of its values."""

    description: str
    values: pd.Series
    value_labels: Mapping[LabelLike, str]  # by code

    def to_numbers(self) -> ColumnValues:
        return self.values.array

    def to_labels(self, declared: Iterable[LabelLike] = ()) -> ColumnValues:
        """Return the value labels if each code has a different one, and else the codes."""
        if self.value_labels:
            labels = self.values.map(self.value_labels)
            if labels.count() == self.values.count() and labels.nunique() == self.values.nunique():
                return labels.array
        return self.values.array

    to_identifiers = to_labels

    def to_responses(self, declared: Iterable[LabelLike]) -> ColumnValues:
        """Replace each code whose value label is declared by that label."""
        keys = {normalize_text(str(label)) for label in declared}
        replacements = {
            code: label
            for code, label in self.value_labels.items()
            if normalize_text(label) in keys and normalize_text(label) != str(to_label(code))
        }
        if conflicts := [code for code in replacements if str(to_label(code)) in keys]:
            warn(
                f"{self.description} labels the code {format_value(conflicts[0])} as "
                f"{format_value(replacements[conflicts[0]])}, and both are declared categories. "
                "The codes were used."
            )
        if conflicts or not replacements:
            return self.values.array
        return self.values.map(lambda code: replacements.get(code, code)).array

    infer_values = to_responses


type Column = TextColumn | TypedColumn
