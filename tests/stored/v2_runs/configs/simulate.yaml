market: drift
symbols: 8
dates: 128
signal: 1.0
memory_minutes: 30.0
volatility_bps: 170.0
out: o
seed: 0
