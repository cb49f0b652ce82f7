"""Pretraining: the encoder learns from the training dates, without labels."""

import copy
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import nn

from softtape.errors import require
from softtape.runtime import own_torch_state
from softtape.trainer import log_step, planned_steps, with_schedule
from softtape_encoder.batches import EncoderDataModule
from softtape_encoder.encoder import Encoder
from softtape_encoder.feature_encoder import FeatureEncoder, require_pretrainable
from softtape_encoder.features import own_feature_values, require_same_features
from softtape_encoder.gru import GRU
from softtape_encoder.recipes import RECIPES, DayBatch, Recipe
from softtape_encoder.settings import Pretrain
from softtape_encoder.vicreg import effective_rank

WARMUP_SHARE = 0.05
WEIGHT_DECAY = 1e-4


class EncoderModule(LightningModule):
    """Pretrains an encoder with VICReg, under any `lightning.Trainer`.

    Args:
        data: The stock-days, and the `pretrain` settings.
        network: Your own architecture in place of the GRU, from (batch, minute, feature) to
            (batch, minute, hidden). A copy of it is trained.
        encoder: An encoder to go on from, with its scales. A copy of it is trained.

    Attributes:
        encoder: The encoder that is trained.

    Example:
        >>> data = softtape.EncoderDataModule(bars, pretrain=dict(steps=200))
        >>> module = softtape.EncoderModule(data)
        >>> lightning.Trainer(max_epochs=1).fit(module, data)
        >>> module.encoder(prices)
    """

    def __init__(
        self,
        data: EncoderDataModule,
        *,
        network: nn.Module | None = None,
        encoder: Encoder | None = None,
    ) -> None:
        super().__init__()
        require(network is None or encoder is None, "Give a network or an encoder, not both.")
        self._data, self.settings = data, data.settings
        kind = RECIPES[str(self.settings.recipe)]
        with own_torch_state(data.seed):
            trained = _going_on(encoder, data) if encoder else _new(network, kind, data)
            self.recipe = kind(trained, self.settings)
        trained.seen = trained.seen.including(data.split.train, data.split.validation)
        self._check_network()

    @property
    def encoder(self) -> FeatureEncoder:
        return self.recipe.encoder

    def training_step(self, batch: DayBatch, batch_index: int) -> torch.Tensor:
        terms, states = self.recipe.loss(batch, np.random.default_rng(batch.seed))
        log_step(self, terms | {"spread": states.detach().std(dim=0).mean()})
        return terms["loss"]

    def validation_step(self, batch: DayBatch, batch_index: int) -> None:
        terms, states = self.recipe.loss(batch, np.random.default_rng(batch.seed))
        measures = {
            "validation/loss": terms["loss"],
            "validation/spread": states.std(dim=0).mean(),
            "validation/effective_rank": effective_rank(states),  # which makes a GPU wait
        }
        self.log_dict(measures, batch_size=1, sync_dist=True)

    def on_validation_epoch_end(self) -> None:
        """Log the scorecard's two headline scores, and HAR's forecast. Training ignores them."""
        probes = self._data.probes
        train, test = (
            self.encoder.states_at(at, at.rows, at.ends).numpy()
            for at in (probes.train, probes.test)
        )
        if probes.names and np.isfinite(train).all():  # Otherwise the trainer names the cause.
            scores = probes.r2_by_group(probes.squared_errors(train, test))
            scores.pop("return", None)
            if "forecast" in scores:
                scores["har_forecast"] = probes.har_r2["forecast"]
            self.log_dict({f"validation/{group}_r2": r2 for group, r2 in scores.items()})

    def on_fit_end(self) -> None:
        self.encoder.recalls |= bool(self.settings.recall_weight)
        # Check again: a layer whose weights began at zero may now prove to read later minutes.
        self._check_network()
        self.encoder.eval()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        rate = self.settings.learning_rate or 0
        optimizer = torch.optim.AdamW(self.parameters(), lr=rate, weight_decay=WEIGHT_DECAY)
        steps = planned_steps(self.trainer)
        return with_schedule(optimizer, "cosine", steps, int(WARMUP_SHARE * steps))

    def _check_network(self) -> None:
        if self.encoder.needs_own_code:
            self.encoder.try_network(
                self.encoder.window or int(self._data.split.train.lengths.max())
            )


def _new(network: nn.Module | None, recipe: type[Recipe], data: EncoderDataModule) -> Any:
    sizes, usual = data.settings, Pretrain()
    if network is None:
        network = GRU(
            len(data.features), sizes.hidden, sizes.layers, long_memories=not sizes.window
        )
    require(isinstance(network, nn.Module), f"A network is a torch module, not {network!r}.")
    network = copy.deepcopy(network).cpu().float().train()
    encoder = FeatureEncoder(network, data.features, window=sizes.window, squashed=recipe.squashed)
    require(
        not encoder.needs_own_code
        or (sizes.hidden in (usual.hidden, encoder.hidden) and sizes.layers == usual.layers),
        "pretrain.hidden and pretrain.layers size the GRU, not your network. Drop them.",
    )
    encoder.fit_scales(data.scale_minutes())
    return encoder


def _going_on(encoder: Encoder, data: EncoderDataModule) -> FeatureEncoder:
    encoder = require_pretrainable(encoder)
    require(
        data.settings == data.settings.going_on_from(encoder.description()),
        "The `pretrain` settings must give the encoder's own sizes, window and features.",
    )
    require_same_features(own_feature_values(encoder.features))
    return copy.deepcopy(encoder).cpu().float().train()
