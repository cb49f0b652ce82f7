"""Train the method's two stages. `python train.py ARGS` is `softtape train ARGS`.

    python train.py encoder --bars bars.parquet --out runs/encoder
    python train.py adapter --bars bars.parquet --encoder runs/encoder --out runs/channel

First, a GRU reads seven features of each minute, and VICReg teaches it, without labels, to sum up
the day so far in one vector. See encoder/softtape_encoder/: features.py, recipes.py and train.py.

Then a rank-64 adapter turns that vector into two soft tokens, each a mix of the embeddings of 92
market words. They stand in a frozen language model's prompt, and only the adapter is trained, on
that model's answers. See adapter/softtape_adapter/: channel.py, tasks.py, signed.py and train.py.
"""

import sys

from softtape.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["train", *sys.argv[1:]]))
