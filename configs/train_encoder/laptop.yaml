# The defaults: under a minute on two cores.
pretrain:
  hidden: 64
  layers: 1
  stock_days: 32
  steps: 200
