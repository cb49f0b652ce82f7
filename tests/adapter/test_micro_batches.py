from softtape.llm.prompt import Prompt
from softtape_adapter.micro_batches import MicroBatches
from softtape_adapter.settings import Finetune


def rows_of(model, prompts, **settings):
    return [part.rows for part in MicroBatches(model, Finetune(**settings))(prompts, None)]


def test_histories_go_together_unless_padding_costs_more_than_a_pass(tiny_model):
    texts = ["rise " * 200, "Buy it.", "Sell it all."]
    prompts = [Prompt(text, ("\nNow:",)) for text in texts * 2]
    assert rows_of(tiny_model("llama"), prompts) == [[1, 4, 2, 5], [0, 3]]


def test_a_cpus_micro_batches_hold_about_2048_tokens_that_keep_activations(tiny_model):
    model, prompts = tiny_model("llama"), [Prompt("rise " * 400, ("Now:",))] * 12
    assert 2048 / 6 < len(model.chat.encode(prompts[0]).ids) <= 2048 / 4
    assert [len(rows) for rows in rows_of(model, prompts)] == [12]
    assert [len(rows) for rows in rows_of(model, prompts, method="lora")] == [4, 4, 4]
    assert [len(rows) for rows in rows_of(model, prompts, method="lora", micro_batch=7)] == [7, 5]
