# The paper's layers, units and window. The schedule and the expander are our choice.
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
