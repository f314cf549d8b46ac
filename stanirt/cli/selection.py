"""Selection of items by name, pattern, range or numbered series."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import groupby

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.io.tables.columns import normalize_text
from stanirt.io.tables.loading import UNNAMED_PREFIX


def select_names(patterns: Sequence[str], names: Sequence[str], option: str) -> list[str]:
    """Expand names, ranges and patterns, in any letter case. Only ``*`` and ``?`` are wildcards."""
    keys = [normalize_text(name) for name in names]
    selected = []
    for pattern in patterns:
        pattern_key = normalize_text(pattern)
        first, _, last = (part.strip() for part in pattern_key.partition(".."))
        if pattern in names:
            matches = [pattern]
        elif pattern_key in keys:
            matches = [name for name, key in zip(names, keys, strict=True) if key == pattern_key]
            if len(set(matches)) > 1:
                raise StanirtError(
                    f"{option} {format_value(pattern)} matches {format_list(matches)}. Use the "
                    "exact spelling."
                )
        elif first in keys and last in keys:
            matches = list(names[keys.index(first) : keys.index(last) + 1])
        else:
            glob = pattern_key.replace("[", "[[]")
            matches = [
                name for name, key in zip(names, keys, strict=True) if fnmatchcase(key, glob)
            ]
        if not matches:
            raise StanirtError(
                f"{option} {format_value(pattern)} matches none of {format_list(names, 12)}."
            )
        selected += matches
    return list(dict.fromkeys(selected))


def find_series_members(names: Sequence[str]) -> list[str]:
    """Return the names that differ from another name only in their numbers."""
    templates = {
        name: re.sub(r"\d+", "0", normalize_text(name))
        for name in names
        if not name.startswith(UNNAMED_PREFIX)
    }
    frequencies = Counter(templates.values())
    return [
        name
        for name, template in templates.items()
        if frequencies[template] > 1 and "0" in template
    ]


def format_items_option(items: Sequence[str], names: Sequence[str]) -> str:
    """Format the ``--items`` option that selects `items` among `names`, quoted for a shell."""
    patterns = []
    for is_item, group in groupby(names, set(items).__contains__):
        adjacent = list(group)
        if is_item and len(adjacent) > 2:
            item_range = f"{adjacent[0]}..{adjacent[-1]}"
            try:
                if select_names([item_range], names, "--items") == adjacent:
                    adjacent = [item_range]
            except StanirtError:
                pass  # A name that contains ".." cannot start a range.
        if is_item:
            patterns += adjacent
    fields = [
        '"{}"'.format(pattern.replace('"', '""')) if re.search('[,"]', pattern) else pattern
        for pattern in patterns
    ]
    value = ",".join(fields)
    separator = "=" if value.startswith("-") else " "
    return f"--items{separator}{shlex.quote(value)}"
