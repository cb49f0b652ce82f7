"""What every run shares: the nine solved families, and the desk rules to compare with."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from softtape.dealer.exact import UNIFORM, Family
from softtape.dealer.market import ACTIONS, IMBALANCE, INVENTORY, draw_families, draw_policies
from softtape.dealer.settings import FAMILIES, NOMINAL, DealerMarket, Protocol, Stream, generator


class QuotingRule(NamedTuple):
    """The skew is a rounded linear function of inventory and order flow."""

    inventory: float
    imbalance: float
    constant: float

    def policy(self) -> np.ndarray:
        lean = self.inventory * INVENTORY + self.imbalance * IMBALANCE + self.constant
        skew = np.clip(np.floor(lean + 0.5), -1, 1).astype(int)
        return np.eye(ACTIONS)[skew + 1]  # (state, action)


HINV = QuotingRule(1, 0, 0)
HIMB = QuotingRule(0, -1, 0)
CANDIDATES = [
    QuotingRule(*each) for each in product((0, 0.5, 1), (-1, -0.5, 0, 0.5, 1), (-0.5, 0, 0.5))
]


def best_rule(family: Family) -> tuple[QuotingRule, float]:
    """The candidate with the highest mean capture, and that mean. Ties go to the first."""
    means = [float(family.capture(rule.policy()).mean()) for rule in CANDIDATES]
    return CANDIDATES[int(np.argmax(means))], max(means)


_RULE_MARKETS = 256


class Testbed:
    __test__ = False  # pytest would take the name for a class of tests

    def __init__(self, market: DealerMarket, protocol: Protocol) -> None:
        self.market = market
        self.protocol = protocol
        self.families = self._solve(FAMILIES, protocol.markets, Stream.TEST_MARKETS)
        self.nominal = self.families[NOMINAL]
        selection = self._solve([NOMINAL], _RULE_MARKETS, Stream.RULE_MARKETS)[NOMINAL]
        self.best_rule, self.best_rule_capture = best_rule(selection)
        # Mirror descent never revives an action of probability 0, so it cannot leave the optimum.
        share = protocol.softening
        self.softened_optimum = (1 - share) * self.nominal.best_policy + share * UNIFORM
        self.references = {
            "HINV": HINV.policy(),
            "HIMB": HIMB.policy(),
            "HBEST": self.best_rule.policy(),
            "CARRY": self.nominal.best_policy,
        }

    def action_changed(self, family: str) -> np.ndarray:
        """For each market: whether its nominal twin's best policy is no longer the best."""
        return self.families[family].is_suboptimal(self.nominal.best_policy)

    def _solve(self, names: Sequence[str], count: int, stream: Stream) -> dict[str, Family]:
        rng = generator(self.protocol.seed, stream)
        first_policy = draw_policies(count, rng)
        # If extreme parameters overflow, `Family` refuses the market with a clear message.
        with np.errstate(all="ignore"):
            drawn = draw_families(self.market, count, rng)
            return {name: Family(name, drawn[name], first_policy) for name in names}
