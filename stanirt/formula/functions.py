"""The functions that a formula may call, and the numerics of those that are fitted to the data."""

from collections.abc import Callable
from itertools import batched

import numpy as np

ELEMENTWISE_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "I": np.positive,
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
}
SCALING_FUNCTIONS = ("center", "scale")
FACTOR_FUNCTIONS = ("factor", "as.factor", "C")

# The valid usage of every function, for error messages.
FUNCTION_USAGES = {
    **{
        name: f"{name}(x), with one argument"
        for name in (*ELEMENTWISE_FUNCTIONS, *SCALING_FUNCTIONS)
    },
    **{name: f"{name}(column), outside any other function" for name in FACTOR_FUNCTIONS},
    "poly": "poly(x, 2) or poly(x, degree=2, raw=TRUE), outside any other function",
    "offset": "y ~ x + offset(log(exposure))",
    "trials": "y | trials(n) ~ x",
    "cbind": "cbind(successes, failures) ~ x",
}


def compute_scaling_constants(values: np.ndarray, function: str) -> tuple[float, float]:
    """Return the mean that ``center()`` or ``scale()`` subtracts, and the SD that it divides by."""
    is_scaled = function == "scale" and values.size > 1
    sample_sd = values.std(ddof=1) if is_scaled else 1
    return float(values.mean()), float(sample_sd)


def compute_polynomial_constants(values: np.ndarray, degree: int) -> tuple[float, ...]:
    """Return the recurrence of the polynomials that are orthonormal over `values`, as in R.

    This is the Stieltjes procedure for ``b[k + 1] p[k + 1] = (x - a[k]) p[k] - b[k] p[k - 1]``.
    The result is ``p[0], a[0], b[1], a[1], b[2], ...``.
    """
    mean = values.mean()
    constants: tuple[float, ...] = (len(values) ** -0.5,)
    for _ in range(degree):
        polynomial = evaluate_polynomial(values, constants)
        centre = float(mean + (values - mean) @ polynomial**2)
        unnormalised = evaluate_polynomial(values, (*constants, centre, 1.0))
        constants = (*constants, centre, float(np.linalg.norm(unnormalised)))
    return constants


def evaluate_polynomial(values: np.ndarray, constants: tuple[float, ...]) -> np.ndarray:
    """Evaluate the polynomial of highest degree that `compute_polynomial_constants` defines."""
    polynomial = np.full(values.shape, constants[0])
    lower_term = np.zeros(values.shape)
    for centre, norm in batched(constants[1:], 2, strict=True):
        next_polynomial = ((values - centre) * polynomial - lower_term) / norm
        lower_term = norm * polynomial
        polynomial = next_polynomial
    return polynomial
