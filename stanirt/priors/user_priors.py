"""Lookup and validation of the ``priors`` argument of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.core.validation import validate_choice
from stanirt.priors.distributions import (
    POSITIVE_DISTRIBUTIONS,
    PROPER_POSITIVE_DISTRIBUTIONS,
    Prior,
)

# These keys select a class of parameters or the preset, even if a term has the same name.
RESERVED_KEYS = ("b", "sd", "precision", "cor", "sigma", "preset")


class UserPriors:
    """The user's priors by key, and the preset that supplies all other priors.

    The valid keys depend on the model, so every lookup records its keys for `validate_keys`.
    """

    def __init__(self, priors: Mapping[str, str] | str | None) -> None:
        if isinstance(priors, str):
            priors = {"preset": priors}
        if not isinstance(priors, Mapping | None):
            raise StanirtError(
                'priors must be "brms" or a dict such as {"b": "normal(0, 3)"}; got '
                f"{type(priors).__name__}."
            )
        self._text_by_key = dict(priors or {})
        self.preset = self._text_by_key.pop("preset", "default")
        validate_choice('priors["preset"]', self.preset, ("default", "brms"))
        self._valid_keys: dict[str, None] = {}  # an ordered set

    def __contains__(self, key: str) -> bool:
        return key in self._text_by_key

    def find_prior(self, keys: Sequence[str], distributions: tuple[str, ...]) -> Prior | None:
        """Return the prior of the first key that the user gave, or None.

        `keys` is in order of decreasing specificity. Overridden priors are validated too.
        """
        self._valid_keys |= dict.fromkeys(keys)
        priors = [
            Prior.parse(self._text_by_key[key], key, distributions)
            for key in keys
            if key in self._text_by_key
        ]
        return priors[0] if priors else None

    def find_sd_prior(self, suffixes: Sequence[str]) -> Prior | None:
        """Return the prior of the first ``sd<suffix>`` or ``precision<suffix>`` key, or None."""
        priors = []
        for suffix in suffixes:
            sd_key = f"sd{suffix}"
            precision_key = f"precision{suffix}"
            sd_prior = self.find_prior([sd_key], POSITIVE_DISTRIBUTIONS)
            precision_prior = self.find_prior([precision_key], PROPER_POSITIVE_DISTRIBUTIONS)
            if sd_prior and precision_prior:
                raise StanirtError(f"priors may contain {sd_key} or {precision_key}, but not both.")
            if sd_prior:
                priors.append(sd_prior)
            elif precision_prior:
                priors.append(replace(precision_prior, on_precision=True))
        return priors[0] if priors else None

    def validate_keys(self) -> None:
        """Raise an error if the user gave a key that no lookup has requested."""
        unknown_keys = [key for key in self._text_by_key if key not in self._valid_keys]
        if not unknown_keys:
            return
        # The message truncates the list, so the most general keys come first.
        valid_keys = sorted(
            self._valid_keys, key=lambda key: (key.count("["), key not in RESERVED_KEYS)
        )
        raise StanirtError(
            f"priors has the unknown key {format_value(unknown_keys[0])}. The valid keys for this "
            f"model are {format_list(valid_keys, 16)}."
        )
