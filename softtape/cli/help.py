"""A command's short help: what it does, an example, and the flags that most people need."""

import re
import textwrap
from typing import Any, Literal, NamedTuple, get_args, get_origin

from softtape.settings import default_of, helps, is_group, members

_WIDTH, _INDENT = 80, 20


class Guide(NamedTuple):
    about: str
    example: str  # the arguments after the command's name
    groups: dict[str, str]  # each title, and the names of its settings


_DEVICE = {"Hardware": "accelerator devices"}
_READING = {"If the files are not understood": "calendar timezone stamp symbol column_order"}
_SHOWN = "adapter see model server.url"

GUIDES = {
    "study": Guide(
        "Do the whole method in one go. It pretrains an encoder, fine-tunes an adapter through a "
        "frozen language model, lets that model trade the test dates beside some simple rules, and "
        "reports whether each showed skill.",
        "--bars bars.parquet --out runs/study",
        {
            "Input and output": "bars out",
            "Training": "model pretrain.steps finetune.steps interval",
            "A stronger test": "seeds folds limit controls cost_bps",
            **_DEVICE,
        },
    ),
    "check": Guide(
        "Try what a study or an evaluation would do, in about a minute, and estimate its time and "
        "memory. It takes their flags, and writes nothing.",
        "--config paper --bars bars.parquet",
        {"What to try": f"bars {_SHOWN} seeds folds", "Hardware": "accelerator devices quantize"},
    ),
    "fetch": Guide(
        "Download minute bars from a public source, and store them as every other command takes "
        "them. Files are cached, so the same command resumes.",
        "binance --symbols [BTCUSDT,ETHUSDT] --start 2025-01-01 --out coins.parquet",
        {"Input and output": "source out", "For Binance and Alpaca": "symbols start end"},
    ),
    "simulate": Guide(
        "Write minute bars of a simulated market, in which a hidden drift can be forecast.",
        "--signal 0.5 --out bars.parquet",
        {"Output": "out seed", "The market": "symbols dates signal market"},
    ),
    "ingest": Guide(
        "Read minute bars as a vendor wrote them, say how they were read and what was left out, "
        "and store them for faster opening.",
        "downloads/ --out bars.parquet",
        {"Input and output": "paths out", **_READING, "Overlapping files": "on_conflict"},
    ),
    "train encoder": Guide(
        "Pretrain the encoder, a GRU that sums up the day so far in one vector. It learns from the "
        "earlier dates of the bars with VICReg, which needs no labels.",
        "--bars bars.parquet --out runs/encoder",
        {
            "Input and output": "bars out wandb",
            "Training": "pretrain.steps pretrain.hidden pretrain.layers encoder seed",
            **_DEVICE,
        },
    ),
    "train adapter": Guide(
        "Fine-tune the adapter, which turns the encoder's vector into two soft tokens for a frozen "
        "language model. The encoder and the adapter are stored together, as a channel.",
        "--bars bars.parquet --encoder runs/encoder --out runs/channel",
        {
            "Input and output": "bars encoder out wandb",
            "Training": "model finetune.steps interval seed",
            "Hardware": "accelerator devices quantize",
        },
    ),
    "scorecard": Guide(
        "With --encoder, measure what its states forecast and describe, beside simple baselines. "
        "With --adapter or --see, test whether a model can answer questions about its input.",
        "--bars bars.parquet --encoder runs/encoder",
        {"Input and output": "bars out json dates", "What to score": "encoder adapter see model"},
    ),
    "embed": Guide(
        "Write the encoder's vector for the day so far, after every interval of every day.",
        "--bars bars.parquet --encoder runs/encoder --out states.parquet",
        {"Input and output": "bars encoder out interval"},
    ),
    "ask": Guide(
        "Ask the language model a question about one stock on one date.",
        '"Is it calm or volatile?" --adapter runs/channel --bars bars.parquet',
        {"The question": "question answers bars date minute chart", "Who answers": _SHOWN},
    ),
    "eval": Guide(
        "Let one policy choose between long and flat through each day, and test whether its "
        "choices anticipate returns. The policy is a language model or a simple rule.",
        "--bars bars.parquet --adapter runs/channel --out runs/eval",
        {
            "Input and output": "bars out wandb",
            "The policy": f"{_SHOWN} strategy context rule",
            "The test": "limit dates mirror cost_bps",
            **_DEVICE,
        },
    ),
    "audit": Guide(
        "Test whether any agent's logged decisions anticipate returns. It needs no model, and says "
        "how it read the log.",
        "decisions.csv --bars prices.csv --out runs/audit",
        {
            "Input and output": "paths bars out json",
            "If the log is not understood": "columns unit positions sell fill",
            "The test": "cost_bps reference",
        },
    ),
    "sweep": Guide(
        "Play several policies, called arms, on the same stocks and dates, and compare them. List "
        "the arms in a config file, each with the flags of eval that it needs.",
        "--config standard_laptop --bars bars.parquet --out runs/sweep",
        {
            "Input and output": "bars out estimate",
            "The arms": "arms reference model",
            "The test": "limit dates cost_bps",
            **_DEVICE,
        },
    ),
    "inspect": Guide(
        "Show one stored decision: the prompt, the soft tokens as words, and the model's answer.",
        "runs/eval --date 2024-03-05 --step 12",
        {"Which decision": "arm symbol date step seed", "Its chart": "chart bars"},
    ),
    "swap": Guide(
        "Find which learned part loses the signal. On simulated markets, the encoder and the "
        "adapter are each replaced by an exact counterpart.",
        "--out runs/swap",
        {"Output": "out seed limit", "Training": "model pretrain.steps finetune.steps", **_DEVICE},
    ),
    "dealer": Guide(
        "Run the market-making study. It trains a small Transformer to set a dealer's quotes in a "
        "simulated market, and swaps its actor and its critic for exact ones.",
        "--out runs/dealer",
        {"Output": "out seed workers", "The study's size": "runs markets samples train.steps"},
    ),
}


