# The defaults: under a minute on two cores.
pretrain:
  hidden: 64
  layers: 1
  steps: 200
