# A channel that follows strategies better: a larger model, and about twice the wordings.
model: HuggingFaceTB/SmolLM2-360M-Instruct
finetune:
  steps: 30
  check_every: 15
  questions: 4
  instructions: 24
  validation_examples: 64
