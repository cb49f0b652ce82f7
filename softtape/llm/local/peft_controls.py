"""Two controls that train something other than a channel: static tokens, and LoRA."""

from peft import LoraConfig, TrainableTokensConfig, inject_adapter_in_model
from torch import nn

from softtape.llm.local.frozen import FrozenModel


def attach(model: FrozenModel, method: str, *, tokens: int, rank: int) -> nn.ParameterList:
    """Add peft's parameters to `model`, for good, and return them in float32."""
    names = {module: name for name, module in model.network.named_modules()}
    if method == "static":
        # Not prompt tuning, whose wrapper drops the positions that a picture needs.
        embedding = names[model.network.get_input_embeddings()]
        config = TrainableTokensConfig(
            token_indices=model.chat.slot_ids(tokens), target_modules=[embedding]
        )
    else:
        # By name: Qwen3.5 has no default targets, and "all-linear" takes the vision tower too.
        decoder = model.network.get_decoder()
        linear = [names[layer] for layer in decoder.modules() if isinstance(layer, nn.Linear)]
        attention = [name for name in linear if "attn" in name or "attention" in name]
        config = LoraConfig(r=rank, lora_alpha=rank, target_modules=attention or linear)
    inject_adapter_in_model(config, model.network)
    trained = [parameter for parameter in model.network.parameters() if parameter.requires_grad]
    for parameter in trained:
        parameter.data = parameter.data.float()
    return nn.ParameterList(trained)
