"""What an audit finds. Scores are in bps per stock-day, and None is what cannot be estimated."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from softtape.audit import headline, wording
from softtape.audit.estimates import Estimate
from softtape.audit.scores import ScoreChoice, deciding_scores
from softtape.audit.verdict import Guard, Outcome, Standing, Verdict
from softtape.data.logs.options import Episodes
from softtape.notes import DAMAGE, Note, texts_of


@dataclass(frozen=True, kw_only=True)
class _WithScores:
    """A result in which each score is an attribute and a JSON key, even if it has no field."""

    other_scores: Mapping[str, Estimate] = field(default_factory=dict, hash=False, repr=False)

    @classmethod
    def keywords(cls, scores: Mapping[str, Estimate]) -> dict[str, Any]:
        """Return the constructor's keywords for these scores."""
        named = {member.name for member in fields(cls)}
        others = {name: found for name, found in scores.items() if name not in named}
        return {name: scores[name] for name in named & set(scores)} | {"other_scores": others}

    def __getattr__(self, name: str) -> Estimate:
        if name not in vars(self).get("other_scores", ()):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self.other_scores[name]

    def to_dict(self) -> dict[str, Any]:
        """Return plain JSON values, as `softtape audit --json` prints them."""
        values = asdict(self, dict_factory=_with_lists)
        others = values.pop("other_scores")
        return values | others


@dataclass(frozen=True, kw_only=True)
class Flow:
    """Counts of the sample. `played` is the sum of the four counts of stock-days after it."""

    dates: int
    decisions: int
    failed_decisions: int
    decisions_without_return: int
    attempted: int
    played: int
    too_few_valid: int
    always_long: int
    """The stock-days of episodes with one position throughout, other than flat."""
    always_flat: int
    scored: int


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """The test behind the verdict."""

    score: ScoreChoice
    """The score that was chosen to decide. In run episodes it is always "predictive"."""
    p_value: float | None
    """The largest of the deciding scores' p-values; 1 if their signs differ."""
    adjusted_p_value: float | None
    arms: int
    """How many arms the Holm adjustment ran over."""
    detectable_bps: float | None
    """The true score at which the noisiest deciding score would pass in 80% of such samples."""
    strict_baseline: Literal["symbol and step", "step"]


@dataclass(frozen=True, kw_only=True)
class Method:
    """The verdict on the training method, which also allows for the variance between seeds."""

    verdict: Verdict
    withheld: str | None
    guards: Mapping[Guard, Outcome] = field(hash=False)
    mean: float | None
    """The deciding score, with a 95% t interval."""
    low: float | None
    high: float | None
    degrees_of_freedom: float | None
    p_value: float | None
    adjusted_p_value: float | None
    detectable_bps: float | None
    seeds: tuple[int, ...]
    seed_means: tuple[float | None, ...]
    seed_sd: float | None
    """The standard deviation of `seed_means`."""


@dataclass(frozen=True)
class Slice:
    """The deciding score on a part of the sample, with a 95% t interval clustered by date."""

    label: str
    score: Estimate


@dataclass(frozen=True, kw_only=True)
class Breakdown:
    """The deciding score, split one way. Among so many intervals, some exclude zero by chance."""

    by: Literal["month", "year", "symbol", "time of day", "volatility", "trend"]
    description: str
    slices: tuple[Slice, ...]
    exploratory: bool = True


@dataclass(frozen=True)
class NetAtCost:
    cost_bps: float
    net: Estimate


@dataclass(frozen=True, kw_only=True)
class Costs:
    """What is left of `earned` after a cost on every unit traded."""

    cost_bps: float
    turnover: Estimate
    """The units traded per stock-day. Entering and leaving an episode count."""
    net: Estimate
    """`earned` less the cost of the turnover."""
    break_even_bps: float | None
    """The cost at which `net` is zero, if `earned` is positive."""
    curve: tuple[NetAtCost, ...]
    performance: "Returns"
    """The account's results after the cost."""


