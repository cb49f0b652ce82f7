"""The study's report. Every sentence that states a finding is computed from the results."""

from collections.abc import Mapping
from typing import Any

from softtape.dealer import figures, published
from softtape.dealer.experiments import CONTROL_FAMILIES
from softtape.dealer.figures import Contrast
from softtape.dealer.tables import INTERVALS, captures, comparisons, ratios
from softtape.report.blocks import Block, Notice, Page, Paragraph, Plot, Section, Table

Results = dict[str, Any]


def page(results: Results) -> Page:
    protocol, parts = results["protocol"], results["parts"]
    subtitle = (
        f"Simulated markets. Actor: {parts['actor']}. Critic: {parts['critic']}. "
        f"{protocol['markets']:,} markets a family, {_runs(protocol['runs'])}, "
        f"{protocol['rounds']} rounds, seed {protocol['seed']}."
    )
    if "training" in results:
        subtitle += f" Each network trained for {results['training']['steps']:,} steps."
    sections = {
        "Summary": _summary,
        "What each part costs": _costs,
        "Loss by round": _rounds,
        "Against desk rules": _rules,
        "After a regime switch": _switch,
        "From the converged policy": _converged,
        "The critic's sample budget": _budget,
        "Controls": _controls,
        "Published against measured": _published,
    }
    built = [Section(title, blocks(results)) for title, blocks in sections.items()]
    return Page("The market-making swap", subtitle, built)


def _summary(results: Results) -> list[Block]:
    excess = results["excess"]
    costs = " ".join(
        f"{subject} changes the nominal loss by {excess['G0'][arm]['median']:+z.4f}, and has a "
        f"clear cost on {_count(excess, arm, 'POSITIVE')}."
        for subject, arm in (
            ("The actor", "ActorOnly"),
            ("The critic", "CriticOnly"),
            ("The plain average of the critic's samples", "SampleAvg"),
        )
    )
    return [
        Notice(costs, title="Which part costs"),
        Paragraph(
            "A dealer skews its quotes in a market of 15 states that can be solved exactly. G0 is "
            "the nominal family; F, V, L and I stress fees, volatility, liquidity and toxicity, "
            "moderately (1) or severely (2). Exact is policy mirror descent with an exact backup. "
            "ActorOnly, CriticOnly and FullLoop put in the actor, the critic or both, and "
            "SampleAvg's critic is the plain average of the samples. Loss is 1 at the random "
            "start and 0 at the optimum. Capture is 0 for the uniform policy and 1 for the optimum."
        ),
        ratios(results),
        Notice(
            "The paper gives no market equations, and the default constants were fitted to its "
            "figures. Capture is a control metric on a synthetic market, not trading profit.",
            title="A calibrated reconstruction",
            tone="warning",
        ),
    ]


def _costs(results: Results) -> list[Block]:
    chart = figures.by_family(results["excess"], "Loss less Exact's")
    beyond = {
        family: {f"{arm} less SampleAvg": each for arm, each in row.items()}
        for family, row in results["beyond_sample_average"].items()
    }
    return [
        Plot("excess", chart, f"Lower is better. {INTERVALS}"),
        comparisons("excess", results["excess"], "Loss less Exact's."),
        comparisons("beyond the average", beyond, "Loss beyond the average of the same samples."),
    ]


def _rounds(results: Results) -> list[Block]:
    chart = figures.loss_by_round(results["loss_by_round"])
    return [Plot("loss by round", chart, "The true loss of each round's policy.")]


def _rules(results: Results) -> list[Block]:
    rule = results["best_rule"]
    leads = {family: arms["FullLoop"] for family, arms in results["lead"].items()}
    return [
        Paragraph(
            "HINV leans against inventory and HIMB against order flow. HBEST is the best of 45 "
            f"linear rules on separate nominal markets: {rule['inventory']:g} on inventory, "
            f"{rule['imbalance']:g} on order flow and a constant of {rule['constant']:g}. CARRY "
            "plays the nominal twin's optimum. FullLoop leads HBEST on "
            f"{_count(leads, 'HBEST', 'POSITIVE')}, and trails it on "
            f"{_count(leads, 'HBEST', 'NEGATIVE')}."
        ),
        Plot("rules", figures.by_family(leads, "FullLoop's capture less the rule's"), INTERVALS),
        comparisons("rules", leads, "FullLoop's capture less each rule's."),
        captures("capture", results["capture"]),
    ]


