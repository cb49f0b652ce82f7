import pytest
import torch

from softtape.llm.local import cpu_kernels
from softtape.llm.local.prefix_cache import PrefixCachedLM
from tests.llm.plain import growing_prompts, load, plain_answer_logits, soft


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize(
    ("features", "most_parameters", "packs"),
    [
        (("avx512_f", "sse4a"), 10**9, True),
        (("avx512_f", "sse4a"), 1, True),
        (("avx512_f",), 10**9, False),
        (("sse4a",), 10**9, False),
    ],
)
def test_weights_are_packed_only_where_that_gains_and_change_no_answer(
    tiny_folder, tiny_model, monkeypatch, features, most_parameters, packs
):
    plain = tiny_model("llama")
    monkeypatch.setattr(cpu_kernels, "_LEAST_WEIGHTS", 1)
    monkeypatch.setattr(cpu_kernels, "_MOST_PARAMETERS", most_parameters)
    monkeypatch.setattr(
        torch.cpu, "get_capabilities", lambda: dict.fromkeys(features, True), raising=False
    )
    model = load(tiny_folder("llama"))
    assert ("forward" in vars(model.network.lm_head)) == packs
    prompts, tokens = growing_prompts(2, tokens=True), soft().requires_grad_()
    found, expected = (
        (logits, torch.autograd.grad(logits.sum(), tokens)[0])
        for logits in (
            PrefixCachedLM(model).logits(prompts, tokens),
            plain_answer_logits(plain, plain.network, prompts, tokens),
        )
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    if packs:
        head = model.network.lm_head
        assert head.forward.packed.is_mkldnn == (most_parameters > 1)
