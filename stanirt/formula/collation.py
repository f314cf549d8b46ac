"""The order of text levels, which is that of R in an English locale.

It follows the three levels of the Unicode Collation Algorithm with ICU's root order: base
characters, then accents, then case. It does not depend on the locale of the process.
"""

import unicodedata

# The order of ASCII whitespace, punctuation and symbols, all of which precede the digits.
SYMBOL_ORDER = "\t\n\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"
# The Latin letters that have a base form but no Unicode decomposition.
BASE_LETTERS = {"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d"}
# Other whitespace, punctuation and symbols follow an ASCII character, by Unicode major category.
PRECEDING_SYMBOLS = {"Z": " ", "P": "-", "S": "~"}


class _PrimaryWeights(dict[int, str]):
    """A table for `str.translate`, which computes a character's weight on its first use."""

    def __missing__(self, code_point: int) -> str:
        character = chr(code_point)
        major_category = unicodedata.category(character)[0]
        if character in SYMBOL_ORDER:
            weight = chr(SYMBOL_ORDER.index(character) + 1)
        elif major_category in PRECEDING_SYMBOLS:
            weight = self[ord(PRECEDING_SYMBOLS[major_category])] + character
        elif unicodedata.combining(character):
            weight = ""
        else:
            weight = BASE_LETTERS.get(character, character)
        self[code_point] = weight
        return weight


_PRIMARY_WEIGHTS = _PrimaryWeights()


def compute_collation_key(label: object) -> str:
    """Return the sort key of a label's text. Lower case precedes upper case in a tie."""
    text = str(label)
    decomposed = unicodedata.normalize("NFKD", text)
    folded = decomposed.casefold()
    # A string sorts faster than a tuple. The separator precedes every weight.
    return "\0".join((folded.translate(_PRIMARY_WEIGHTS), folded, decomposed.swapcase(), text))