@dataclass(frozen=True, kw_only=True)
class Response:
    """How the chance of going long depends on something the policy had seen."""

    after_rise: float | None
    after_fall: float | None
    bps: tuple[float, ...]
    """The mean of what was seen, in bins of about equal size."""
    long_share: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Behaviour:
    exposure: float | None
    """The mean position."""
    position_changes: float | None
    """The summed sizes of the changes of position within episodes, per played stock-day."""
    long_holding: float | None
    """The mean length of a run of long decisions."""
    flat_holding: float | None
    cross_sectional_correlation: Estimate
    """The correlation of actions with coming returns, across the stocks at one moment."""
    last_return: Response | None
    since_open: Response | None


@dataclass(frozen=True, kw_only=True)
class Frictions:
    predictive_delayed: Estimate
    """The predictive score with each position taken and left one minute late."""
    break_even_bps: float | None
    """The cost of a position change that would use up a positive predictive score."""
    locked_intervals: int | None


@dataclass(frozen=True, kw_only=True)
class Alignment:
    """Whether each action was really taken before the return in its row."""

    correlation: float | None
    """The correlation of an action with the sign of its own row's return."""
    trade_correlation: float | None
    """The correlation of a trade's direction with that sign."""
    suspect: bool
    previous_return: Estimate
    """The predictive score with each action moved to the step before."""
    next_return: Estimate


@dataclass(frozen=True, kw_only=True)
class Mirror:
    """The policy replayed on mirrored bars, where no skill is possible. Replays are pooled."""

    timing: Estimate
    predictive: Estimate
    excess_timing: Estimate
    """Timing on the real bars less timing on the mirrored ones."""
    replays: tuple[float, ...]
    """The timing of each replay that had a scored stock-day."""
    replay_sd: float | None


@dataclass(frozen=True, kw_only=True)
class Dropped:
    """What becomes of the score when the stock-days that the grid left out are kept."""

    stock_days: int
    predictive: Estimate
    """The predictive score over those stock-days and all the others."""


@dataclass(frozen=True)
class Contribution:
    """A decision, or a whole date, that supplies a large share of the deciding score."""

    date: str
    symbol: str | None
    step: int | None
    bps: float
    share: float


@dataclass(frozen=True, kw_only=True)
class Returns:
    """An account's results. The return and the drawdown are fractions."""

    total_return: float | None = None
    sharpe: float | None = None
    """The annualised Sharpe ratio of its dates' returns, with no risk-free rate."""
    max_drawdown: float | None = None


@dataclass(frozen=True, kw_only=True)
class Performance:
    """The figures that papers on trading agents report, before costs. They are no test of skill."""

    agent: Returns
    same_exposure: Returns
    """The results of holding each stock throughout, at the agent's mean position in it."""
    full_position: float
    """The position that counts as fully invested: 1, unless the log's unit is another."""
    stated_return: float | None
    """The total return by the log's own cash or value, if it states one. That is after costs."""
    gap_opens: str | None
    """The first date on which the log's cash or value and its positions' earnings disagree."""


