"""The further families that the manual names, each at a tiny size with what sets it apart."""

import transformers as hf

from tests.tiny import WIDTH, qwen3_5_sizes, text_sizes, tiny_tokenizer

_GEMMA_MARKS = {
    "boi_token": "<start_of_image>",
    "eoi_token": "<end_of_image>",
    "image_token": "<image_soft_token>",
    "boa_token": "<start_of_audio>",
    "eoa_token": "<end_of_audio>",
}
_TOWER = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
_QWEN_TOWER = {"hidden_size": 16, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": WIDTH}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 16}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_SHARED_EXPERTS = _EXPERTS | {"shared_expert_intermediate_size": 16}


def template(picture, *, strings=True, trim=""):
    """ChatML. Without `strings` it is like LLaVA-Next's, which loops over a string's letters."""
    parts = (
        "{% for part in messages[0].content %}{% if part.type == 'image' %}" + picture
        + "{% elif part.type == 'text' %}{{ part.text" + trim + " }}{% endif %}{% endfor %}"
    )  # fmt: skip
    string = "{% if messages[0].content is string %}{{ messages[0].content }}{% else %}"
    content = string + parts + "{% endif %}" if strings else parts
    return f"<|im_start|>user\n{content}<|im_end|>\n<|im_start|>assistant{{{{ '\\n' }}}}"


def family_tokenizer(name):
    if name.startswith("gemma"):
        own = template(
            "<start_of_image>" if name == "gemma3" else "<image_soft_token>", trim="|trim"
        )
        return tiny_tokenizer(own, _GEMMA_MARKS.values(), extra_special_tokens=_GEMMA_MARKS)
    if name in ("llava_next", "idefics2", "smolvlm"):
        return tiny_tokenizer(template("<image>", strings=False))
    return tiny_tokenizer(template("<|vision_start|><|image_pad|><|vision_end|>"))


def _text_model(kind, **sizes):
    def build(tokenizer):
        config = hf.AutoConfig.for_model(kind, **text_sizes(tokenizer) | sizes)
        return hf.AutoModelForCausalLM.from_config(config), None

    return build


def _seeing(kind, tokenizer, mark, **parts):
    config = hf.AutoConfig.for_model(kind, **parts)
    config.image_token_id = tokenizer.convert_tokens_to_ids(mark)
    return hf.AutoModelForImageTextToText.from_config(config)


def _qwen3_next(tokenizer):
    sizes = qwen3_5_sizes(tokenizer) | _SHARED_EXPERTS | {"rope_parameters": None}
    return _text_model("qwen3_next", **sizes)(tokenizer)


def _qwen3_5_moe(tokenizer):
    text, tower = qwen3_5_sizes(tokenizer), _QWEN_TOWER | {"depth": 1, "patch_size": 32}
    network = _seeing(
        "qwen3_5_moe",
        tokenizer,
        "<|image_pad|>",
        text_config=text | _SHARED_EXPERTS,
        vision_config=tower,
    )
    return network, hf.Qwen2VLImageProcessorPil(patch_size=32)


def _qwen_text(tokenizer):
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    return text_sizes(tokenizer) | {"head_dim": 8, "rope_parameters": rope}


def _qwen3_vl(tokenizer, kind="qwen3_vl", **experts):
    tower = _QWEN_TOWER | {"depth": 2, "patch_size": 32, "deepstack_visual_indexes": [0]}
    tower |= {"initializer_range": 0.2}
    network = _seeing(
        kind,
        tokenizer,
        "<|image_pad|>",
        text_config=_qwen_text(tokenizer) | experts,
        vision_config=tower,
    )
    return network, hf.Qwen2VLImageProcessorPil(patch_size=32)


def _qwen2_5_vl(tokenizer):
    tower = _QWEN_TOWER | {"depth": 1, "fullatt_block_indexes": [0], "initializer_range": 0.2}
    text = _qwen_text(tokenizer)
    network = _seeing(
        "qwen2_5_vl", tokenizer, "<|image_pad|>", text_config=text, vision_config=tower
    )
    return network, hf.Qwen2VLImageProcessorPil()


def _gemma_text(tokenizer):
    layers = ["sliding_attention", "full_attention"]
    return text_sizes(tokenizer) | {"head_dim": 8, "sliding_window": 12, "layer_types": layers}


def _gemma3(tokenizer):
    network = _seeing(
        "gemma3",
        tokenizer,
        "<image_soft_token>",
        text_config=_gemma_text(tokenizer),
        vision_config=_TOWER | {"num_hidden_layers": 1, "image_size": 96, "patch_size": 16},
        mm_tokens_per_image=9,
    )
    network.model.multi_modal_projector.mm_input_projection_weight.data.normal_()
    pictures = hf.Gemma3ImageProcessorPil(size={"height": 96, "width": 96})
    return network, hf.Gemma3Processor(pictures, tokenizer, tokenizer.chat_template, 9)


def _gemma4(tokenizer):
    """An E model: embeddings for each layer, and layers that share their keys."""
    text = _gemma_text(tokenizer) | {
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "global_head_dim": 8,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": len(tokenizer),
        "final_logit_softcapping": 30.0,
        "pad_token_id": 0,
    }
    tower = _TOWER | {"num_hidden_layers": 1, "num_key_value_heads": 2, "head_dim": 8}
    tower |= {"position_embedding_size": 64, "patch_size": 4}
    network = _seeing(
        "gemma4", tokenizer, "<image_soft_token>", text_config=text, vision_config=tower
    )
    return network, hf.Gemma4ImageProcessorPil(patch_size=4, max_soft_tokens=70)


def _llava_next(tokenizer):
    tower = _TOWER | {"num_hidden_layers": 2, "image_size": 64, "patch_size": 32}
    network = _seeing(
        "llava_next",
        tokenizer,
        "<image>",
        text_config={"model_type": "llama", **text_sizes(tokenizer)},
        vision_config={"model_type": "clip_vision_model", **tower},
        image_grid_pinpoints=[[128, 128]],
    )
    pictures = hf.LlavaNextImageProcessorPil(
        size={"shortest_edge": 64}, crop_size=64, image_grid_pinpoints=[[128, 128]]
    )
    return network, hf.LlavaNextProcessor(
        pictures, tokenizer, 32, "default", tokenizer.chat_template, num_additional_image_tokens=1
    )


def _idefics2(tokenizer):
    perceiver = {"hidden_size": WIDTH, "resampler_n_latents": 4, "resampler_depth": 1}
    perceiver |= {"resampler_n_heads": 4, "resampler_head_dim": 8}
    network = _seeing(
        "idefics2",
        tokenizer,
        "<image>",
        text_config={"model_type": "mistral", **text_sizes(tokenizer)},
        vision_config=_TOWER | {"num_hidden_layers": 1},
        perceiver_config=perceiver,
    )
    pictures = hf.Idefics2ImageProcessorPil(size={"shortest_edge": 64, "longest_edge": 64})
    return network, hf.Idefics2Processor(pictures, tokenizer, 4, tokenizer.chat_template)


def _smolvlm(tokenizer):
    network = _seeing(
        "smolvlm",
        tokenizer,
        "<image>",
        text_config={"model_type": "llama", **text_sizes(tokenizer)},
        vision_config=_TOWER | {"num_hidden_layers": 1, "image_size": 256, "patch_size": 32},
        pad_token_id=None,
    )
    return network, hf.SmolVLMImageProcessorPil()


FAMILIES = {
    "qwen2": _text_model("qwen2"),
    "qwen3": _text_model("qwen3", head_dim=8),
    "qwen3_next": _qwen3_next,
    "mistral": _text_model("mistral", sliding_window=12),
    "phi3": _text_model("phi3"),
    "lfm2": _text_model("lfm2", layer_types=["conv", "full_attention"]),
    "falcon_h1": _text_model("falcon_h1", mamba_d_ssm=WIDTH, lm_head_multiplier=0.5, **_MAMBA),
    "nemotron_h": _text_model(
        "nemotron_h",
        layers_block_type=["mamba", "attention"],
        head_dim=8,
        mamba_num_heads=4,
        mamba_head_dim=16,
        n_groups=1,
        ssm_state_size=8,
        chunk_size=16,
    ),
    "granite": _text_model("granite", logits_scaling=8.0, embedding_multiplier=3.0),
    "granite_hybrid": _text_model(
        "granitemoehybrid",
        layer_types=["mamba", "attention"],
        num_local_experts=4,
        shared_intermediate_size=16,
        logits_scaling=6.0,
        embedding_multiplier=3.0,
        **_MAMBA,
    ),
    "gpt_oss": _text_model(
        "gpt_oss", head_dim=8, num_local_experts=4, num_experts_per_tok=2, sliding_window=12
    ),
    "qwen3_5_moe": _qwen3_5_moe,
    "qwen3_vl": _qwen3_vl,
    "qwen3_vl_moe": lambda tokenizer: _qwen3_vl(tokenizer, "qwen3_vl_moe", **_EXPERTS),
    "gemma3": _gemma3,
    "smolvlm": _smolvlm,
    "qwen2_5_vl": _qwen2_5_vl,
    "gemma4": _gemma4,
    "llava_next": _llava_next,
    "idefics2": _idefics2,
}
FAST_CHARTS = ("qwen3_5_moe", "qwen3_vl", "qwen3_vl_moe", "gemma3", "smolvlm")
PLAIN_CHARTS = ("qwen2_5_vl", "gemma4", "llava_next", "idefics2")
WITH_EXPERTS = ("qwen3_vl_moe", "qwen3_next", "qwen3_5_moe", "granite_hybrid", "gpt_oss")
