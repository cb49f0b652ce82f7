"""Each command's time and peak memory at its usual size and at ten times that."""

import tempfile
from pathlib import Path

from benchmarks.harness import run_command


def commands(home: Path, times: int) -> dict[str, list[str]]:
    """The commands, by the name of what each writes in `home`. `times` adds no training steps."""
    bars = f"--bars={home / 'bars.parquet'}"
    encoder, channel = f"--encoder={home / 'encoder'}", f"--adapter={home / 'channel'}"
    brief = ["--pretrain.steps=10", "--finetune.steps=2", "--finetune.validation_examples=16"]
    brief += ["--limit=4", "--reading=0", "--mirror=0"]
    return {
        "bars.parquet": ["simulate", f"--symbols={8 * times}"],
        "encoder": ["train", "encoder", bars, "--steps=50"],
        "states.parquet": ["embed", bars, encoder],
        "probes": ["scorecard", bars, encoder],
        "channel": ["train", "adapter", bars, encoder, "--steps=20"],
        "reading": ["scorecard", bars, channel, f"--decisions={8 * times}"],
        "rule_played": ["eval", bars, "--rule=above_open"],
        "channel_played": ["eval", bars, channel, f"--limit={16 * times}"],
        "seeds": ["study", f"--seeds={list(range(times))}", *brief],
    }


def main(folder: Path) -> None:
    for times in (1, 10):
        home = folder / str(times)
        for name, arguments in commands(home, times).items():
            print(
                f"{name}, {times}x: {run_command(*arguments, f'--out={home / name}')}", flush=True
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
