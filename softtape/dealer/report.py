"""The study's report. Every sentence that states a finding is computed from the results."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from softtape.dealer import figures, published
from softtape.dealer.figures import Contrast
from softtape.dealer.tables import INTERVALS, captures, comparisons, ratios
from softtape.report.blocks import Block, Notice, Page, Paragraph, Plot, Section, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Results = dict[str, Any]


def page(results: Results) -> Page:
    protocol, parts = results["protocol"], results["parts"]
    subtitle = (
        f"Simulated markets. Actor: {parts['actor']}. Critic: {parts['critic']}. "
        f"{protocol['markets']:,} markets a family, {_runs(protocol['runs'])}, "
        f"{protocol['rounds']} rounds, seed {protocol['seed']}."
    )
    if "sampler" in parts:
        subtitle += f" The critic's samples are drawn by {parts['sampler']}."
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
        "Why the critic costs": _noise,
        "Other targets and samplers": _designs,
        "The actor's step": _steps,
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
            "budgets their error includes the change in the samples' noise."
        )
    parts = {
        "Excess": "excess",
        "Sampling noise": "sampling_noise",
        "Network error": "network_error",
    }
    return _by_samples("budget", results, explanation, parts, figures.budget)


def _noise(results: Results) -> list[Block]:
    explanation = (
        "The final log policy is the first one plus the step times the sum of all the action "
        "values. So every round's sampling error stays in the logits, and their variances add up. "
        "The prediction adds normal noise of that total variance to Exact's final logits. The last "
        "arm has an exact critic, and an actor that makes an error of the same size in each round. "
        "Where the three agree, the cost comes from the size of the error, whichever part makes it."
    )
    parts = {"Measured": "sampling_noise", "Predicted": "predicted", "In the actor": "noisy_actor"}
    return _by_samples("predicted", results, explanation, parts, figures.predicted)


def _by_samples(
    name: str,
    results: Results,
    explanation: str,
    parts: Mapping[str, str],
    draw: Callable[[list[dict[str, Any]]], "Figure"],
) -> list[Block]:
    blocks: list[Block] = []
    for family, rows in results["budget"].items():
        if rows:
            table = {str(row["samples"]): {a: row[b] for a, b in parts.items()} for row in rows}
            blocks += [
                Plot(f"{name} {family}", draw(rows), f"Family {family}. {INTERVALS}"),
                comparisons(f"{name} {family}", table, f"Family {family}.", first="Samples"),
            ]
    return [Paragraph(explanation), *blocks] if blocks else []


def _designs(results: Results) -> list[Block]:
    by_family, nominal = results["designs"], results["designs"]["G0"]
    table = {name: {family: row[name] for family, row in by_family.items()} for name in nominal}
    best = min(nominal, key=lambda name: nominal[name]["median"])
    text = (
        f"None of these critics is trained, and each draws {results['protocol']['samples']} "
        "successors a round. The expected backup averages over the policy in each successor, where "
        "the sample average draws one action. The others build on it. A half step moves Q halfway "
        "to its target, and three backups reuse one round's samples. Samples are pooled with those "
        "of earlier rounds, or pooled within a round to estimate how order flow moves. Stratified "
        "draws take a successor from each equal slice of probability, with the same random numbers "
        "for every action. "
        f"On G0 the least excess is {nominal[best]['median']:z.4f} ({best.lower()}), "
        f"against {nominal['Sample average']['median']:z.4f} for the sample average."
    )
    return [
        Paragraph(text),
        Plot("designs", figures.designs(nominal), f"Family G0. Lower is better. {INTERVALS}"),
        comparisons("designs", table, "Loss less Exact's.", first="Critic"),
    ]


def _steps(results: Results) -> list[Block]:
    excess: dict[str, dict[str, Contrast]] = {}
    leads: dict[str, dict[str, dict[str, Contrast]]] = {"HBEST": {}, "CARRY": {}}
    for family, rows in results["steps"].items():
        for row in rows:
            step = f"{row['step_size']:g}"
            excess.setdefault(step, {})[family] = row["excess"]
            for rule, table in leads.items():
                table.setdefault(step, {})[family] = row["lead"][rule]
    usual = f"{results['protocol']['step_size']:g}"
    text = (
        "The exact actor takes longer steps, with the sample average as its critic. Exact stays "
        f"at a step of {usual}, so a loss below Exact's means that the longer step gains more than "
        "the sampling noise costs."
    )
    return [
        Paragraph(text),
        comparisons("steps", excess, "Loss less Exact's. Lower is better.", first="Step"),
        *(
            comparisons(f"steps {rule}", table, f"Capture less {rule}'s.", first="Step")
            for rule, table in leads.items()
        ),
    ]


def _controls(results: Results) -> list[Block]:
    controls = results["controls"]
    text = "ZeroLogPolicy and ZeroQ blank one of the actor's inputs, and are set against ActorOnly."
    if "RandomMDP" in controls:
        runs = controls["RandomMDP"]["G0"]["n"] // results["protocol"]["markets"]
        text += (
            " CrossEntropy trains with another loss, and RandomMDP on random decision processes. "
            "Handed is given each successor's action value, which the main network must look up. "
            "These three are set against FullLoop. HandedRandomMDP has the last two changes, and "
            f"is set against Handed. The trained controls have {_runs(runs)}."
        )
    caption = "The loss that each control adds."
    return [Paragraph(text), comparisons("controls", controls, caption, first="Control")]


def _published(results: Results) -> list[Block]:
    if not (rows := results["published"]):
        return [Paragraph("This run changes the market or the loop, so no figure is comparable.")]
    caption = (
        "The market was calibrated on the fitted rows, so agreement there is no evidence. For "
        "FullLoop against HINV the paper gives only a sign, which is negative. "
    )
    columns = {name: name.capitalize() for name in ("quantity", "published", "measured")}
    if "below" in rows[0]:
        columns |= {"low": "Draws from", "high": "Draws to", "below": "Share below published"}
        caption += (
            f"The paper has {published.PAPERS_MARKETS} markets, so each figure is also taken on "
            "many draws of that size from this run's. The range holds 95% of those draws, and a "
            "published figure within it differs from ours by no more than luck."
        )
    else:
        caption += (
            "Both figures vary with the draw of the markets. A run on at least "
            f"{published.ENOUGH_MARKETS} markets, such as --config luck, shows by how much."
        )
    columns["role"] = "Role"
    cells = [[row[key] for key in columns] for row in rows]
    return [Table("published", list(columns.values()), cells, caption, digits=4)]


def _runs(count: int) -> str:
    return "one run" if count == 1 else f"{count} runs"


def _count(rows: Mapping[str, Mapping[str, Contrast]], column: str, label: str) -> str:
    families = [family for family, row in rows.items() if row[column]["label"] == label]
    if len(families) == len(rows):
        return f"all {len(rows)} families"
    return ", ".join(families) or "no family"
