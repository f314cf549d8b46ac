"""Response distributions. Each is one `Family` subclass in its own module."""

from typing import Literal

from stanirt.core.validation import validate_choice
from stanirt.families.base import Family, ItemFamily, RegressionFamily
from stanirt.families.bernoulli import Bernoulli
from stanirt.families.binomial import Binomial
from stanirt.families.gaussian import Gaussian
from stanirt.families.graded import Graded
from stanirt.families.lognormal import Lognormal
from stanirt.families.partial_credit import PartialCredit
from stanirt.families.poisson import Poisson

type RegressionFamilyName = Literal["gaussian", "lognormal", "bernoulli", "binomial", "poisson"]
type OrdinalFamilyName = Literal["graded", "partial_credit"]

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Gaussian(),
        Lognormal(),
        Bernoulli(),
        Binomial(),
        Poisson(),
        Graded(),
        PartialCredit(),
    )
}
REGRESSION_FAMILIES = {
    name: family for name, family in FAMILIES.items() if isinstance(family, RegressionFamily)
}
ORDINAL_FAMILIES = {
    name: family
    for name, family in FAMILIES.items()
    if isinstance(family, ItemFamily) and family.is_ordinal
}


def get_family(name: str) -> Family:
    """Return the family called `name`, or raise a `StanirtError` if there is none."""
    validate_choice("family", name, FAMILIES)
    return FAMILIES[name]
