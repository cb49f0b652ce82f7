"""What a policy is handed before a decision, and how that becomes a language model's prompt."""
