"""One new entry in a table is enough for an addition to be trained with, stored and played."""

import pytest

import softtape as st
from softtape_adapter.tasks import OBJECTIVES, distillation
from softtape_charts.renderer import STYLES
from softtape_encoder.recipes import RECIPES
from tests.workflows.test_api import FINETUNE, VIEW


@pytest.mark.parametrize("base", ["days", "windows"])
def test_a_recipe_derived_from_either_of_ours_runs_with_its_own_defaults(
    bars, tmp_path, monkeypatch, base
):
    class Marked(RECIPES[base]):
        defaults = RECIPES[base].defaults | {"expander": 12}

        def loss(self, batch, rng):
            terms, states = super().loss(batch, rng)
            return terms | {"mark": float(self.settings.expander)}, states

    monkeypatch.setitem(RECIPES, "marked", Marked)
    pretrain = {"steps": 2, "hidden": 8}
    marked = st.train_encoder(bars, pretrain=pretrain | {"recipe": "marked"}, out=tmp_path)
    plain = st.train_encoder(bars, pretrain=pretrain | {"recipe": base, "expander": 12})
    assert set(marked.metrics["train/mark"]) == {12}
    assert marked.metrics["train/loss"].equals(plain.metrics["train/loss"])
    assert repr(st.load_encoder(tmp_path)) == repr(plain)


def test_an_objective_and_a_chart_style(study, bars, tiny_folder, monkeypatch):
    drawn = []

    class Blank:
        def __init__(self, canvas):
            self.canvas = canvas

        def draw(self, prices, volumes, day_minutes):
            drawn.append(len(prices))
            self.canvas.fill("white", 0, self.canvas.size, 0, self.canvas.size)

    monkeypatch.setitem(
        OBJECTIVES, "raised", [st.DecisionTask(lambda *both: distillation(*both) + 100)]
    )
    monkeypatch.setitem(STYLES, "blank", Blank)
    channel = st.train_adapter(
        bars,
        encoder=study / "encoder",
        model=tiny_folder("idefics3"),
        finetune=FINETUNE | {"objective": "raised", "steps": 1},
        see="chart",
        chart_style="blank",
        **VIEW,
    )
    assert channel.metrics["train/loss"][0] > 100
    drawn.clear()
    with pytest.warns(st.SofttapeWarning):
        st.evaluate(bars, adapter=channel, limit=1)
    assert {40, 80, 120, 160, 200} <= set(drawn)
