# The paper's encoder and model, on a larger simulated market, for a GPU.
model: Qwen/Qwen3.5-9B
chart_style: candles
limit: null
simulation:
  symbols: 100
  dates: 300
pretrain:
  recipe: windows
  hidden: 256
  layers: 2
  window: 120
  expander: 1024
  batch_size: 1024
  learning_rate: 0.001
  steps: 20000
  check_every: 500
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
