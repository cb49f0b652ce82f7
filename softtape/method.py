"""The public names of encoder/ and adapter/. lazy_loader reaches only within one package."""

from softtape_adapter.adapter import SoftTokens as SoftTokens
from softtape_adapter.batches import AdapterDataModule as AdapterDataModule
from softtape_adapter.batches import Batch as Batch
from softtape_adapter.channel import Channel as Channel
from softtape_adapter.channel import Decision as Decision
from softtape_adapter.files import load_channel as load_channel
from softtape_adapter.settings import Finetune as Finetune
from softtape_adapter.tasks import DecisionTask as DecisionTask
from softtape_adapter.tasks import Task as Task
from softtape_adapter.train import AdapterModule as AdapterModule
from softtape_encoder.batches import EncoderDataModule as EncoderDataModule
from softtape_encoder.encoder import Encoder as Encoder
from softtape_encoder.features import price_feature as price_feature
from softtape_encoder.loading import load_encoder as load_encoder
from softtape_encoder.settings import Pretrain as Pretrain
from softtape_encoder.train import EncoderModule as EncoderModule
