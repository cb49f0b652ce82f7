commands:
  study:
    flags: --accelerator=auto|cpu|cuda|mps --devices --device_map=auto|balanced|sequential --precision=auto|float32|bfloat16
      --quantize=4bit|8bit --hub_kernels --workers --out --seed --split.train --split.validation --split.validation_from
      --split.test_from --wandb=disabled|online|offline --wandb_project --pretrain.steps --pretrain.check_every
      --pretrain.patience --pretrain.recipe=days|windows --pretrain.features=log_return|since_open|bar_range|place_in_bar|from_running_mean|place_in_day|volatility
      --pretrain.learning_rate --pretrain.hidden --pretrain.layers --pretrain.expander --pretrain.micro_batch
      --pretrain.stock_days --pretrain.recall_weight --pretrain.window --pretrain.batch_size --model --revision
      --random_weights --see=none|text|chart|both --interval --chart_size --chart_style=quote|quote_volume|line|line_volume|candles|candles_plain
      --text_style=numbers|words --prompt --finetune.steps --finetune.check_every --finetune.patience
      --finetune.batch_size --finetune.micro_batch --finetune.learning_rate --finetune.method=words|free|static|lora
      --finetune.objective=probe|returns|probe_then_returns --finetune.exposure_penalty --finetune.tokens
      --finetune.rank --finetune.words --finetune.grounding --finetune.facts --finetune.unfreeze_encoder
      --finetune.activation_checkpointing --finetune.probe_examples --finetune.validation_examples --score=predictive|weighted
      --cost_bps --draws --limit --sampling=same_symbols|rotating --mirror --skip_dropped --reading --micro_batch
      --max_failures --retry_failed --calendar --timezone --stamp=start|end --symbol --date_order=dmy|mdy|ymd
      --column_order --on_conflict=refuse|first|last --open_repair=last_price|last_minute --grid.min_share
      --grid.keep_early_closes --grid.keep_suspensions --bars --simulation.market=drift|regimes --simulation.symbols
      --simulation.dates --simulation.signal --simulation.memory_minutes --simulation.volatility_bps --seeds
      --seeds+ --folds --controls=untrained_encoder|random_model|free_vectors|static_tokens|lora|one_token|four_tokens|rank_4|top_words|exact_facts
      --controls+=untrained_encoder|random_model|free_vectors|static_tokens|lora|one_token|four_tokens|rank_4|top_words|exact_facts
      --variants --peft_steps
    presets:
    - controls
    - laptop
    - paper
  check:
    flags: --accelerator=auto|cpu|cuda|mps --devices --device_map=auto|balanced|sequential --precision=auto|float32|bfloat16
      --quantize=4bit|8bit --hub_kernels --workers --out --seed --split.train --split.validation --split.validation_from
      --split.test_from --wandb=disabled|online|offline --wandb_project --pretrain.steps --pretrain.check_every
      --pretrain.patience --pretrain.recipe=days|windows --pretrain.features=log_return|since_open|bar_range|place_in_bar|from_running_mean|place_in_day|volatility
      --pretrain.learning_rate --pretrain.hidden --pretrain.layers --pretrain.expander --pretrain.micro_batch
      --pretrain.stock_days --pretrain.recall_weight --pretrain.window --pretrain.batch_size --model --revision
      --random_weights --see=none|text|chart|both --interval --chart_size --chart_style=quote|quote_volume|line|line_volume|candles|candles_plain
      --text_style=numbers|words --prompt --think_tokens --adapter --tell=none|top_words|facts --server.url
      --server.key_variable --server.concurrency --server.timeout_seconds --server.retries --server.top_logprobs
      --server.structured_output=auto|off --server.extra_body --account=none|position|ledger|summary --notes
      --note_tokens --directive=none|conviction|consistency --decoding=greedy|sampled --temperature --top_p
      --fit_threshold --rule=above_open|below_open|last_up|last_down|coin|always_long|exact_filter|probe
      --move_channel --finetune.steps --finetune.check_every --finetune.patience --finetune.batch_size
      --finetune.micro_batch --finetune.learning_rate --finetune.method=words|free|static|lora --finetune.objective=probe|returns|probe_then_returns
      --finetune.exposure_penalty --finetune.tokens --finetune.rank --finetune.words --finetune.grounding
      --finetune.facts --finetune.unfreeze_encoder --finetune.activation_checkpointing --finetune.probe_examples
      --finetune.validation_examples --score=predictive|weighted --cost_bps --draws --limit --sampling=same_symbols|rotating
      --mirror --skip_dropped --reading --micro_batch --max_failures --retry_failed --calendar --timezone
      --stamp=start|end --symbol --date_order=dmy|mdy|ymd --column_order --on_conflict=refuse|first|last
      --open_repair=last_price|last_minute --grid.min_share --grid.keep_early_closes --grid.keep_suspensions
      --bars --simulation.market=drift|regimes --simulation.symbols --simulation.dates --simulation.signal
      --simulation.memory_minutes --simulation.volatility_bps --seeds --seeds+ --folds --controls=untrained_encoder|random_model|free_vectors|static_tokens|lora|one_token|four_tokens|rank_4|top_words|exact_facts
      --controls+=untrained_encoder|random_model|free_vectors|static_tokens|lora|one_token|four_tokens|rank_4|top_words|exact_facts
      --variants --peft_steps
    presets:
    - controls
    - laptop
    - paper
  simulate:
    flags: --market=drift|regimes --symbols --dates --signal --memory_minutes --volatility_bps --out --seed
    presets:
    - laptop
    - paper
  ingest:
    flags: --calendar --timezone --stamp=start|end --symbol --date_order=dmy|mdy|ymd --column_order --on_conflict=refuse|first|last
      --open_repair=last_price|last_minute --grid.min_share --grid.keep_early_closes --grid.keep_suspensions
      paths --out
    presets:
    - laptop
    - paper
  train encoder:
    flags: --accelerator=auto|cpu|cuda|mps --devices --device_map=auto|balanced|sequential --precision=auto|float32|bfloat16
      --quantize=4bit|8bit --hub_kernels --workers --out --seed --split.train --split.validation --split.validation_from
      --split.test_from --wandb=disabled|online|offline --wandb_project --pretrain.steps --steps --pretrain.check_every
      --pretrain.patience --pretrain.recipe=days|windows --pretrain.features=log_return|since_open|bar_range|place_in_bar|from_running_mean|place_in_day|volatility
      --pretrain.learning_rate --pretrain.hidden --pretrain.layers --pretrain.expander --pretrain.micro_batch
      --pretrain.stock_days --pretrain.recall_weight --pretrain.window --pretrain.batch_size --calendar
      --timezone --stamp=start|end --symbol --date_order=dmy|mdy|ymd --column_order --on_conflict=refuse|first|last
      --open_repair=last_price|last_minute --grid.min_share --grid.keep_early_closes --grid.keep_suspensions
      --bars --bars+ --encoder
    presets:
    - laptop
    - paper
  train adapter:
    flags: --accelerator=auto|cpu|cuda|mps --devices --device_map=auto|balanced|sequential --precision=auto|float32|bfloat16
      --quantize=4bit|8bit --hub_kernels --workers --out --seed --split.train --split.validation --split.validation_from
      --split.test_from --wandb=disabled|online|offline --wandb_project --model --revision --random_weights
      --see=none|text|chart|both --interval --chart_size --chart_style=quote|quote_volume|line|line_volume|candles|candles_plain
      --text_style=numbers|words --prompt --finetune.steps --steps --finetune.check_every --finetune.patience
      --finetune.batch_size --finetune.micro_batch --finetune.learning_rate --finetune.method=words|free|static|lora
      --finetune.objective=probe|returns|probe_then_returns --finetune.exposure_penalty --finetune.tokens
      --finetune.rank --finetune.words --finetune.grounding --finetune.facts --finetune.unfreeze_encoder
      --finetune.activation_checkpointing --finetune.probe_examples --finetune.validation_examples --calendar
      --timezone --stamp=start|end --symbol --date_order=dmy|mdy|ymd --column_order --on_conflict=refuse|first|last
      --open_repair=last_price|last_minute --grid.min_share --grid.keep_early_closes --grid.keep_suspensions
      --bars --encoder
    presets:
    - laptop
    - paper
  scorecard:
    flags: --accelerator=auto|cpu|cuda|mps --devices --device_map=auto|balanced|sequential --precision=auto|float32|bfloat16
      --quantize=4bit|8bit --hub_kernels --workers --out --seed --split.train --split.validation --split.validation_from
      --split.test_from --model --revision --random_weights --see=none|text|chart|both --interval --chart_size
      --chart_style=quote|quote_volume|line|line_volume|candles|candles_plain --text_style=numbers|words
      --prompt --think_tokens --adapter --tell=none|top_words|facts --server.url --server.key_variable
      --server.concurrency --server.timeout_seconds --server.retries --server.top_logprobs --server.structured_output=auto|off
      --server.extra_body --calendar --timezone --stamp=start|end --symbol --date_order=dmy|mdy|ymd --column_order
      --on_conflict=refuse|first|last --open_repair=last_price|last_minute --grid.min_share --grid.keep_early_closes
      --grid.keep_suspensions --bars --encoder --encoder+ --json --dates=test|validation --limit --decisions
      --questions=scored|design --facts --draws
    presets: []
  embed:
    flags: --calendar --timezone --stamp=start|end --symbol --date_order=dmy|mdy|ymd --column_order --on_conflict=refuse|first|last
      --open_repair=last_price|last_minute --grid.min_share --grid.keep_early_closes --grid.keep_suspensions
      --bars --encoder --out --interval
    presets: []
  ask:
    flags: --accelerator=auto|cpu|cuda|mps --devices --device_map=auto|balanced|sequential --precision=auto|float32|bfloat16
      --quantize=4bit|8bit --hub_kernels --workers --model --revision --random_weights --see=none|text|chart|both
      --interval --chart_size --chart_style=quote|quote_volume|line|line_volume|candles|candles_plain
      --text_style=numbers|words --prompt --think_tokens --adapter --tell=none|top_words|facts --server.url
      --server.key_variable --server.concurrency --server.timeout_seconds --server.retries --server.top_logprobs
      --server.structured_output=auto|off --server.extra_body --calendar --timezone --stamp=start|end
      --symbol --date_order=dmy|mdy|ymd --column_order --on_conflict=refuse|first|last --open_repair=last_price|last_minute
      --grid.min_share --grid.keep_early_closes --grid.keep_suspensions question --bars --date --minute
      --max_tokens --chart
    presets: []
  eval:
    flags: --accelerator=auto|cpu|cuda|mps --devices --device_map=auto|balanced|sequential --precision=auto|float32|bfloat16
      --quantize=4bit|8bit --hub_kernels --workers --out --seed --split.train --split.validation --split.validation_from
      --split.test_from --model --revision --random_weights --see=none|text|chart|both --interval --chart_size
      --chart_style=quote|quote_volume|line|line_volume|candles|candles_plain --text_style=numbers|words
      --prompt --think_tokens --adapter --tell=none|top_words|facts --server.url --server.key_variable
      --server.concurrency --server.timeout_seconds --server.retries --server.top_logprobs --server.structured_output=auto|off
      --server.extra_body --account=none|position|ledger|summary --notes --note_tokens --directive=none|conviction|consistency
      --decoding=greedy|sampled --temperature --top_p --fit_threshold --rule=above_open|below_open|last_up|last_down|coin|always_long|exact_filter|probe
      --move_channel --score=predictive|weighted --cost_bps --draws --limit --sampling=same_symbols|rotating
      --mirror --skip_dropped --reading --micro_batch --max_failures --retry_failed --calendar --timezone
      --stamp=start|end --symbol --date_order=dmy|mdy|ymd --column_order --on_conflict=refuse|first|last
      --open_repair=last_price|last_minute --grid.min_share --grid.keep_early_closes --grid.keep_suspensions
      --bars --dates
    presets:
    - laptop
    - paper
  audit:
    flags: --score=predictive|weighted --cost_bps --draws --columns --unit=bps|percent|fraction --positions=exposure|weights|shares
      --sell=flat|short|unit --fill=close|next_open|next_close|open --episodes=day|run --interval --calendar
      --timezone --stamp=start|end --symbol --date_order=dmy|mdy|ymd --column_order --on_conflict=refuse|first|last
      --open_repair=last_price|last_minute --grid.min_share --grid.keep_early_closes --grid.keep_suspensions
      paths --bars --out --json --reference --seed
    presets:
    - laptop
  sweep:
    flags: --accelerator=auto|cpu|cuda|mps --devices --device_map=auto|balanced|sequential --precision=auto|float32|bfloat16
      --quantize=4bit|8bit --hub_kernels --workers --out --seed --split.train --split.validation --split.validation_from
      --split.test_from --model --revision --random_weights --see=none|text|chart|both --interval --chart_size
      --chart_style=quote|quote_volume|line|line_volume|candles|candles_plain --text_style=numbers|words
      --prompt --think_tokens --adapter --tell=none|top_words|facts --server.url --server.key_variable
      --server.concurrency --server.timeout_seconds --server.retries --server.top_logprobs --server.structured_output=auto|off
      --server.extra_body --account=none|position|ledger|summary --notes --note_tokens --directive=none|conviction|consistency
      --decoding=greedy|sampled --temperature --top_p --fit_threshold --rule=above_open|below_open|last_up|last_down|coin|always_long|exact_filter|probe
      --move_channel --score=predictive|weighted --cost_bps --draws --limit --sampling=same_symbols|rotating
      --mirror --skip_dropped --reading --micro_batch --max_failures --retry_failed --calendar --timezone
      --stamp=start|end --symbol --date_order=dmy|mdy|ymd --column_order --on_conflict=refuse|first|last
      --open_repair=last_price|last_minute --grid.min_share --grid.keep_early_closes --grid.keep_suspensions
      --bars --dates --arms --reference --estimate
    presets:
    - memory_laptop
    - memory_paper
    - standard_laptop
    - standard_paper
  inspect:
    flags: arm --seed --symbol --date --step --chart --bars
    presets: []
  swap:
    flags: --accelerator=auto|cpu|cuda|mps --devices --device_map=auto|balanced|sequential --precision=auto|float32|bfloat16
      --quantize=4bit|8bit --hub_kernels --workers --out --seed --split.train --split.validation --split.validation_from
      --split.test_from --wandb=disabled|online|offline --wandb_project --pretrain.steps --pretrain.check_every
      --pretrain.patience --pretrain.recipe=days|windows --pretrain.features=log_return|since_open|bar_range|place_in_bar|from_running_mean|place_in_day|volatility
      --pretrain.learning_rate --pretrain.hidden --pretrain.layers --pretrain.expander --pretrain.micro_batch
      --pretrain.stock_days --pretrain.recall_weight --pretrain.window --pretrain.batch_size --model --revision
      --random_weights --see=none|text|chart|both --interval --chart_size --chart_style=quote|quote_volume|line|line_volume|candles|candles_plain
      --text_style=numbers|words --prompt --finetune.steps --finetune.check_every --finetune.patience
      --finetune.batch_size --finetune.micro_batch --finetune.learning_rate --finetune.method=words|free|static|lora
      --finetune.objective=probe|returns|probe_then_returns --finetune.exposure_penalty --finetune.tokens
      --finetune.rank --finetune.words --finetune.grounding --finetune.facts --finetune.unfreeze_encoder
      --finetune.activation_checkpointing --finetune.probe_examples --finetune.validation_examples --score=predictive|weighted
      --cost_bps --draws --limit --sampling=same_symbols|rotating --mirror --skip_dropped --reading --micro_batch
      --max_failures --retry_failed --simulation.market=drift|regimes --simulation.symbols --simulation.dates
      --simulation.signal --simulation.memory_minutes --simulation.volatility_bps --weak_signal --shifted_volatility_bps
      --shifted_memory_minutes
    presets:
    - laptop
    - paper
  dealer:
    flags: --seed --runs --markets --rounds --step_size --samples --budgets --budget_families --softening
      --replicates --wandb=disabled|online|offline --wandb_project --out --train.steps --train.markets
      --train.examples --train.batch_size --train.learning_rate --train.control_runs --market.fee --market.volatility
      --market.liquidity --market.toxicity --market.skew_response --market.persistence --market.drift
      --market.risk_aversion --market.moderate_fee --market.severe_fee --market.moderate_volatility --market.severe_volatility
      --market.moderate_liquidity --market.severe_liquidity --market.moderate_toxicity --market.severe_toxicity
      --market.discount --workers
    presets:
    - laptop
    - paper
