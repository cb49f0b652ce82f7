"""A stored run is audited to its own figures, and its verdict reads alike everywhere."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import softtape
from softtape.audit.arms import audit_arms
from softtape.audit.decisions import Arm, read_arm
from softtape.io.formats import HEADER_KEY
from softtape.notes import UNKNOWN_DATES, Note
from softtape.report.sections.timing import audit_page
from softtape.workflows.results import Comparison
from tests.audit.tables import informed, noise, table_of
from tests.commands import results, run
from tests.report.figures import undrawn

pytestmark = pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")
RETURNS = noise(symbols=2)
SKILLED = table_of(informed(RETURNS, 2), RETURNS)
IN_SAMPLE = Note("in_sample", "In sample: the policy was fitted on these dates.")


@pytest.fixture(scope="module")
@undrawn
def sweep(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    softtape.sweep(
        softtape.simulate(symbols=2, dates=22),
        arms={name: {"rule": name} for name in ("last_up", "coin", "above_open")},
        reference="coin",
        seed=3,
        cost_bps=2,
        draws=200,
        mirror=1,
        out=out,
    )
    return out


@pytest.fixture
def audited(capsys):
    def audited(*arguments):
        capsys.readouterr()
        run("audit", *arguments, "--json")
        return json.loads(capsys.readouterr().out)

    return audited


def test_a_sweep_is_audited_with_its_own_seed_costs_and_reference(sweep, audited):
    stored, found = results(sweep), audited(sweep)
    assert found == stored
    assert list(found["arms"]) == list(stored["arms"])
    assert audited(sweep, "--cost_bps=5")["arms"]["coin"]["costs"]["cost_bps"] == 5


def test_arms_taken_out_of_a_sweep_keep_its_adjustment(sweep, audited):
    stored = results(sweep)
    alone = audited(sweep / "arms/above_open")
    assert alone["evidence"]["arms"] == 3
    assert alone.items() >= stored["arms"]["above_open"].items()
    pair = audited(sweep / "arms/above_open", sweep / "arms/coin")
    assert pair["differences"] == stored["differences"][1:]
    (new,) = audited(sweep / "arms/last_up", sweep / "arms/above_open")["differences"]
    assert (new["arm"], new["reference"], new["comparisons"]) == ("above_open", "last_up", 3)


def test_an_arm_on_its_own_training_dates_gets_no_verdict_anywhere():
    findings = audit_arms([Arm("net", SKILLED, notes=[IN_SAMPLE])], draws=100)
    audit, result = findings.audits["net"], Comparison(findings)["net"]
    stored = result.to_dict()
    assert audit.evidence.p_value < 0.001
    assert (result.verdict, stored["verdict"]) == ("not separated", "not separated")
    assert (stored["guards"]["in_sample"], stored["notes"]) == ("failed", [IN_SAMPLE.text])
    lead, grounds = stored["headline"].split(": ", 1)
    assert lead == "Verdict withheld"
    for text in (str(audit), repr(result), audit_page(findings).answer.text):
        assert lead in text
        assert grounds in " ".join(text.split())


def test_an_encoder_of_unknown_dates_is_a_doubt_and_no_guard():
    findings = audit_arms([Arm("net", SKILLED, notes=[UNKNOWN_DATES])], draws=100)
    assert findings.audits["net"].verdict == "positive"
    assert "The encoder may have seen" in repr(Comparison(findings))


def test_notes_that_were_stored_as_sentences_get_their_codes(tmp_path):
    unread = "The model read its chart no better than a coin, so its verdict may say nothing."
    header = {
        "format": "softtape.decisions",
        "format_version": 1,
        "cautions": [IN_SAMPLE.text, unread, "Something else."],
        "notes": [IN_SAMPLE.text, unread, "Something else.", "The bars are simulated."],
        "doubts": ["Stray quotes.", "Prices move without volume."],
        "filled_prices": True,
    }
    SKILLED.write_parquet(tmp_path / "old.parquet", metadata={HEADER_KEY: json.dumps(header)})
    notes = read_arm("old", tmp_path / "old.parquet").notes
    assert [note.text for note in notes] == header["notes"] + header["doubts"]
    assert [note.code for note in notes] == [
        *("in_sample", "cannot_read", "caution", "simulated", "damaged_bars", "filled_prices")
    ]


def test_version_2_of_the_decisions_opens_with_its_notes(audited):
    found = audited(Path(__file__).parents[1] / "stored/v3/decisions.parquet")
    assert (found["note_codes"], found["guards"]["in_sample"]) == (
        ["in_sample", "simulated"],
        "failed",
    )


def test_a_played_arm_may_be_short_or_sized():
    positions = np.tanh(RETURNS / 60 + np.random.default_rng(1).normal(size=RETURNS.shape))
    table = table_of(positions, RETURNS).cast({"action": pl.Float32})
    findings = audit_arms([Arm("sized", table, mirrored=[table])], draws=100, cost_bps=1)
    audit = findings.audits["sized"]
    traded = np.abs(np.diff(positions, axis=-1, prepend=0, append=0)).sum(axis=-1).mean()
    timing = ((positions - positions.mean(-1, keepdims=True)) * RETURNS).sum(axis=-1).mean()
    assert audit.verdict == "positive"
    assert audit.earned.mean == pytest.approx((positions * RETURNS).sum(axis=-1).mean())
    assert (audit.timing.mean, audit.costs.turnover.mean) == pytest.approx((timing, traded))
    assert audit_page(findings).answer.text.startswith("Skill shown by sized")
