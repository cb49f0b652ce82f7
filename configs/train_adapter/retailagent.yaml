# The channel of the retailagent sweep. It only has to decide, so it needs few wordings.
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
split: {train: 0.3, validation: 0.1}
finetune:
  steps: 20
  questions: 1
  instructions: 1
  resting: split
  validation_examples: 64
