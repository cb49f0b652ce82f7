model: model
accelerator: cpu
interval: 40
chart_size: 128
mirror: 0
limit: 4
simulation: {symbols: 2, dates: 12}
pretrain: {hidden: 4, expander: 8, steps: 4, check_every: 2}
finetune: {rank: 2, batch_size: 8, steps: 4, check_every: 2, validation_examples: 8}
