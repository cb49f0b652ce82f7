"""An audit in plain sentences. Each one follows from the numbers that it quotes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from softtape.audit.estimates import ALPHA, Estimate
from softtape.audit.scores import DECIDING, SCORES
from softtape.audit.verdict import MINIMUM_DATES, RELIABLE_DATES, Guard
from softtape.notes import Note, texts_of

if TYPE_CHECKING:
    from softtape.audit.results import Audit, Returns

_ROUNDING_BPS = 1e-6
_SAID_BY_A_GUARD = ("in_sample", "missing_returns")
# What each guard has found when it fails. A headline names the first that applies.
CAUSES: dict[Guard, str] = {
    "in_sample": "the policy played dates that it was fitted on",
    "missing_returns": "the agent chose which returns are in its log",
    "price_limits": "the score rests on trades at a daily price limit",
    "filled_prices": "prices seem filled in from later ones",
    "alignment": "the log may be off by one step",
    "overlap": "the returns seem to overlap",
    "delay": "the score does not survive a minute's delay",
    "dropped": "the score depends on which stock-days were left out",
    "carry": "the score may come from holding positions overnight",
    "habit": "a habit of trading at one time of day may explain the score",
    "outliers": "a few extreme returns may explain the score",
}
_FAULTS: dict[Guard, str] = {
    "price_limits": "The test does not pass without the returns that start at a daily price limit. "
    "A buyer at the upper limit, or a seller at the lower one, is seldom filled.",
    "filled_prices": "Prices move in minutes without any volume, so they may have been filled in "
    "from later ones, which is look-ahead. Remove those minutes from the bars.",
    "overlap": "Each return repeats much of the one before, as five-day returns do when logged "
    "daily, so the test would count one move many times. Log prices, or each return up to the next "
    "decision.",
    "dropped": "The test does not pass once the stock-days that were left out as incomplete are "
    "put back. A halt is known only afterwards, so leaving its stock-day out selects on the "
    "future. Check those stock-days, or keep them with --grid.min_share 0.",
    "carry": "Positions carry overnight, but each stock-day was scored on its own. The test does "
    "not pass when all of a symbol's dates are scored as one run. Check that with --episodes run.",
    "habit": "The test does not pass once each time of day is scored on its own, so a habit such "
    "as holding overnight may explain the score. Check whether the position follows the clock.",
    "outliers": "The test does not pass without a few returns far beyond their stock's usual size. "
    "Check them for stray quotes and splits.",
}


def account_gap(audit: Audit) -> str:
    """Say how a log's own cash or value differs from what its positions earned, if it does."""
    found = audit.performance
    if found.gap_opens is None or found.agent.total_return is None:
        return ""
    return (
        f"By its own cash or value the log returned {found.stated_return:z,.1%}, and its positions "
        f"at these prices returned {found.agent.total_return:z,.1%}. The gap opens on "
        f"{found.gap_opens}, and is more than rounding and costs. Check that date for a deposit, a "
        "trade that was not filled, a split, or a fill at another price (--fill)."
    )


def explanation(audit: Audit) -> list[str]:
    """Return paragraphs: any doubt about the data, skill, reaction, returns, and the caveats."""
    doubt = audit.withheld or faults_found(audit)
    notes = " ".join(note.text for note in remarks(audit))
    parts = (part(audit) for part in (skill, method, reaction, performance, _costs))
    return list(filter(None, [account_gap(audit), doubt, *parts, notes]))


def skill(audit: Audit) -> str:
    if not audit.flow.played:
        return f"None of its {audit.flow.decisions:,} decisions has both an action and a return."
    parts = (_test, _frictions, _dropped, contributions, _reach)
    return " ".join(filter(None, (part(audit) for part in parts)))


