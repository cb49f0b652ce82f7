# The paper's training: five runs of 51,200 steps, each with every control network.
# It takes hours on a laptop. Stop it at any time, and the same command resumes.
runs: 5
markets: 64
budget_families: [G0, F2, V2, L2, I2]
train:
  steps: 51200
  control_runs: 5
