"""Play a policy, and audit its timing. `python eval.py ARGS` is `softtape eval ARGS`.

    python eval.py --bars bars.parquet --adapter runs/channel --out runs/eval

Before each interval of each day that training never saw, the frozen language model is shown the
completed minutes as soft tokens, as text or as a chart, and its logits choose long or flat. See
softtape/agent/rollout.py and policies.py, and charts/softtape_charts/renderer.py.

Each decision meets its return only after the day. The audit then asks whether the decisions
anticipated returns, or only reacted to prices. See softtape/audit/scores.py and verdict.py.
"""

import sys

from softtape.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["eval", *sys.argv[1:]]))
