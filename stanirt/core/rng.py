"""Seeds and reproducible random number generators."""

import hashlib
import secrets

import numpy as np

from stanirt.core.validation import validate_integer

MAX_SEED = 2**32 - 1


def create_rng(seed: int, *names: object) -> np.random.Generator:
    """Create a generator that depends only on `seed` and `names`, not on any earlier draws."""
    joined_names = "\0".join(map(str, names))
    digest = hashlib.sha256(joined_names.encode()).digest()
    return np.random.default_rng([seed, int.from_bytes(digest[:16])])


def resolve_seed(seed: int | None) -> int:
    """Return the validated seed, or a random one if `seed` is None."""
    if seed is None:
        return secrets.randbelow(MAX_SEED + 1)
    return validate_integer("seed", seed, 0, MAX_SEED)
