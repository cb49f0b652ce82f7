"""Estimate, on a CPU, the GPU memory of fine-tuning through a model of Qwen3.5-9B's shape.

It counts what autograd keeps for one layer of each kind, at full width in bfloat16, on the
reference kernels. The allocator's overhead and short-lived tensors are not counted.
"""

import torch
import transformers

from softtape.llm.local.decoder import ReadOnlyCache

PREFIX, SUFFIX, ROWS = 60, 11, 2  # two soft tokens, and nine that close Qwen's turn
GIB = 2**30


def kept_bytes(*kinds: str) -> float:
    """For one decision, in layers of these kinds."""
    config = transformers.Qwen3_5TextConfig(
        num_hidden_layers=len(kinds), layer_types=list(kinds), vocab_size=8
    )
    decoder = transformers.AutoModel.from_config(config, dtype=torch.bfloat16).requires_grad_(False)
    cache = transformers.DynamicCache(config=config)
    decoder(input_ids=torch.zeros(1, PREFIX, dtype=torch.long), cache=cache)
    kept = {}

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    inputs = torch.randn(ROWS, SUFFIX, config.hidden_size, dtype=torch.bfloat16, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        decoder(inputs_embeds=inputs, cache=ReadOnlyCache(cache, ROWS))
    weights = {weight.untyped_storage().data_ptr() for weight in decoder.parameters()}
    return sum(size for address, size in kept.items() if address not in weights) / ROWS


def main() -> None:
    config = transformers.Qwen3_5Config(vision_config={"out_hidden_size": 4096})
    with torch.device("meta"):
        count = transformers.Qwen3_5ForConditionalGeneration(config).num_parameters()
    kinds = config.text_config.layer_types
    full = kept_bytes("full_attention")  # A cache needs a layer of this kind.
    each = {"full_attention": full, "linear_attention": kept_bytes(*kinds[2:4]) - full}
    print(f"weights: {count / 1e9:.1f}B parameters, {2 * count / GIB:.1f} GiB")
    print(f"each decision of a micro-batch: {sum(each[kind] for kind in kinds) / GIB:.3f} GiB")
    print(f"with activation checkpointing: {max(each.values()) / GIB:.3f} GiB")


if __name__ == "__main__":
    main()
