commands:
  study:
    flags: --out --seed --split.train --split.validation --split.validation_from --split.test_from
      --accelerator=auto|cpu|cuda --devices --precision=auto|float32|bfloat16 --workers --calendar
      --timezone --stamp=start|end --symbol --date_order=dmy|mdy|ymd --column_order --grid.min_share
      --grid.keep_early_closes --grid.keep_suspensions --model --revision --random_weights --see=none|text|chart|both
      --interval --chart_size --prompt --finetune.steps --finetune.check_every --finetune.patience
      --finetune.batch_size --finetune.micro_batch --finetune.learning_rate --finetune.method=words|free|static|lora
      --finetune.objective=probe|returns|probe_then_returns --finetune.exposure_penalty --finetune.tokens
      --finetune.rank --finetune.words --finetune.unfreeze_encoder --finetune.activation_checkpointing
      --finetune.probe_examples --finetune.validation_examples --wandb=disabled|online|offline --wandb_project
      --bars --simulation.symbols --simulation.dates --simulation.signal --simulation.memory_minutes
      --simulation.volatility_bps --pretrain.steps --pretrain.check_every --pretrain.patience --pretrain.batch_size
      --pretrain.micro_batch --pretrain.learning_rate --pretrain.hidden --pretrain.layers --pretrain.window
      --pretrain.expander --limit --mirror --draws --micro_batch --max_failures --controls=untrained_encoder|random_model|free_vectors|static_tokens|lora|one_token|four_tokens|rank_4
      --controls+=untrained_encoder|random_model|free_vectors|static_tokens|lora|one_token|four_tokens|rank_4
      --peft_steps
    presets:
    - controls
    - laptop
    - paper
  simulate:
    flags: --out --symbols --dates --signal --memory_minutes --volatility_bps --seed
    presets:
    - laptop
    - paper
  ingest:
    flags: paths --out --calendar --timezone --stamp=start|end --symbol --date_order=dmy|mdy|ymd --column_order
      --grid.min_share --grid.keep_early_closes --grid.keep_suspensions
    presets:
    - laptop
    - paper
  train encoder:
    flags: --out --seed --split.train --split.validation --split.validation_from --split.test_from
      --accelerator=auto|cpu|cuda --devices --precision=auto|float32|bfloat16 --workers --calendar
      --timezone --stamp=start|end --symbol --date_order=dmy|mdy|ymd --column_order --grid.min_share
      --grid.keep_early_closes --grid.keep_suspensions --bars --pretrain.steps --steps --pretrain.check_every
      --pretrain.patience --pretrain.batch_size --pretrain.micro_batch --pretrain.learning_rate --pretrain.hidden
      --pretrain.layers --pretrain.window --pretrain.expander --wandb=disabled|online|offline --wandb_project
    presets:
    - laptop
    - paper
  train adapter:
    flags: --out --seed --split.train --split.validation --split.validation_from --split.test_from
      --accelerator=auto|cpu|cuda --devices --precision=auto|float32|bfloat16 --workers --calendar
      --timezone --stamp=start|end --symbol --date_order=dmy|mdy|ymd --column_order --grid.min_share
      --grid.keep_early_closes --grid.keep_suspensions --bars --model --revision --random_weights
      --see=none|text|chart|both --interval --chart_size --prompt --finetune.steps --steps --finetune.check_every
      --finetune.patience --finetune.batch_size --finetune.micro_batch --finetune.learning_rate --finetune.method=words|free|static|lora
      --finetune.objective=probe|returns|probe_then_returns --finetune.exposure_penalty --finetune.tokens
      --finetune.rank --finetune.words --finetune.unfreeze_encoder --finetune.activation_checkpointing
      --finetune.probe_examples --finetune.validation_examples --wandb=disabled|online|offline --wandb_project
      --encoder
    presets:
    - laptop
    - paper
  eval:
    flags: --out --seed --split.train --split.validation --split.validation_from --split.test_from
      --accelerator=auto|cpu|cuda --devices --precision=auto|float32|bfloat16 --workers --calendar
      --timezone --stamp=start|end --symbol --date_order=dmy|mdy|ymd --column_order --grid.min_share
      --grid.keep_early_closes --grid.keep_suspensions --bars --dates --rule=above_open|below_open|last_up|last_down|coin|always_long|exact_filter|probe
      --adapter --see=none|text|chart|both --interval --chart_size --prompt --account=none|position|ledger|summary
      --notes --note_tokens --directive=none|conviction|consistency --decoding=greedy|sampled --temperature
      --top_p --fit_threshold --model --revision --random_weights --server.url --server.key_variable
      --server.concurrency --server.timeout_seconds --server.retries --server.top_logprobs --server.extra_body
      --limit --mirror --draws --micro_batch --max_failures
    presets:
    - laptop
    - paper
  audit:
    flags: paths --bars --out --json --reference --seed --draws --columns --unit=bps|percent|fraction
      --interval --calendar --timezone --stamp=start|end --symbol --date_order=dmy|mdy|ymd --column_order
      --grid.min_share --grid.keep_early_closes --grid.keep_suspensions
    presets:
    - laptop
  sweep:
    flags: --out --seed --split.train --split.validation --split.validation_from --split.test_from
      --accelerator=auto|cpu|cuda --devices --precision=auto|float32|bfloat16 --workers --calendar
      --timezone --stamp=start|end --symbol --date_order=dmy|mdy|ymd --column_order --grid.min_share
      --grid.keep_early_closes --grid.keep_suspensions --bars --dates --rule=above_open|below_open|last_up|last_down|coin|always_long|exact_filter|probe
      --adapter --see=none|text|chart|both --interval --chart_size --prompt --account=none|position|ledger|summary
      --notes --note_tokens --directive=none|conviction|consistency --decoding=greedy|sampled --temperature
      --top_p --fit_threshold --model --revision --random_weights --server.url --server.key_variable
      --server.concurrency --server.timeout_seconds --server.retries --server.top_logprobs --server.extra_body
      --limit --mirror --draws --micro_batch --max_failures --arms --reference --estimate
    presets:
    - memory_laptop
    - memory_paper
    - standard_laptop
    - standard_paper
  inspect:
    flags: arm --symbol --date --step --chart --bars
    presets: []
  swap:
    flags: --out --seed --split.train --split.validation --split.validation_from --split.test_from
      --accelerator=auto|cpu|cuda --devices --precision=auto|float32|bfloat16 --workers --model --revision
      --random_weights --see=none|text|chart|both --interval --chart_size --prompt --finetune.steps
      --finetune.check_every --finetune.patience --finetune.batch_size --finetune.micro_batch --finetune.learning_rate
      --finetune.method=words|free|static|lora --finetune.objective=probe|returns|probe_then_returns
      --finetune.exposure_penalty --finetune.tokens --finetune.rank --finetune.words --finetune.unfreeze_encoder
      --finetune.activation_checkpointing --finetune.probe_examples --finetune.validation_examples
      --wandb=disabled|online|offline --wandb_project --simulation.symbols --simulation.dates --simulation.signal
      --simulation.memory_minutes --simulation.volatility_bps --weak_signal --shifted_volatility_bps
      --shifted_memory_minutes --pretrain.steps --pretrain.check_every --pretrain.patience --pretrain.batch_size
      --pretrain.micro_batch --pretrain.learning_rate --pretrain.hidden --pretrain.layers --pretrain.window
      --pretrain.expander --limit --mirror --draws --micro_batch --max_failures
    presets:
    - laptop
    - paper
  dealer:
    flags: --out --seed --runs --markets --rounds --step_size --samples --budgets --budget_families
      --softening --replicates --train.steps --train.markets --train.examples --train.batch_size --train.learning_rate
      --train.control_runs --market.fee --market.volatility --market.liquidity --market.toxicity --market.skew_response
      --market.persistence --market.drift --market.risk_aversion --market.moderate_fee --market.severe_fee
      --market.moderate_volatility --market.severe_volatility --market.moderate_liquidity --market.severe_liquidity
      --market.moderate_toxicity --market.severe_toxicity --market.discount --workers --wandb=disabled|online|offline
      --wandb_project
    presets:
    - laptop
    - paper
names:
  Audit: alignment behaviour complement earned evidence exposure_return feedback flow frictions global_shuffle
    mirror notes predictive predictive_strict same_day_shuffle timing timing_played to_dict verdict
  DealerExperience: discount next_actions next_q next_states policy q rewards
  DealerMarket: discount drift fee liquidity moderate_fee moderate_liquidity moderate_toxicity moderate_volatility
    persistence risk_aversion severe_fee severe_liquidity severe_toxicity severe_volatility skew_response
    toxicity volatility
  Estimate: high low mean n side
  History: actions closes prices seed step volumes
  SofttapeError: ''
  SofttapeWarning: ''
  audit_dealer: '*actor *critic *market *out *protocol'
  audit_decisions: frame *columns *unit *bars *timezone *interval *seed *draws
  evaluate_policy: decide *bars *calendar *dates *limit *interval *mirror *seed
  load_channel: folder