@dataclass(frozen=True, kw_only=True)
class Audit(_WithScores):
    """One arm's audit. Intervals are 95% percentile intervals from resampling dates."""

    verdict: Verdict
    withheld: str | None
    """If the test passed but a guard withheld the verdict: why, and what to check."""
    guards: Mapping[Guard, Outcome] = field(hash=False)
    """The outcome of each guard that applies to this arm."""
    illustration: bool
    """Whether the arm only shows a policy at work, on too few stock-days to test."""
    episodes: Episodes
    """Whether each stock-day was scored on its own, or each symbol's whole run."""
    fill: str | None
    """The price at which a logged decision trades, where softtape worked out the returns."""
    how_read: tuple[str, ...] = field(compare=False)
    """Each choice that was made in reading a log, with its flag. It is not in the JSON."""
    timing: Estimate
    """The paper's measure, over scored stock-days."""
    predictive: Estimate
    feedback: Estimate
    predictive_strict: Estimate
    predictive_weighted: Estimate
    """The score that the verdict rests on if "weighted" was chosen. It is empty in run episodes."""
    predictive_weighted_strict: Estimate
    predictive_balanced: Estimate
    """The score that the verdict rests on in run episodes. It is empty in day episodes."""
    same_day_shuffle: Estimate
    global_shuffle: Estimate
    complement: Estimate
    """The timing of the opposite actions."""
    timing_played: Estimate
    """Timing on all played stock-days: `feedback` plus `predictive`, or `predictive_balanced`."""
    exposure_return: Estimate
    earned: Estimate
    """The sum of position times return: `exposure_return` plus `timing_played`."""
    mirror: Mirror | None
    evidence: Evidence
    method: Method | None
    """With several seeds, the claim about the method. `verdict` is about these seeds' mean."""
    flow: Flow
    behaviour: Behaviour
    frictions: Frictions
    alignment: Alignment
    dropped: Dropped | None
    contributions: tuple[Contribution, ...]
    performance: Performance
    costs: Costs | None
    """The results after a cost, if one was given."""
    breakdowns: tuple[Breakdown, ...]
    coded_notes: tuple[Note, ...]
    reading: Mapping[str, Any] | None
    """How well the arm's model read its input, as `softtape.scorecard` would give it."""

    @property
    def notes(self) -> tuple[str, ...]:
        """The sentences that are shown beside the verdict."""
        return tuple(note.text for note in self.coded_notes)

    @property
    def note_codes(self) -> tuple[str, ...]:
        """What kind of note each of `notes` is, such as "in_sample" or "simulated"."""
        return tuple(note.code for note in self.coded_notes)

    @property
    def doubts(self) -> tuple[str, ...]:
        """The notes that say that the bars may be damaged."""
        return tuple(texts_of(self.coded_notes, *DAMAGE))

    @property
    def own_standing(self) -> Standing:
        """`verdict`, or the reason why these decisions have none."""
        if self.illustration:
            return "illustration only"
        return "withheld" if self.withheld else self.verdict

    @property
    def standing(self) -> Standing:
        """What the headline claims: `own_standing`, or with several seeds that of the method."""
        if self.method is None or self.withheld:
            return self.own_standing
        return "withheld" if self.method.withheld else self.method.verdict

    @property
    def headline(self) -> str:
        """The finding in one sentence, as the terminal and the report open with it."""
        return f"{headline.lead(self)}: {headline.grounds(self)}."

    @property
    def deciding(self) -> tuple[str, ...]:
        """The names of the scores that the verdict rests on. Sentences quote the first."""
        return deciding_scores(self.episodes, self.evidence.score)

    def headline_figures(self) -> dict[str, Any]:
        """The verdict and the main scores and counts, under flat names, for a tracker of runs."""
        figures: dict[str, Any] = {"verdict": self.standing}
        figures["p_value"] = self.evidence.adjusted_p_value
        for name in ("timing", "feedback", *self.deciding):
            score = getattr(self, name)
            figures |= {name: score.mean, f"{name}_low": score.low, f"{name}_high": score.high}
        if self.costs:
            figures["net"] = self.costs.net.mean
        counts = {"dates": self.flow.dates, "stock_days": self.flow.played}
        return figures | counts | {"exposure": self.behaviour.exposure}

    def __str__(self) -> str:
        opening = f"{self.headline} {headline.verdict_line(self)}"
        return "\n\n".join([opening, *wording.explanation(self)])

    def to_dict(self) -> dict[str, Any]:
        values = {"headline": self.headline, "standing": self.standing} | super().to_dict()
        del values["coded_notes"], values["how_read"]
        return values | {n: list(getattr(self, n)) for n in ("notes", "note_codes", "doubts")}


@dataclass(frozen=True, kw_only=True)
class Difference(_WithScores):
    """An arm less its reference, on the stock-days that count for both."""

    arm: str
    reference: str
    score: str
    """The name of the score that is tested: the first of those that decide."""
    finding: str
    """Either "higher", "lower" or "not separated", or else why the pair has no finding."""
    p_value: float | None
    """From a t test clustered by date. With several seeds, it allows for their variance too."""
    adjusted_p_value: float | None
    comparisons: int
    """How many differences the Holm adjustment ran over."""
    across_seeds: Estimate | None
    """With several seeds, the difference in `score` with an interval that allows for them."""
    timing: Estimate
    predictive: Estimate
    feedback: Estimate
    predictive_strict: Estimate
    position_changes: Estimate
    """The difference in the changes of position per stock-day, counted as `Behaviour` does."""

    @property
    def tested(self) -> Estimate:
        """The difference that is tested. With several seeds, its interval allows for them."""
        return self.across_seeds or getattr(self, self.score)


def _with_lists(items: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: list(value) if isinstance(value, tuple) else value for name, value in items}
