# RetailAgent's Tables 1 and 3, through a model that responds to price text and fits a laptop.
# Every arm's audit has both shuffles. The sizes are for 20 stocks over 50 dates.
# First train the channel: see docs/findings.md.
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
# The paper samples its answers. This model's logits are so small that sampling is nearly a coin,
# so only the arm text_sampled does.
decoding: greedy
dates: all
limit: 150
sampling: rotating # so that every stock is played
skip_dropped: true
reading: 0
note_tokens: 16 # enough for a note to say which way the price will go
micro_batch: 20
split: {train: 0.3, validation: 0.1} # as the channel was trained
arms:
  text: {see: text, mirror: 1}
  text_sampled: {see: text, decoding: sampled, mirror: 1}
  text_20min: {see: text, interval: 20, limit: 50}
  # Told that it holds nothing, the model would stay flat all day without a fitted threshold.
  position: {see: text, account: position, fit_threshold: true, dates: test, limit: 30}
  consistency_0: {see: text, notes: 0, directive: consistency, limit: 20}
  consistency_1: {see: text, notes: 1, directive: consistency, limit: 20}
  channel: {adapter: runs/retailagent/adapter, dates: test}