def method(audit: Audit) -> str:
    """Say whether the finding would hold for other seeds, if there were several."""
    claim = audit.method
    if claim is None or claim.adjusted_p_value is None:
        return ""
    means, form = [m for m in claim.seed_means if m is not None], f"z,.{decimals([audit])}f"
    found = (
        f"The {len(claim.seeds)} seeds score from {min(means):{form}} to {max(means):{form}} bps. "
        f"Allowing for that spread, the score is {in_bps(method_score(audit), audit)} "
        f"({p_equals(claim.adjusted_p_value)})"
    )
    if claim.withheld or audit.withheld:
        return f"{found}, and the method's verdict is withheld, as a guard fails."
    if claim.verdict != "not separated":
        return f"{found}, so the verdict holds for the method, whatever its seed."
    if audit.verdict == "not separated":
        return f"{found}, so no skill is shown for the method."
    return f"{found}, so the verdict holds for these seeds, but is not shown for other seeds."


def reaction(audit: Audit) -> str:
    parts = (_timing, _feedback, _mirror) if audit.flow.played else ()
    return " ".join(filter(None, (part(audit) for part in parts)))


def remarks(audit: Audit) -> list[Note]:
    """Return the sentences on how the arm was scored, and its notes."""
    notes = [note for note in audit.coded_notes if note.code not in _SAID_BY_A_GUARD]
    if not audit.flow.played:
        return notes
    episodes = "Scored as day episodes: each stock-day stands alone."
    if audit.episodes == "run":
        episodes = "Scored as run episodes: each symbol's position carries from date to date."
    own = [
        Note("remark", episodes),
        Note("remark", audit.fill or ""),
        Note("no_delay_guard", unguarded(audit)),
        Note("failures", failures(audit)),
    ]
    return [note for note in (*own, *notes) if note.text]


def why_withheld(audit: Audit) -> str:
    return f"The test passes, but the verdict is withheld. {faults_found(audit)}"


def faults_found(audit: Audit) -> str:
    """Say what each guard that failed has found, and what to check."""
    return " ".join(fault(guard, audit) for guard in failed_guards(audit))


def unguarded(audit: Audit) -> str:
    if audit.frictions.predictive_delayed.n and audit.guards.get("delay") != "could not run":
        return ""
    return (
        "The delay guard could not run. It repeats the test with each position taken one minute "
        "late, and those returns are missing, so a small look-ahead or bid-ask bounce would pass "
        "for skill."
    )


def deciding_score(audit: Audit) -> Estimate:
    return getattr(audit, audit.deciding[0])


def unweighted_score(audit: Audit) -> Estimate:
    """Return the predictive score with no weighting. That score plus feedback is timing."""
    return getattr(audit, DECIDING[audit.episodes][0])


def method_score(audit: Audit) -> Estimate:
    """Return the deciding score, with an interval that allows for any seeds."""
    score, claim = deciding_score(audit), audit.method
    return Estimate(claim.mean, claim.low, claim.high, score.n) if claim else score


def detectable(audit: Audit) -> float | None:
    """Return the detectable score, or None for a constant position, whose score has no noise."""
    size = (audit.method or audit.evidence).detectable_bps
    return size if size and size > _ROUNDING_BPS else None


def _score_name(audit: Audit) -> str:
    return SCORES[audit.deciding[0]].label.lower() if audit.episodes == "day" else "predictive"


def decimals(audits: Iterable[Audit]) -> int:
    """Count the decimal places that scores need: more where positions are small weights."""
    scores = [score for score in map(deciding_score, audits) if score.low and score.high]
    width = min((abs((score.high or 0) - (score.low or 0)) for score in scores), default=1.0)
    return 1 + sum(1e-6 < width < limit for limit in (1, 0.1, 0.01))


def failed_guards(audit: Audit) -> list[Guard]:
    return [guard for guard in CAUSES if audit.guards.get(guard) == "failed"]


def fault(guard: Guard, audit: Audit) -> str:
    found, score = audit.alignment, in_bps(deciding_score(audit), audit)
    if guard == "in_sample" or guard == "missing_returns":
        return texts_of(audit.coded_notes, guard)[0]
    if guard == "alignment":
        match = "The position never changes, so the match lies in the probabilities of going long."
        if found.correlation is not None:
            match = (
                f"The correlation with the return's sign is {found.correlation:.2f} for positions "
                f"and {found.trade_correlation or 0:.2f} for trades."
            )
        return (
            "Actions match the return in their own row implausibly well, as they do when a log is "
            f"off by one step, which is look-ahead. {match} "
            f"The {_score_name(audit)} score is {score} as logged, "
            f"{in_bps(found.next_return, audit)} with each action shifted to the next return, and "
            f"{in_bps(found.previous_return, audit)} shifted to the previous one. Check that each "
            "return starts after its decision."
        )
    if guard == "delay":
        return (
            f"With each position taken one minute late, the score goes from {score} to "
            f"{in_bps(audit.frictions.predictive_delayed, audit)} and does not pass the test. The "
            "usual causes are look-ahead, prices filled in from later ones, and bid-ask bounce. "
            "Check that each decision's timestamp is at or after the end of the last bar that it "
            "saw, and is not that bar's start."
        )
    return _FAULTS[guard]


