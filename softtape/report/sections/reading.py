"""The reading test in tables and a figure."""

from softtape.probes.reading import Reading
from softtape.report.blocks import Block, Cell, Paragraph, Plot, Table
from softtape.report.forest import forest_plot

METHOD = (
    "Each fact is computed from the day's completed minutes, and holds when it is above its mean "
    "on training dates. The model is asked about it in questions that have a high and a low "
    "answer. AUC is the chance that the model favours the high answer more where the fact holds "
    "than where it does not, averaged over the questions. “Inputs swapped” gives each decision "
    "another's input, so it must be near 0.5. Accuracy is the share of right answers, once each "
    "question's median logit is subtracted. “No layers” compares the soft tokens directly with the "
    "answers' embeddings: a model that does no better has added nothing to the words. “The words "
    "themselves” scores the tokens' weights on the words that state the fact. The 95% intervals "
    "come from resampling dates, and leave out the choice of questions. The facts describe the "
    "past, so reading them well is no skill in forecasting."
)


def headline(reading: Reading) -> list[Block]:
    names = {"auc": "AUC", "accuracy": "Accuracy", "swapped": "Inputs swapped"}
    names |= {"no_layers": "No layers", "words": "The words themselves"}
    facts = reading.facts
    shown = [name for name in names if any(getattr(fact, name) for fact in facts.values())]
    header = ["Fact", *(names[name] for name in shown)]
    rows: list[list[Cell]] = [
        [name, *(getattr(fact, column) for column in shown)] for name, fact in facts.items()
    ]
    rows.append(["mean", reading.mean, *[None] * (len(shown) - 1)])
    caption = (
        f"How well {reading.model} answers questions about its {reading.input}, on "
        f"{reading.decisions} decisions."
    )
    if reading.failed_answers:
        caption += f" {reading.failed_answers:,} failed answers are left out."
    verdict = "was not shown to read any fact"
    if reading.better_than_a_coin:
        verdict = "reads at least one fact clearly"
    sentence = Paragraph(f"The model {verdict} better than a coin, whose AUC is 0.5.")
    return [Table("reading", header, rows, caption, digits=2), sentence]


def details(reading: Reading) -> list[Block]:
    facts = reading.facts
    series = {
        "the model": [fact.auc for fact in facts.values()],
        "inputs swapped": [fact.swapped for fact in facts.values()],
    }
    figure = forest_plot(list(facts), series, axis_label="AUC", null=0.5)
    rows: list[list[Cell]] = [
        [name, text, auc] for name, fact in facts.items() for text, auc in fact.questions.items()
    ]
    return [
        Plot("reading", figure, "Each fact's AUC. The line marks a coin's 0.5, and 1 is perfect."),
        Table("questions", ["Fact", "Question", "AUC"], rows, digits=2),
    ]
