"""The first stage: a GRU over seven causal price features, pretrained with VICReg.

Read train.py first, and then recipes.py. encoder.py says what any encoder must do.
"""
