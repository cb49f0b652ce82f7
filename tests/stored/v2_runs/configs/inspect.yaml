arm: arm
seed: null
symbol: null
date: null
step: null
chart: null
bars: null
