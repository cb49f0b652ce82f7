"""`python -m benchmarks [NAME...]` measures rows and writes benchmarks/results.json."""

import json
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.harness import measure_row

ROWS = (
    "adapter_training_layout",
    "channel_rollout_layout",
    "adapter_training_cached",
    "channel_rollout_cached",
    "channel_rollout_bfloat16",
    "text_rollout_cached",
    "text_rollout_llama_cpp",
    "encoder_rollout",
    "encoder_training",
    "chart_render",
    "ingest",
)
RESULTS = Path(__file__).with_name("results.json")


def describe(row: dict[str, Any]) -> str:
    if "skipped" in row:
        return f"skipped: {row['skipped']}"
    same = f", with {row['agreement']:.1%} of decisions the same" if "agreement" in row else ""
    return (
        f"{row['ratio']:>6.2f}x (floor {row['floor']:g}x)  "
        f"{row['seconds']:.3f} s and {row['peak_mb']:,.0f} MB against "
        f"{row['baseline_seconds']:.3f} s and {row['baseline_peak_mb']:,.0f} MB{same}"
    )


def main(names: list[str]) -> int:
    if unknown := set(names) - set(ROWS):
        sys.exit(f"No benchmark {', '.join(unknown)}. Choose from: {', '.join(ROWS)}.")
    results = json.loads(RESULTS.read_text()) if names and RESULTS.exists() else {}
    for name in names or ROWS:
        # A process for each row, so that one row's memory is not charged to the next.
        with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
            row = results[name] = process.submit(measure_row, name).result()
        print(f"{name:<26}{describe(row)}", flush=True)
        RESULTS.write_text(json.dumps(results, indent=2) + "\n")
    measured = [results[name] for name in names or ROWS if "ratio" in results[name]]
    return int(any(row["ratio"] < row["floor"] for row in measured))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
