"""The interface that stanirt and each peer implement in the comparison.

A tool's ``prepare_*(case, settings)`` function does the work that is not timed, such as
compilation. It returns a function that takes a seed, samples, and returns a `RunResult`.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class RunSettings:
    chains: int = 4
    warmup: int = 1000
    draws: int = 1000
    seed: int = 1


@dataclass(frozen=True)
class RunResult:
    draws: np.ndarray  # monitored parameters by chains by draws
    seconds: float
    analysis_seconds: float | None = None  # of LOO; for stanirt only
    program: str = ""  # for stanirt only


@dataclass(frozen=True)
class Measurement:
    """A `RunResult` with its draws reduced to their minimum effective sample size."""

    min_ess: float
    seconds: float
    analysis_seconds: float | None
    program: str

    @property
    def ess_per_second(self):
        return self.min_ess / self.seconds


def split_chains(draws, chain_count):
    """Reshape parameters by concatenated draws to parameters by chains by draws."""
    return draws.reshape(len(draws), chain_count, -1)
