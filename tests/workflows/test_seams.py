"""One new entry in a table is enough for an addition to be trained with, stored and played."""

import numpy as np
import pytest

import softtape as st
from softtape_adapter.objectives import OBJECTIVES, Distillation
from softtape_charts.renderer import STYLES
from softtape_encoder.features import FEATURES, Feature
from softtape_encoder.recipes import RECIPES
from softtape_encoder.windows import Windows
from tests.workflows.test_api import FINETUNE, VIEW


def test_a_feature_and_a_recipe(bars, tmp_path, monkeypatch):
    class Marked(Windows):
        def loss(self, batch):
            terms, states = super().loss(batch)
            return terms | {"mark": 7.0}, states

    monkeypatch.setitem(FEATURES, "size", Feature(lambda day: np.abs(day.returns), "size"))
    monkeypatch.setitem(RECIPES, "marked", Marked)
    pretrain = {"steps": 2, "hidden": 8, "recipe": "marked", "features": ["log_return", "size"]}
    trained = st.train_encoder(bars, pretrain=pretrain, out=tmp_path)
    assert set(trained.metrics["train/mark"]) == {7}
    assert st.load_encoder(tmp_path).encoder.gru.input_size == 2
    monkeypatch.delitem(FEATURES, "size")
    with pytest.raises(st.SofttapeError, match="size"):
        st.load_encoder(tmp_path)


def test_an_objective_and_a_chart_style(study, bars, tiny_folder, monkeypatch):
    drawn = []

    class Raised(Distillation):
        def loss(self, logits, word_weights, targets):
            return super().loss(logits, word_weights, targets) + word_weights.sum(-1).mean() * 100

    class Blank:
        def __init__(self, canvas):
            self.canvas = canvas

        def draw(self, prices, volumes, day_minutes):
            drawn.append(len(prices))
            self.canvas.fill("white", 0, self.canvas.size, 0, self.canvas.size)

    monkeypatch.setitem(OBJECTIVES, "raised", [Raised()])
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
