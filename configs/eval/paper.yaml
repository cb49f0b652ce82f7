# The paper's model and decoding, on every stock-day, for a GPU.
model: Qwen/Qwen3.5-9B
chart_style: candles
decoding: sampled
chart_size: 512
