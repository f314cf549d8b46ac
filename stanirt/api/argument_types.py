"""Types of the arguments that several public calls share."""

from collections.abc import Mapping
from typing import Literal

type PriorChoice = Mapping[str, str] | Literal["default", "brms"] | None
"""Priors in Stan's syntax by parameter, or the name of a preset."""
