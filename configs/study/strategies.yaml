# A channel that follows strategies better: a larger model, and half as many wordings again.
# The larger ridge lets it move to other models.
model: HuggingFaceTB/SmolLM2-360M-Instruct
finetune:
  steps: 30
  check_every: 15
  questions: 4
  instructions: 24
  ridge: 0.012
  validation_examples: 64
