"""The package's exception and warning classes."""

import warnings
from inspect import currentframe
from pathlib import Path


class StanirtError(Exception):
    """Base class of the errors that stanirt raises for invalid input or a failed operation.

    Examples
    --------
    >>> import stanirt as si
    >>> try:
    ...     si.Tree.linear([1, 2, 2])
    ... except si.StanirtError as error:
    ...     print(type(error).__name__)
    StanirtError
    """


class FitTimeout(StanirtError, TimeoutError):
    """Error raised when a fit exceeds its ``timeout``.

    It is also a `TimeoutError`.
    """


class StanirtWarning(UserWarning):
    """Base class of the warnings about a possible problem in the data or the fit."""


class ConvergenceWarning(StanirtWarning):
    """Warning that the MCMC diagnostics are poor, so the draws may not represent the posterior."""


def warn(message: str, category: type[StanirtWarning] = StanirtWarning) -> None:
    """Issue a warning that is attributed to the innermost stack frame outside the package."""
    package_directory = Path(__file__).parents[1]
    stack_frame = currentframe()
    stack_level = 1
    while stack_frame is not None:
        if not Path(stack_frame.f_code.co_filename).is_relative_to(package_directory):
            break
        stack_frame = stack_frame.f_back
        stack_level += 1
    warnings.warn(message, category, stacklevel=stack_level)