def _test(audit: Audit) -> str:
    score, strict = deciding_score(audit), getattr(audit, audit.deciding[-1])
    dates = audit.flow.dates
    if score.mean is None:
        if dates > 1:
            return f"{dates} dates are too few for a {_score_name(audit)} score."
        return f"One date gives neither a {_score_name(audit)} score nor any interval."
    if is_run := audit.episodes == "run":
        scores = f"The balanced predictive score is {in_bps(score, audit)} per stock-day."
    else:
        scores = (
            f"The {_score_name(audit)} score is {in_bps(score, audit)} per stock-day, and "
            f"{in_bps(strict, audit)} without habits, such as favouring one stock or time of day."
        )
    raw, adjusted = audit.evidence.p_value, audit.evidence.adjusted_p_value
    if raw is None or adjusted is None:
        has = f"has {dates}" if dates < MINIMUM_DATES else "has too few that can be tested"
        return f"{scores} A verdict needs {MINIMUM_DATES} dates, and this sample {has}."
    arms = audit.evidence.arms
    test = p_equals(adjusted) + (f", adjusted for {arms} arms" if arms > 1 else "")
    if adjusted < ALPHA:
        subject, side = "It lies" if is_run else "Both lie", "above" if score.mean > 0 else "below"
        return f"{scores} {subject} {side} zero over {dates:,} dates ({test})."
    if raw < ALPHA:
        reason = (
            f"Alone, it would pass ({p_equals(raw)}), but one of several arms often does by chance"
        )
    elif score.side and (is_run or score.side == strict.side):
        reason = "The interval just excludes zero, but the verdict's t test is more cautious"
    elif is_run:
        reason = "A verdict needs the interval to exclude zero, and it does not"
    else:
        reason = "A verdict needs both intervals to exclude zero on the same side, and they do not"
    return f"{scores} {reason} ({test})."


def _frictions(audit: Audit) -> str:
    """Say what a delay and a trading cost would do to a positive or adverse verdict's score."""
    if audit.verdict not in ("positive", "adverse"):
        return ""
    delayed, cost = audit.frictions.predictive_delayed, audit.frictions.break_even_bps
    sentences = []
    if delayed.mean is not None:
        sentences.append(
            f"Taken one minute late, the {_score_name(audit)} score is {in_bps(delayed, audit)}."
        )
    if cost is not None:
        used = "score" if audit.evidence.score == "predictive" else "unweighted score"
        sentences.append(f"A cost of {cost:,.2f} bps per unit traded would use up the {used}.")
    return " ".join(sentences)


def _dropped(audit: Audit) -> str:
    if audit.dropped is None:
        return ""
    return (
        f"With the stock-days that were left out as incomplete ({audit.dropped.stock_days:,}) put "
        f"back, the {_score_name(audit)} score is {in_bps(audit.dropped.predictive, audit)}."
    )


def contributions(audit: Audit) -> str:
    sentences = []
    for part in audit.contributions:
        source = f"The date {part.date}"
        if part.symbol is not None:
            source = f"The decision on {part.symbol} at step {part.step} of {part.date}"
        supplied = in_bps(Estimate(part.bps), audit)
        sentences.append(f"{source} supplies {supplied}, which is {part.share:,.0%} of the score.")
    return " ".join([*sentences, "Check those prices."]) if sentences else ""


