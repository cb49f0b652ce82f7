"""The encoder's table in docs/encoder.md: `python -m benchmarks.encoder_quality BARS...`.

It trains both recipes on each panel with three seeds, and scores them on the test dates.
"""

import sys
from collections import defaultdict

import numpy as np

import softtape

SEEDS = (0, 1, 2)
RECIPES = {"days": {}, "windows": {"recipe": "windows"}}


def main(paths: list[str]) -> None:
    for path in paths:
        bars, found = softtape.read_bars(path), defaultdict(list)
        for seed in SEEDS:
            encoders = {
                name: softtape.train_encoder(bars, pretrain=pretrain, seed=seed)
                for name, pretrain in RECIPES.items()
            }
            card = softtape.scorecard(bars, encoder=encoders, seed=seed)
            print(path, "seed", seed, card.encoders["days"].less, flush=True)
            for name, scores in card.encoders.items():
                every, few = scores.r2["all"], scores.r2["100"]
                cells = (every["forecast"], few["forecast"], every["describe"], few["describe"])
                found[name].append([cell.mean for cell in (*cells, every["return"])])
        print(f"{path}: forecast, with 100 labels, describe, with 100 labels, next return")
        for name, rows in found.items():
            print(f"| {name} | {' | '.join(f'{r2:.3f}' for r2 in np.mean(rows, axis=0))} |")


if __name__ == "__main__":
    main(sys.argv[1:])
