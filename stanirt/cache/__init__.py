"""The CmdStan toolchain and the cache of compiled Stan programs."""

from stanirt.cache.inventory import entries, prune
from stanirt.cache.manage import warm

__all__ = ["entries", "prune", "warm"]
