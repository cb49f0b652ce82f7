# A channel for strategies in English, through a larger model.
# The split tokens and the larger ridge let it move to other models.
model: HuggingFaceTB/SmolLM2-360M-Instruct
finetune:
  steps: 24
  check_every: 12
  questions: 4
  instructions: 20
  ridge: 0.012
  resting: split
  validation_examples: 64
