from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softtape.data.splits import (
    SplitSettings,
    between,
    sample_over_dates,
    split_by_date,
    walk_forward,
)
from softtape.errors import SofttapeError
from tests.markets import market


def test_dates_split_in_order_by_their_shares():
    parts = vars(split_by_date(market(3, 20), SplitSettings())).values()
    assert [len(part) for part in parts] == [3 * 12, 3 * 3, 3 * 5]
    assert (np.concatenate([part.dates for part in parts]) == market(3, 20).dates).all()


def test_explicit_dates_replace_the_shares():
    settings = SplitSettings(validation_from=date(2016, 1, 9), test_from=date(2016, 1, 13))
    split = split_by_date(market(3, 20), settings)
    assert np.unique(split.validation.dates).astype(str).tolist() == ["2016-01-11", "2016-01-12"]


def test_too_few_dates_are_named():
    with pytest.raises(SofttapeError, match="Too few dates to split: of the 2 "):
        split_by_date(market(2, 2), SplitSettings())


@pytest.mark.parametrize(
    ("span", "dates"), [("2016-01-05:2016-01-07", 3), (":2016-01-04", 1), ("2016-01-28:", 2)]
)
def test_a_span_includes_both_ends(span, dates):
    assert len(between(market(3, 20), span)) == 3 * dates


@pytest.mark.parametrize("span", ["2016", "2016-01-05", "a:b", "2030-01-01:"])
def test_a_bad_span_is_refused(span):
    with pytest.raises(SofttapeError):
        between(market(3, 20), span)


@given(limit=st.integers(1, 60), seed=st.integers(0, 99))
def test_a_sample_is_spread_evenly_over_dates(limit, seed):
    panel = market(3, 20)
    sample = sample_over_dates(panel, limit, seed=seed)
    counts = (sample.dates[:, None] == np.unique(panel.dates)).sum(0)
    assert len(set(zip(sample.dates, sample.symbols, strict=True))) == limit
    assert counts.max() - counts.min() <= 1
    assert abs(counts[:10].sum() - counts[10:].sum()) <= 2


def symbols_by_date(sample):
    return [set(sample.symbols[sample.dates == day]) for day in np.unique(sample.dates)]


@given(limit=st.integers(1, 119), seed=st.integers(0, 99))
def test_a_sample_of_the_same_symbols_has_no_more_of_them_than_it_needs(limit, seed):
    sample = sample_over_dates(market(6, 20), limit, seed=seed, sampling="same_symbols")
    each = symbols_by_date(sample)
    assert (len(sample), len(each)) == (limit, min(limit, 20))
    assert len(set.union(*each)) == -(-limit // 20)
    assert len(set.intersection(*each)) == max(limit // 20, 1)


def test_one_symbol_stands_in_for_a_missing_one_and_only_on_its_dates():
    panel = market(6, 20)
    (usual, *_) = symbols_by_date(sample_over_dates(panel, 40, seed=0, sampling="same_symbols"))
    halted = (panel.symbols == min(usual)) & (panel.dates >= np.unique(panel.dates)[15])
    gappy = panel.take(np.flatnonzero(~halted))
    each = symbols_by_date(sample_over_dates(gappy, 40, seed=0, sampling="same_symbols"))
    assert each == [usual] * 15 + [each[-1]] * 5
    assert (len(each[-1]), each[-1] & usual) == (2, {max(usual)})


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_folds_share_out_the_test_dates_and_learn_from_all_that_came_before(count):
    panel, settings = market(3, 20), SplitSettings()
    folds = walk_forward(panel, settings, count)
    tested = np.concatenate([fold.test.dates for fold in folds])
    assert tested.tolist() == split_by_date(panel, settings).test.dates.tolist()
    assert np.ptp([len(fold.test) for fold in folds]) <= 3
    for fold in folds:
        earlier = panel.dates[panel.dates < fold.test.dates[0]]
        assert np.r_[fold.train.dates, fold.validation.dates].tolist() == earlier.tolist()
        assert len(fold.validation) == 3 * 3
