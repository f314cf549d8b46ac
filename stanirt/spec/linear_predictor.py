"""The linear predictor. This is its only definition in NumPy.

    trait = trait_mean + sd_ratio * deviation
    eta   = base + discrimination * trait + cross-loadings

`deviation` is a person's own effect on the trait that a row measures. Each other component is a
design matrix times coefficients, and `Term.role` assigns a term to its component. The coefficients
of ``sd_ratio`` and ``discrimination`` are on the log scale. A cross-loading is a predictor of
another trait, without a base, whose discrimination includes a fixed weight.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from stanirt.formula.terms import Role

LOG_SCALE_ROLES: tuple[Role, ...] = ("sd_ratio", "discrimination")

type Transform = Callable[[np.ndarray], np.ndarray]

# The link and its inverse, for each parameter that is not reported as its coefficients.
LINKS: dict[str, tuple[Transform, Transform]] = {
    "discrimination": (np.log, np.exp),
    "sd_ratio": (np.log, np.exp),
    "guessing": (logit, expit),
}


def to_coefficients(parameter: str, values: np.ndarray) -> np.ndarray:
    """Return the coefficients of the columns of `parameter`, given its reported values."""
    return LINKS[parameter][0](values) if parameter in LINKS else values


def from_coefficients(parameter: str, coefficients: np.ndarray) -> np.ndarray:
    """Invert `to_coefficients`."""
    return LINKS[parameter][1](coefficients) if parameter in LINKS else coefficients


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    """The components of the predictor, as arrays that broadcast against `deviation`.

    A component that the model does not have is None, and costs no operation.
    """

    base: np.ndarray | None = None
    trait_mean: np.ndarray | None = None
    sd_ratio: np.ndarray | None = None
    discrimination: np.ndarray | None = None

    @classmethod
    def from_matrices(
        cls,
        matrices: Mapping[Role, sparse.csr_array],
        coefficients: Mapping[Role, np.ndarray],
    ) -> LinearPredictor:
        """Return the predictor whose components are ``matrices[role] @ coefficients[role]``."""
        components: dict[str, np.ndarray] = {}
        for role, matrix in matrices.items():
            values = matrix @ coefficients[role]
            name = "discrimination" if role == "loading" else role
            components[name] = np.exp(values, out=values) if role in LOG_SCALE_ROLES else values
        return cls(**components)

    def compute_trait(self, deviation: np.ndarray) -> np.ndarray:
        """Return the latent trait."""
        return _add(self.trait_mean, _multiply(self.sd_ratio, deviation))

    def compute_trait_contribution(self, deviation: np.ndarray) -> np.ndarray:
        """Return what the latent trait adds to `eta`."""
        return _multiply(self.discrimination, self.compute_trait(deviation))

    def compute_eta(self, deviation: np.ndarray | None = None) -> np.ndarray:
        """Return the predictor. Without `deviation`, the persons' own effects are 0."""
        trait = self.trait_mean if deviation is None else self.compute_trait(deviation)
        if trait is None:
            assert self.base is not None
            return self.base
        return _add(self.base, _multiply(self.discrimination, trait))

    def compute_multiplier(self) -> np.ndarray | None:
        """Return the derivative of `eta` with respect to `deviation`, or None if that is 1."""
        if self.sd_ratio is None:
            return self.discrimination
        return _multiply(self.discrimination, self.sd_ratio)

    def compute_gradients(self, deviation: np.ndarray) -> dict[Role, np.ndarray]:
        """Return the derivative of `eta` with respect to each ``matrix @ coefficients``.

        The derivative for ``base`` is 1, and is omitted.
        """
        return {
            "trait_mean": _multiply(self.discrimination, np.ones_like(deviation)),
            "sd_ratio": _multiply(self.compute_multiplier(), deviation),
            "discrimination": self.compute_trait_contribution(deviation),
        }

    def add_base(self, values: np.ndarray) -> LinearPredictor:
        """Return the predictor with `values` added to ``base``."""
        return replace(self, base=_add(self.base, values))

    def apply_weights(self, weights: np.ndarray) -> LinearPredictor:
        """Return the predictor with ``discrimination`` multiplied by fixed `weights`."""
        return replace(self, discrimination=_multiply(self.discrimination, weights))

    def simplify(self) -> LinearPredictor:
        """Return an equal predictor with two components, for evaluation at many deviations."""
        return LinearPredictor(base=self.compute_eta(), discrimination=self.compute_multiplier())

    def map_components(self, function: Callable[[np.ndarray], np.ndarray]) -> LinearPredictor:
        """Return the predictor with `function` applied to each component, such as to reshape it."""
        components = {name: values for name, values in vars(self).items() if values is not None}
        return LinearPredictor(**{name: function(values) for name, values in components.items()})


def _add(term: np.ndarray | None, values: np.ndarray) -> np.ndarray:
    return values if term is None else term + values


def _multiply(factor: np.ndarray | None, values: np.ndarray) -> np.ndarray:
    return values if factor is None else factor * values
