# A reconstruction: the paper's 14 standard conditions are not listed in what we have of it.
# These span the same four axes: observation, interval, account and model.
model: Qwen/Qwen3.5-9B
chart_style: candles
decoding: sampled
chart_size: 512
arms:
  text: {see: text}
  chart: {see: chart}
  both: {see: both}
  text_5min: {see: text, interval: 5}
  text_20min: {see: text, interval: 20}
  position: {see: text, account: position}
  ledger: {see: text, account: ledger}
  summary: {see: text, account: summary}
  ledger_5min: {see: text, account: ledger, interval: 5}
  chart_5min: {see: chart, interval: 5}
  chart_20min: {see: chart, interval: 20}
  both_position: {see: both, account: position}
  other_model: {see: text, model: HuggingFaceTB/SmolLM2-1.7B-Instruct}
  other_model_chart: {see: chart, model: HuggingFaceTB/SmolVLM-256M-Instruct}
