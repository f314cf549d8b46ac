"""Prior distributions, which are written as in Stan: ``normal(0, 3)``."""

import math
import re
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.formula.parser import NUMBER_PATTERN

# A distribution's index in this mapping is its code in stan/functions/priors.stan.
PRIOR_PARAMETERS = {
    "flat": (),
    "normal": ("mean", "sd"),
    "student_t": ("df", "location", "scale"),
    "cauchy": ("location", "scale"),
    "logistic": ("location", "scale"),
    "exponential": ("rate",),
    "gamma": ("shape", "rate"),
    "lkj": ("eta",),
}

# The distributions that are allowed for each kind of parameter.
REAL_DISTRIBUTIONS = ("flat", "normal", "student_t", "cauchy", "logistic")
POSITIVE_DISTRIBUTIONS = (*REAL_DISTRIBUTIONS, "exponential", "gamma")
PROPER_POSITIVE_DISTRIBUTIONS = tuple(name for name in POSITIVE_DISTRIBUTIONS if name != "flat")
CORRELATION_DISTRIBUTIONS = ("flat", "lkj")

MAX_NUMBER_LENGTH = 39
MAX_PARAMETER_VALUE = 1e100
MIN_POSITIVE_VALUE = 1e-100


@dataclass(frozen=True)
class Prior:
    """A prior distribution. On a positive parameter it is truncated at 0, as in Stan.

    With `on_precision`, the prior of an SD is the distribution of ``1 / sd^2``.
    """

    distribution: str
    parameters: tuple[float, ...] = ()
    on_precision: bool = False

    @classmethod
    def parse(cls, text: object, key: str, distributions: tuple[str, ...]) -> Prior:
        """Parse the value of ``priors[key]``, which must be one of `distributions`."""
        message_prefix = f"The prior for {format_value(key)} is {format_value(text)}"
        match = None
        if isinstance(text, str):
            match = re.fullmatch(r"(?P<name>\w+)\s*(?:\((?P<arguments>.*)\))?", text.strip())
        if match is None or match["name"] not in distributions:
            signatures = ", ".join(map(_format_signature, distributions))
            raise StanirtError(f"{message_prefix}; expected one of {signatures}.")

        distribution = match["name"]
        parameter_names = PRIOR_PARAMETERS[distribution]
        arguments = []
        if match["arguments"]:
            arguments = [argument.strip() for argument in match["arguments"].split(",")]
        if len(arguments) != len(parameter_names) or not all(map(_is_number, arguments)):
            raise StanirtError(
                f"{message_prefix}; expected {_format_signature(distribution)}, with a number "
                "for each parameter."
            )

        parameters = tuple(map(float, arguments))
        for name, value in zip(parameter_names, parameters, strict=True):
            is_location = name in ("mean", "location")
            min_value = -MAX_PARAMETER_VALUE if is_location else MIN_POSITIVE_VALUE
            if not min_value <= value <= MAX_PARAMETER_VALUE:
                requirement = "finite" if is_location else "positive and finite"
                raise StanirtError(
                    f"{message_prefix}, but {name} must be {requirement} (from {min_value:g} to "
                    f"{MAX_PARAMETER_VALUE:g})."
                )
        return cls(distribution, parameters)

    def __str__(self) -> str:
        text = self.distribution
        if self.parameters:
            arguments = ", ".join(f"{value:g}" for value in self.parameters)
            text += f"({arguments})"
        if self.on_precision:
            text += " on 1 / sd^2"
        return text

    @property
    def student_t_parameters(self) -> tuple[float, float, float]:
        """The df, location and scale of the Student t form of a prior on the real line.

        The form is exact, except that the logistic distribution is approximated with 7 df.
        """
        if self.distribution == "flat":
            return math.inf, 0.0, math.inf
        location, scale = self.parameters[-2:]
        match self.distribution:
            case "normal":
                return math.inf, location, scale
            case "cauchy":
                return 1.0, location, scale
            case "logistic":
                return 7.0, location, scale * 1.55
        return self.parameters[0], location, scale

    @property
    def log_normaliser(self) -> float:
        """The log integral of ``exp(compute_log_density)``, for a prior on the real line."""
        if self.distribution == "logistic":
            return math.log(self.parameters[-1])
        df, _, scale = self.student_t_parameters
        if math.isinf(df):
            return math.log(scale * math.sqrt(2 * math.pi))
        return math.log(scale * math.sqrt(df)) + float(betaln(0.5, df / 2))

    def compute_log_density(self, values: np.ndarray) -> np.ndarray:
        """Return the log density, up to an additive constant."""
        # The preconditioner's optimiser calls this repeatedly on small arrays, for which the
        # `logpdf` methods of scipy.stats are many times slower.
        if self.distribution == "flat":
            return np.zeros_like(values)
        if self.distribution in ("exponential", "gamma"):
            shape = self.parameters[0] if self.distribution == "gamma" else 1
            rate = self.parameters[-1]
            return (shape - 1) * np.log(values) - rate * values
        location, scale = self.parameters[-2:]
        z_scores = (values - location) / scale
        if self.distribution == "normal":
            return -0.5 * z_scores**2
        if self.distribution == "logistic":
            return -z_scores - 2 * np.logaddexp(0, -z_scores)
        df = self.student_t_parameters[0]
        return -0.5 * (df + 1) * np.log1p(z_scores**2 / df)

    def compute_log_sd_density(self, log_sd: np.ndarray) -> np.ndarray:
        """Return the log density of ``log(sd)``, including the Jacobian, up to a constant."""
        exponent = -2 if self.on_precision else 1
        log_values = exponent * log_sd
        return self.compute_log_density(np.exp(log_values)) + log_values


def _is_number(text: str) -> bool:
    if len(text) > MAX_NUMBER_LENGTH:
        return False
    return re.fullmatch(f"[+-]?{NUMBER_PATTERN}", text) is not None


def _format_signature(distribution: str) -> str:
    """Format a distribution with its parameter names, as in ``normal(mean, sd)``."""
    parameter_names = ", ".join(PRIOR_PARAMETERS[distribution])
    return f"{distribution}({parameter_names})" if parameter_names else distribution
