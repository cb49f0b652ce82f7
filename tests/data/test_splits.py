from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softtape.data.splits import SplitSettings, between, sample_over_dates, split_by_date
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