def _reach(audit: Audit) -> str:
    if not detectable(audit) or audit.withheld:
        return ""
    dates, size = audit.flow.dates, in_bps(Estimate(audit.evidence.detectable_bps), audit)
    reach = f"This sample would usually detect a true score of {size} or more"
    if audit.verdict == "not separated":
        reach += ", so a smaller one is not ruled out"
    narrow = f" With only {dates} dates, the 95% intervals are a little too narrow."
    return f"{reach}.{narrow}" if dates < RELIABLE_DATES else f"{reach}."


def _timing(audit: Audit) -> str:
    if not audit.timing.n:
        return (
            "There is no timing score, which needs five valid decisions and a change of position."
        )
    return (
        f"Timing, the published measure, is {in_bps(audit.timing, audit)}. It counts the "
        f"{audit.flow.scored:,} of {audit.flow.played:,} stock-days that have enough decisions and "
        "a change of position."
    )


def _feedback(audit: Audit) -> str:
    feedback = audit.feedback
    if feedback.low is None:
        return ""
    found = f"Feedback, the part of timing due to reacting to prices, is {in_bps(feedback, audit)}"
    if not feedback.side:
        return f"{found}, which cannot be told from zero."
    moved, effect = ("rose", "lowers") if feedback.side < 0 else ("fell", "raises")
    habit = "held more after prices" if audit.episodes == "run" else "held more on days that"
    return (
        f"{found}. The policy {habit} {moved}, which {effect} timing and needs no skill, only "
        "reaction."
    )


def performance(audit: Audit) -> str:
    def told(found: Returns) -> str:
        sharpe = "" if found.sharpe is None else f", with a Sharpe ratio of {found.sharpe:z,.2f}"
        return f"{found.total_return:z,.1%}{sharpe} and a drawdown of {found.max_drawdown:.1%}"

    agent, held = audit.performance.agent, audit.performance.same_exposure
    if any(x.total_return is None or abs(x.total_return) > 1e6 for x in (agent, held)):
        return ""
    full = audit.performance.full_position
    unit = f", and with a position of {full:,g} as fully invested" if full != 1 else ""
    return (
        f"Before costs{unit}, the policy returned {told(agent)}. Holding its mean position "
        f"throughout returned {told(held)}. These figures are no test of skill."
    )


def turnover(audit: Audit) -> str:
    if audit.costs is None or audit.costs.turnover.mean is None:
        return ""
    units = f"{audit.costs.turnover.mean:,.{decimals([audit]) + 1}f}"
    return f"Turnover is {units} units per stock-day, where a unit is a change of position by 1."


def _costs(audit: Audit) -> str:
    if audit.costs is None or not (trades := turnover(audit)):
        return ""
    net = in_bps(audit.costs.net, audit)
    return f"{trades} At a cost of {audit.costs.cost_bps:g} bps a unit, the net return is {net}."


def _mirror(audit: Audit) -> str:
    if audit.mirror is None or audit.mirror.timing.mean is None:
        return ""
    excess = audit.mirror.excess_timing
    timing = in_bps(audit.mirror.timing, audit)
    mirrored = (
        f"On mirrored bars, whose moves are flipped at random to rule out skill, timing is {timing}"
    )
    if excess.low is None:
        return f"{mirrored}."
    if not excess.side:
        return f"{mirrored}, within chance of the real figure."
    return f"{mirrored}; the real figure differs by {in_bps(excess, audit)}."


def failures(audit: Audit) -> str:
    flow = audit.flow
    lost = flow.failed_decisions + flow.decisions_without_return
    if not lost:
        return ""
    if audit.episodes == "run":
        fates = {
            "failed, and keep the position before them": flow.failed_decisions,
            "have no return, and are left out": flow.decisions_without_return,
        }
        return " ".join(
            f"{n:,} of {flow.decisions:,} decisions {f}." for f, n in fates.items() if n
        )
    return f"{lost:,} of {flow.decisions:,} decisions failed or have no return, and are left out."


def in_bps(estimate: Estimate, audit: Audit) -> str:
    if estimate.mean is None:
        return "unknown"
    form = f"z,.{decimals([audit])}f"
    interval = "" if estimate.low is None else f" [{estimate.low:{form}}, {estimate.high:{form}}]"
    return f"{estimate.mean:{form}} bps{interval}"


def p_equals(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"
