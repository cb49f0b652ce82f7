import pytest

from softtape.agent.settings import Condition
from softtape.errors import SofttapeError
from softtape.prompts.wording import two_answers, without_negation


@pytest.mark.parametrize(
    ("question", "answers"),
    [
        ("Is the stock rising or falling?", ("rising", "falling")),
        ("Up or down? Be brief.", ("up", "down")),
        ("Lately, is it going up or going down?", ("up", "down")),
        ("Is the price near the day's high or its low?", ("high", "low")),
        ("Is this high volatility or low volatility?", ("high", "low")),
        ("Is trading calm or wild today?", ("calm", "wild")),
        ("Is it rising, flat or falling?", None),
        ("Is it up or down or flat?", None),
        ("Should I buy or not?", None),
        ("Is it rising or falling very fast?", None),
        ("Is it calm?", None),
    ],
)
def test_a_question_offers_two_answers_only_where_its_wording_is_plain(question, answers):
    assert two_answers(question) == answers


@pytest.mark.parametrize(
    "ending",
    [
        "Buy or Sell?",
        "Answer Up or Down.",
        'Say "Long", "Short" or "Flat".',
        "Reply: BUY/HOLD/SELL",
    ],
)
def test_a_template_that_offers_other_answers_is_refused(ending):
    with pytest.raises(SofttapeError, match="only Long and Flat are scored"):
        Condition(prompt="{{ history }}" + ending).prompts()


@pytest.mark.parametrize(
    "ending", ["Flat or Long?", "Would you buy or sell? Say **Long** or **Flat**.", "Decide:"]
)
def test_any_other_template_is_taken(ending):
    assert Condition(prompt="{{ history }}" + ending).prompts().template.endswith(ending)


@pytest.mark.parametrize("order", ["Always stay out.", "never buy", "Don't trade at all!"])
def test_no_offset_cancels_a_bare_order(order):
    with pytest.raises(SofttapeError, match="names no condition"):
        Condition(strategy=order)
    assert Condition(strategy=order, offset=0).strategy == order
    assert Condition(strategy=f"{order} a falling stock").offset is None


@pytest.mark.parametrize(
    ("strategy", "rule"),
    [
        ("Do not buy if the price is falling.", "Buy if the price is falling."),
        ("Don\u2019t go long while it is wild and falling", "Go long while it is wild and falling"),
        ("When it is volatile, never buy.", "When it is volatile, buy."),
        ("Stay out of rough markets.", "Buy rough markets."),
        ("Sell when it rises.", "Buy when it rises."),
        ("Buy unless the market is calm.", "Buy if the market is calm."),
        ("Buy when the price is not falling.", "Buy when the price is falling."),
    ],
)
def test_one_negation_is_turned_round(strategy, rule):
    assert without_negation(strategy) == (rule, True)


@pytest.mark.parametrize(
    "strategy",
    [
        "Buy when it rises.",
        "Buy after a sell-off.",
        "Sell-offs are the time to buy.",
        "Never buy unless it is calm.",
        "Do not sell when it falls.",
        "Buy when it is calm and not falling.",
        "Buy when it rises, and stay out when it falls.",
        "Stay out when it falls, and buy when it rises.",
        "Avoid falls. Buy calm days.",
        "Buy when it is calm, never when it is wild.",
        "Buy rallies, avoid declines.",
        "Buy notable gains.",
    ],
)
def test_a_strategy_stays_as_it_is_where_a_negation_may_cover_only_a_part(strategy):
    assert without_negation(strategy) == (strategy, False)
