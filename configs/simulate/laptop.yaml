# The defaults: the market of the demo.
symbols: 8
dates: 160
