"""The division of response patterns into blocks, each with its own window of the grid.

A person's posterior covers a small part of the grid. Persons with similar posteriors form a block,
which is evaluated only on the union of their supports. A smaller block has a narrower window, but
every block has a fixed cost.
"""

import math
from dataclasses import dataclass
from itertools import islice

import numpy as np

# The time of one gradient in nanoseconds: of a block and trait, of one pass over the first trait's
# points, of an entry of a factor, and of a multiplication in a matrix product.
BLOCK_COST = 2_500
SLICE_COST = 1_500
ENTRY_COST = 4
PRODUCT_COST = 0.3
# The arrays of a block of this many patterns fit in the CPU cache.
MAX_BLOCK_SIZE = 512


@dataclass(frozen=True)
class Block:
    """Patterns of one stratum, and the first and last point of their window for each trait."""

    patterns: np.ndarray
    first_points: np.ndarray
    last_points: np.ndarray
    shares_first_factor: bool
    cost: float


@dataclass(frozen=True)
class BlockBuilder:
    """The patterns' supports, as patterns by traits, and each slot's numbers of rows and traits."""

    first_points: np.ndarray
    last_points: np.ndarray
    row_counts: np.ndarray
    slot_sizes: list[int]

    def build_blocks(self, patterns: np.ndarray, first_factors: np.ndarray) -> list[Block]:
        """Return the cheapest blocks. `first_factors` identifies each pattern's first factor."""
        blocks = self._split_block(self._create_block(patterns, False))
        factors, inverse_indices = np.unique(first_factors, return_inverse=True)
        slot_count = len(self.row_counts)
        if slot_count == 1 or len(factors) * slot_count * BLOCK_COST > sum_costs(blocks):
            return blocks
        shared_blocks = []
        for index in range(len(factors)):
            block = self._create_block(patterns[inverse_indices == index], True)
            shared_blocks += self._split_block(block)
        return min(blocks, shared_blocks, key=sum_costs)

    def _create_block(self, patterns: np.ndarray, shares_first_factor: bool) -> Block:
        first_points = self.first_points[patterns].min(axis=0)
        last_points = self.last_points[patterns].max(axis=0)
        trait_widths = iter((last_points - first_points + 1).tolist())
        widths = [math.prod(islice(trait_widths, size)) for size in self.slot_sizes]
        cost = self._estimate_cost(len(patterns), widths, shares_first_factor)
        return Block(patterns, first_points, last_points, shares_first_factor, cost)

    def _estimate_cost(self, count: int, widths: list[int], shares_first_factor: bool) -> float:
        factor_costs = [
            width * (ENTRY_COST + PRODUCT_COST * row_count)
            for width, row_count in zip(widths, self.row_counts.tolist(), strict=True)
        ]
        cost = BLOCK_COST * len(widths) + count * sum(factor_costs[shares_first_factor:])
        if len(widths) - shares_first_factor == 1:
            return cost
        plane_cost = count * widths[-1] * (ENTRY_COST / 2 + PRODUCT_COST * widths[-2])
        if len(widths) == 2:
            return cost + plane_cost
        if shares_first_factor:
            return (
                cost + plane_cost + widths[1] * widths[2] * (ENTRY_COST + PRODUCT_COST * widths[0])
            )
        return cost + widths[0] * (SLICE_COST + plane_cost)

    def _split_block(self, block: Block) -> list[Block]:
        """Halve the block by one end of one trait's support, for as long as that is cheaper."""
        count = len(block.patterns)
        if count == 1 or block.cost < 4 * BLOCK_COST * len(self.row_counts):
            return [block]
        candidates = []
        for ends in (*self.first_points[block.patterns].T, *self.last_points[block.patterns].T):
            order = np.argsort(ends, kind="stable")
            # The boundary between distinct ends that is nearest to the middle.
            boundaries = np.flatnonzero(np.diff(ends[order])) + 1
            boundary = min(boundaries, key=lambda index: abs(2 * index - count), default=count // 2)
            parts = np.split(block.patterns[order], [boundary])
            candidates.append([self._create_block(p, block.shares_first_factor) for p in parts])
        halves = min(candidates, key=sum_costs)
        if count <= MAX_BLOCK_SIZE and sum_costs(halves) >= block.cost:
            return [block]
        return [part for half in halves for part in self._split_block(half)]


def sum_costs(blocks: list[Block]) -> float:
    """Return the estimated time of the blocks in one gradient, in nanoseconds."""
    return sum(block.cost for block in blocks)
