# The defaults: a few minutes on two cores.
limit: 260
pretrain:
  hidden: 64
  layers: 1
  steps: 200
finetune:
  objective: probe
  batch_size: 32
  steps: 80
