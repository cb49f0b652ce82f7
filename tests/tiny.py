"""Real architectures at a tiny size with random weights, built here so that nothing downloads."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from softtape_adapter.words import MARKET_WORDS

ARCHITECTURES = ("llama", "idefics3", "qwen3_5")
WIDTH = 32

_SPECIAL = [
    *("<|im_start|>", "<|im_end|>", "<end_of_utterance>"),
    *("<image>", "<fake_token_around_image>", "<global-img>"),
    *("<|vision_start|>", "<|vision_end|>", "<|image_pad|>"),
]
_CONTENT = (
    "{% if messages[0].content is string %}{{ messages[0].content }}"
    "{% else %}{{ messages[0].content[0].text }}{% endif %}"
)
_CHATML = f"<|im_start|>user\n{_CONTENT}<|im_end|>\n<|im_start|>assistant{{{{ '\\n' }}}}"
_TEMPLATES = {
    "llama": _CHATML,
    "idefics3": f"<|im_start|>User: {_CONTENT}<end_of_utterance>\nAssistant:",
    "qwen3_5": _CHATML
    + "<think>{% if enable_thinking is false %}{{ '\\n\\n</think>\\n\\n' }}{% endif %}",
}
_CORPUS = (
    "You trade one stock through the day. Before each minute interval you choose to hold the "
    "stock or to stay out of it. Hold it only if you expect its price to rise. Each completed "
    "return, then the change since the open, in percent: Answer with one word: Long or Flat. "
    "The market now: user assistant User Assistant\nLong\nFlat " + " ".join(MARKET_WORDS)
)


def save_tiny_model(architecture, folder):
    """One of `ARCHITECTURES`, or of the further `FAMILIES` in tests/families.py."""
    if architecture in ARCHITECTURES:
        build, tokenizer = _BUILDERS[architecture], tiny_tokenizer(_TEMPLATES[architecture])
    else:
        from tests.families import FAMILIES, family_tokenizer

        build, tokenizer = FAMILIES[architecture], family_tokenizer(architecture)
    torch.manual_seed(1)
    network, processor = build(tokenizer)
    # As initialised, a recurrent state fades within a token, and losing it would not show.
    for name, weight in network.named_parameters():
        if name.endswith("A_log"):
            weight.data.fill_(-4)
    for part in (network, tokenizer, processor):
        if part is not None:
            part.save_pretrained(folder)
    return folder


def tiny_tokenizer(template, special=(), **named):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=700, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    core.train_from_iterator([_CORPUS], trainer)
    core.add_special_tokens([*_SPECIAL, *special])
    core.add_tokens(["<think>", "</think>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|im_end|>", chat_template=template, **named
    )


def text_sizes(tokenizer):
    return {
        "vocab_size": len(tokenizer),
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "initializer_range": 0.2,  # large enough for every token and position to matter
        "bos_token_id": None,
        "pad_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
    }


def _llama(tokenizer):
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**text_sizes(tokenizer))), None


def _idefics3(tokenizer):
    tower = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.Idefics3Config(
        text_config={"model_type": "llama", **text_sizes(tokenizer)},
        vision_config={**tower, "num_attention_heads": 2, "image_size": 256, "patch_size": 32},
        scale_factor=2,
        pad_token_id=None,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
    )
    network = transformers.Idefics3ForConditionalGeneration(config)
    return network, transformers.Idefics3ImageProcessorPil()


def qwen3_5_sizes(tokenizer):
    return text_sizes(tokenizer) | {
        "layer_types": ["linear_attention", "full_attention"],
        "head_dim": 16,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 100.0,
            "partial_rotary_factor": 0.75,
            "mrope_section": [2, 2, 2],
            "mrope_interleaved": True,
        },
    }


def _qwen3_5(tokenizer):
    tower = {"depth": 1, "hidden_size": 16, "intermediate_size": 32, "num_heads": 2}
    config = transformers.Qwen3_5Config(
        text_config=qwen3_5_sizes(tokenizer),
        vision_config={**tower, "patch_size": 32, "out_hidden_size": WIDTH},
        image_token_id=tokenizer.convert_tokens_to_ids("<|image_pad|>"),
    )
    network = transformers.Qwen3_5ForConditionalGeneration(config)
    return network, transformers.Qwen2VLImageProcessorPil(patch_size=32)


_BUILDERS = {"llama": _llama, "idefics3": _idefics3, "qwen3_5": _qwen3_5}
