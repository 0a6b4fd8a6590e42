"""How uneven a spread constraint's domains are, and what a move would do to that.

The measure is the excess: over all pairs of domains, by how much their difference exceeds maxSkew. Unlike the
skew itself it falls with every useful move, also when several domains tie for the most or the fewest pods.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from trimtab.state.arrays import Ints, Mask, Rows


@dataclass(eq=False)
class Skew:
    codes: Rows
    """Each node's domain; 0 for a node that does not count."""
    pods: Ints
    """By domain. Domain 0 has none."""
    open: Mask
    """By domain, whether it has a node that takes these pods. One that hasn't can't be short of them."""
    most: int
    """maxSkew."""
    _emptier: dict[int, tuple[Mask, Mask]] = field(default_factory=dict, init=False)

    @cached_property
    def floor(self) -> int:
        return int(self.pods[self.open].min(initial=self.pods.max()))

    def crowded(self) -> Mask:
        """By domain, whether it has too many pods."""
        return np.asarray(self.pods > self.floor + self.most)

    def surplus(self, row: int) -> int:
        """How many pods too many the node's domain has."""
        return max(int(self.pods.item(self.codes.item(row))) - self.floor - self.most, 0)

    def emptier(self, domain: int) -> tuple[Mask, Mask]:
        """The nodes of the open domains that are short of pods beside this one, and of those with the fewest."""
        if (count := self.pods.item(domain)) not in self._emptier:
            short = self.open & (self.pods < count - self.most)
            self._emptier[count] = short[self.codes], (short & (self.pods == self.floor))[self.codes]
        return self._emptier[count]

    def change(self, domain: int) -> Ints:
        """For each node, how the excess would change if a pod moved there from this domain."""
        pods = self.pods.copy()
        pods[domain] = max(pods[domain] - 1, 0)
        # To take a pod away is to undo putting it there.
        costs = self._costs_of_one_more(pods)
        return np.asarray(costs - costs[domain], np.int64)[self.codes]

    def _costs_of_one_more(self, pods: Ints) -> Ints:
        size = int(pods.max()) + 1
        # Padded by maxSkew below, or above, so that no index falls outside.
        most = min(self.most, size)
        open_up_to = np.bincount(pods[self.open] + most, minlength=size + most).cumsum()
        all_up_to = np.bincount(pods, minlength=size + most).cumsum()
        costs = open_up_to[pods] - self.open * (len(pods) - all_up_to[pods + most])
        costs[0] = 0
        return np.asarray(costs, np.int64)
