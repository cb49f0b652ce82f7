# The paper's model, rank and tokens, for a GPU. The schedule is our choice.
model: Qwen/Qwen3.5-9B
chart_style: candles
chart_size: 512
finetune:
  grounding: 0
  layout: question
  objective: probe_then_returns
  batch_size: 256
  learning_rate: 0.003
  steps: 2000
  check_every: 100
  probe_examples: 500000
  validation_examples: 4096
