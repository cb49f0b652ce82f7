# The paper's memory windows and directives, in our wording, at its sample size.
model: Qwen/Qwen3.5-9B
chart_style: candles
limit: 1500
decoding: sampled
note_tokens: 64
draws: 2000
see: text
arms:
  no_notes: {}
  notes_0: {notes: 0}
  notes_1: {notes: 1}
  conviction_0: {notes: 0, directive: conviction}
  conviction_1: {notes: 1, directive: conviction}
  consistency_0: {notes: 0, directive: consistency}
  consistency_1: {notes: 1, directive: consistency}
  consistency_5: {notes: 5, directive: consistency}
  consistency_12: {notes: 12, directive: consistency}
