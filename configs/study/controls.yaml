# Every control, in about an hour of one core. The two that read text get fewer steps.
limit: 128
finetune:
  validation_examples: 64
controls:
  - untrained_encoder
  - random_model
  - free_vectors
  - one_token
  - four_tokens
  - rank_4
  - top_words
  - exact_facts
  - static_tokens
  - lora
peft_steps: 10
