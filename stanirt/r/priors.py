"""Priors as calls to brms's ``set_prior`` and ``stanvar``."""

from dataclasses import dataclass, field
from typing import Literal

from stanirt.priors.distributions import Prior
from stanirt.r.identifiers import quote_string

type PriorClass = Literal["b", "Intercept", "sd", "cor", "sigma"]


@dataclass
class PriorBuilder:
    """Accumulates the R expressions for the ``prior`` and ``stanvars`` arguments of ``brm``."""

    calls: list[str] = field(default_factory=list)
    stanvars: list[str] = field(default_factory=list)

    def add_prior(self, prior: Prior, prior_class: PriorClass, **selectors: str) -> None:
        """Add a ``set_prior`` call.

        `selectors` are its arguments ``group``, ``coef``, ``nlpar`` and ``dpar``. Empty ones are
        omitted.
        """
        is_flat = prior.distribution == "flat"
        if is_flat and prior_class == "b":
            return  # This is brms's default.
        if is_flat or prior.on_precision:
            distribution = self._define_distribution(prior)
        else:
            distribution = f"{prior.distribution}({_format_parameters(prior)})"
        arguments = [quote_string(distribution), f'class = "{prior_class}"']
        arguments += [f"{key} = {quote_string(value)}" for key, value in selectors.items() if value]
        if selectors.get("dpar"):
            arguments.append("lb = 0")  # The only dpar is sigma, which has the identity link.
        self.calls.append(f"set_prior({', '.join(arguments)})")

    def add_target_increment(self, expression: str, prior: Prior) -> None:
        """Put a prior on an arbitrary Stan expression."""
        code = f"target += {prior.distribution}_lpdf({expression} | {_format_parameters(prior)})"
        self.calls.append(f"set_prior({quote_string(code)}, check = FALSE)")

    def add_common_level(self, vector: str, level_prior: Prior, deviation_prior: Prior) -> None:
        """Put priors on the mean of a Stan vector, and on the deviations from that mean."""
        self.add_target_increment(f"mean({vector})", level_prior)
        self.add_target_increment(f"{vector} - mean({vector})", deviation_prior)

    def remove_threshold_prior(self) -> None:
        """Replace brms's default prior on the thresholds by a flat one."""
        self.calls.append('set_prior("", class = "Intercept")')

    def add_hierarchical_prior(self, part: str, sd_name: str, sd_prior: Prior) -> None:
        """Give the coefficients of a non-linear parameter a normal prior with an estimated SD."""
        self.calls.append(f'set_prior("normal(0, {sd_name})", class = "b", nlpar = "{part}")')
        self.add_target_increment(sd_name, sd_prior)
        self._add_stanvar(f"real<lower=0> {sd_name};", "parameters")

    def _define_distribution(self, prior: Prior) -> str:
        """Define a flat prior, or one on the precision, as a Stan distribution for an SD."""
        name = f"custom{len(self.stanvars)}"
        log_density = "0"
        if prior.parameters:
            # The Jacobian of precision = x ^ -2 is proportional to x ^ -3.
            parameters = _format_parameters(prior)
            log_density = f"{prior.distribution}_lpdf(x ^ -2 | {parameters}) - 3 * log(x)"
        # brms calls the lccdf to normalise a prior that is truncated at 0.
        code = (
            f"real {name}_lpdf(real x, real unused) {{ return {log_density}; }} "
            f"real {name}_lccdf(real x, real unused) {{ return 0; }} "
        )
        self._add_stanvar(code, "functions")
        return f"{name}(0)"

    def _add_stanvar(self, code: str, block: Literal["functions", "parameters"]) -> None:
        self.stanvars.append(f'stanvar(scode = {quote_string(code)}, block = "{block}")')


def _format_parameters(prior: Prior) -> str:
    return ", ".join(f"{value:.15g}" for value in prior.parameters)
