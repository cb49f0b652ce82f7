seed: 0
runs: 5
markets: 64
rounds: 20
step_size: 0.8
samples: 6
budgets:
- 1
- 3
- 6
- 12
- 24
- 96
budget_families:
- G0
softening: 0.05
replicates: 10000
wandb: disabled
wandb_project: softtape
out: o
train:
  steps: 2000
  markets: 24
  examples: 2048
  batch_size: 32
  learning_rate: 0.001
  control_runs: 2
market:
  fee:
  - 0.0
  - 0.2
  volatility:
  - 0.8
  - 1.2
  liquidity:
  - 1.0
  - 2.0
  toxicity:
  - 0.2
  - 0.4
  skew_response:
  - 0.3
  - 0.7
  persistence:
  - 0.7
  - 0.9
  drift:
  - 0.1
  - 0.3
  risk_aversion:
  - 0.04
  - 0.18
  moderate_fee:
  - 0.3
  - 0.5
  severe_fee:
  - 0.6
  - 0.8
  moderate_volatility:
  - 1.3
  - 1.7
  severe_volatility:
  - 1.8
  - 2.2
  moderate_liquidity:
  - 0.6
  - 1.0
  severe_liquidity:
  - 0.3
  - 0.6
  moderate_toxicity:
  - 0.9
  - 1.3
  severe_toxicity:
  - 1.3
  - 1.7
  discount: 0.8
workers: null