def short_help(command: str, kind: Any, config_help: str) -> str:
    guide, entries = GUIDES[command], _entries(kind)
    parts = [f"usage: softtape {command} [options]", textwrap.fill(guide.about, _WIDTH)]
    example = textwrap.wrap(f"softtape {command} {guide.example}", _WIDTH - 8)
    parts.append("Example:\n  " + " \\\n      ".join(example))
    for title, names in guide.groups.items():
        parts.append("\n".join([f"{title}:", *(entries[name] for name in names.split())]))
    more = [_entry("--config", config_help), _entry("--help_all", "List every flag.")]
    return "\n\n".join([*parts, "\n".join(["More:", *more])])


def _entries(kind: Any, prefix: str = "") -> dict[str, str]:
    entries: dict[str, str] = {}
    for member in members(kind):
        name = prefix + member.name
        if is_group(member):
            entries |= _entries(member.type, f"{name}.")
            continue
        sentences = re.split(r"(?<=\.) (?=[A-Z])", helps(kind)[member.name])
        text = " ".join(each for each in sentences if not each.startswith("In Python"))
        if get_origin(member.type) is Literal and not member.metadata.get("positional"):
            text += f" Choices: {', '.join(get_args(member.type))}."
        default = default_of(member)
        if isinstance(default, str | int | float) and not isinstance(default, bool):
            text += f" Default: {default}."
        flag = name.upper() if member.metadata.get("positional") else f"--{name}"
        entries[name] = _entry(flag, text)
    return entries


def _entry(flag: str, text: str) -> str:
    start, indent = f"  {flag} ".ljust(_INDENT), " " * _INDENT
    return textwrap.fill(
        text, _WIDTH, initial_indent=start, subsequent_indent=indent, break_on_hyphens=False
    )