def _switch(results: Results) -> list[Block]:
    rounds = results["protocol"]["rounds"]
    opening = (
        f"Each arm plays {rounds} rounds on the nominal market, then {rounds} on its severe twin, "
        "keeping its policy and its action values."
    )
    return _warm_start("switch", results, opening)


def _converged(results: Results) -> list[Block]:
    opening = (
        "Each arm starts on the severe twin with the nominal market's optimal action values, and "
        f"its optimal policy mixed with {results['protocol']['softening']:g} of the uniform one, "
        "since mirror descent cannot revive an action of probability 0. The result depends on "
        "that share."
    )
    return _warm_start("converged", results, opening)


def _warm_start(name: str, results: Results, opening: str) -> list[Block]:
    families = results[name]
    leads = {
        family: {arm: lead["CARRY"] for arm, lead in each["lead"].items()}
        for family, each in families.items()
    }
    finding = (
        f"FullLoop ends above CARRY on {_count(leads, 'FullLoop', 'POSITIVE')}, "
        f"and below it on {_count(leads, 'FullLoop', 'NEGATIVE')}."
    )
    return [
        Paragraph(f"{opening} {finding}"),
        Plot(name, figures.by_family(leads, "Capture less CARRY's"), INTERVALS),
        comparisons(name, leads, "Capture less CARRY's."),
        captures(f"{name} capture", {family: each["capture"] for family, each in families.items()}),
    ]


def _budget(results: Results) -> list[Block]:
    explanation = (
        "Sampling noise is SampleAvg's loss less Exact's. Network error is CriticOnly's less "
        "SampleAvg's, on the same draws. They sum to the excess in each market, though their "
        "medians need not."
    )
    if "training" in results:
        explanation += (
            f" The networks trained on {results['protocol']['samples']} samples only, so at other "
            "budgets their error includes the change of length, which can help or hurt."
        )
    parts = {
        "Excess": "excess",
        "Sampling noise": "sampling_noise",
        "Network error": "network_error",
    }
    blocks: list[Block] = []
    for family, rows in results["budget"].items():
        if rows:
            table = {str(row["samples"]): {a: row[b] for a, b in parts.items()} for row in rows}
            blocks += [
                Plot(f"budget {family}", figures.budget(rows), f"Family {family}. {INTERVALS}"),
                comparisons(f"budget {family}", table, f"Family {family}.", first="Samples"),
            ]
    return [Paragraph(explanation), *blocks] if blocks else []


def _controls(results: Results) -> list[Block]:
    controls = results["controls"]
    added = {name: {key: each[name] for key, each in controls.items()} for name in CONTROL_FAMILIES}
    text = "ZeroLogPolicy and ZeroQ blank one of the actor's inputs, and are set against ActorOnly."
    if "RandomMDP" in controls:
        runs = controls["RandomMDP"]["G0"]["n"] // results["protocol"]["markets"]
        text += (
            " CrossEntropy trains with another loss and RandomMDP on processes that are no "
            f"markets; both are set against FullLoop, in {_runs(runs)}."
        )
    return [Paragraph(text), comparisons("controls", added, "The loss that each control adds.")]


def _published(results: Results) -> list[Block]:
    if not published.is_comparable(results):
        return [Paragraph("This run changes the market or the loop, so no figure is comparable.")]
    caption = (
        "The market was calibrated on the fitted rows, so agreement there is no evidence. Held-out "
        "and network rows played no part in the fit. SampleAvg stands in for the paper's learned "
        "loop in the fitted and held-out rows. Both columns vary with the draw of the markets."
    )
    header = ["Quantity", "Role", "Published", "Measured"]
    return [Table("published", header, published.rows(results), caption, digits=4)]


def _runs(count: int) -> str:
    return "one run" if count == 1 else f"{count} runs"


def _count(rows: Mapping[str, Mapping[str, Contrast]], column: str, label: str) -> str:
    families = [family for family, row in rows.items() if row[column]["label"] == label]
    if len(families) == len(rows):
        return f"all {len(rows)} families"
    return ", ".join(families) or "no family"