names:
  Audit: alignment behaviour breakdowns complement contributions costs doubts dropped earned episodes
    evidence exposure_return feedback fill flow frictions global_shuffle guards method mirror notes other_scores
    performance predictive predictive_balanced predictive_strict predictive_weighted predictive_weighted_strict
    reading same_day_shuffle timing timing_played to_dict verdict withheld
  Bars: calendar doubts frame from_frame panel save simulation
  Channel: ask encoder model offset prompt save soft_tokens word_weights words
  Comparison: arms decisions differences findings report summary to_dict
  DealerExperience: discount next_actions next_q next_states policy q rewards
  DealerMarket: discount drift fee liquidity moderate_fee moderate_liquidity moderate_toxicity moderate_volatility
    persistence risk_aversion severe_fee severe_liquidity severe_toxicity severe_volatility skew_response
    toxicity volatility
  Encoder: embed hidden save seen
  Estimate: high low mean n
  Evaluation: audit decisions doubts findings name report summary to_dict verdict
  Finetune: activation_checkpointing batch_size check_every exposure_penalty facts grounding learning_rate
    method micro_batch objective patience probe_examples rank steps tokens unfreeze_encoder validation_examples
    words
  GridSettings: keep_early_closes keep_suspensions min_share
  History: actions closes prices seed step volumes
  Pretrain: batch_size check_every expander features hidden layers learning_rate micro_batch patience
    recall_weight recipe steps stock_days window
  Reply: about answer chart prompt question words
  Scorecard: encoders notes probed reading report summary to_dict
  ServerSettings: concurrency extra_body key_variable retries structured_output timeout_seconds top_logprobs
    url
  Simulation: dates market memory_minutes persistence signal symbols volatility_bps
  SofttapeError: ''
  SofttapeWarning: ''
  SplitSettings: test_from train validation validation_from
  Study: arms channel decisions differences encoder findings report runs scorecard summary to_dict
  StudyRun: arms channel channels encoder encoders fold scorecard seed test_from test_to to_dict trained_until
  Swap: findings markets report summary to_dict
  Sweep: arms decisions differences estimated_seconds findings report summary to_dict
  ask: question bars *accelerator *devices *device_map *precision *quantize *hub_kernels *workers *model
    *revision *random_weights *see *interval *chart_size *chart_style *text_style *prompt *think_tokens
    *adapter *tell *server *calendar *timezone *stamp *symbol *date_order *column_order *on_conflict *open_repair
    *grid *date *minute *max_tokens *chart
  audit_dealer: '*actor *critic *market *out *protocol'
  audit_decisions: frame *columns *unit *positions *sell *episodes *bars *fill *calendar *symbol *timezone
    *interval *seed *draws *score *cost_bps
  check: bars *accelerator *devices *device_map *precision *quantize *hub_kernels *workers *out *seed
    *split *wandb *wandb_project *pretrain *model *revision *random_weights *see *interval *chart_size
    *chart_style *text_style *prompt *think_tokens *adapter *tell *server *account *notes *note_tokens
    *directive *decoding *temperature *top_p *fit_threshold *rule *move_channel *finetune *score *cost_bps
    *draws *limit *sampling *mirror *skip_dropped *reading *micro_batch *max_failures *retry_failed *calendar
    *timezone *stamp *symbol *date_order *column_order *on_conflict *open_repair *grid *simulation *seeds
    *folds *controls *variants *peft_steps
  embed: bars *calendar *timezone *stamp *symbol *date_order *column_order *on_conflict *open_repair *grid
    *encoder *out *interval
  evaluate: bars *accelerator *devices *device_map *precision *quantize *hub_kernels *workers *out *seed
    *split *model *revision *random_weights *see *interval *chart_size *chart_style *text_style *prompt
    *think_tokens *adapter *tell *server *account *notes *note_tokens *directive *decoding *temperature
    *top_p *fit_threshold *rule *move_channel *score *cost_bps *draws *limit *sampling *mirror *skip_dropped
    *reading *micro_batch *max_failures *retry_failed *calendar *timezone *stamp *symbol *date_order *column_order
    *on_conflict *open_repair *grid *dates
  evaluate_policy: decide *bars *calendar *dates *limit *sampling *interval *mirror *seed *score *cost_bps
  load_channel: folder *revision
  load_encoder: folder *revision
  price_feature: kind *own_minute
  read_bars: source *calendar *timezone *stamp *symbol *date_order *column_order *on_conflict *open_repair
  render_chart: prices volumes day_minutes size style
  scorecard: bars *accelerator *devices *device_map *precision *quantize *hub_kernels *workers *out *seed
    *split *model *revision *random_weights *see *interval *chart_size *chart_style *text_style *prompt
    *think_tokens *adapter *tell *server *calendar *timezone *stamp *symbol *date_order *column_order
    *on_conflict *open_repair *grid *encoder *json *dates *limit *decisions *questions *facts *draws
  simulate: '*market *symbols *dates *signal *memory_minutes *volatility_bps *out *seed'
  study: bars *accelerator *devices *device_map *precision *quantize *hub_kernels *workers *out *seed
    *split *wandb *wandb_project *pretrain *model *revision *random_weights *see *interval *chart_size
    *chart_style *text_style *prompt *finetune *score *cost_bps *draws *limit *sampling *mirror *skip_dropped
    *reading *micro_batch *max_failures *retry_failed *calendar *timezone *stamp *symbol *date_order *column_order
    *on_conflict *open_repair *grid *simulation *seeds *folds *controls *variants *peft_steps
  swap: '*accelerator *devices *device_map *precision *quantize *hub_kernels *workers *out *seed *split
    *wandb *wandb_project *pretrain *model *revision *random_weights *see *interval *chart_size *chart_style
    *text_style *prompt *finetune *score *cost_bps *draws *limit *sampling *mirror *skip_dropped *reading
    *micro_batch *max_failures *retry_failed *simulation *weak_signal *shifted_volatility_bps *shifted_memory_minutes'
  sweep: bars *accelerator *devices *device_map *precision *quantize *hub_kernels *workers *out *seed
    *split *model *revision *random_weights *see *interval *chart_size *chart_style *text_style *prompt
    *think_tokens *adapter *tell *server *account *notes *note_tokens *directive *decoding *temperature
    *top_p *fit_threshold *rule *move_channel *score *cost_bps *draws *limit *sampling *mirror *skip_dropped
    *reading *micro_batch *max_failures *retry_failed *calendar *timezone *stamp *symbol *date_order *column_order
    *on_conflict *open_repair *grid *dates *arms *reference *estimate
  train_adapter: bars *accelerator *devices *device_map *precision *quantize *hub_kernels *workers *out
    *seed *split *wandb *wandb_project *model *revision *random_weights *see *interval *chart_size *chart_style
    *text_style *prompt *finetune *calendar *timezone *stamp *symbol *date_order *column_order *on_conflict
    *open_repair *grid *encoder
  train_encoder: bars *accelerator *devices *device_map *precision *quantize *hub_kernels *workers *out
    *seed *split *wandb *wandb_project *pretrain *calendar *timezone *stamp *symbol *date_order *column_order
    *on_conflict *open_repair *grid *encoder
  unload_model: ''
