# The defaults: four channels are trained, and eight arms ask the model.
limit: 128
pretrain:
  hidden: 64
  layers: 1
  steps: 200
finetune:
  objective: probe
  batch_size: 32
  steps: 80
