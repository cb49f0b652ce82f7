"""What the reader decided, and what became of every row."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(kw_only=True)
class Quality:
    kept: int = 0
    outside_hours: int = 0
    duplicates: int = 0
    revised: int = 0  # left out for another bar of the same symbol and minute
    unusable: Counter[str] = field(default_factory=Counter)  # reason -> rows
    repaired: int = 0  # among the kept
    text_lines: int = 0  # not rows: footers, totals and repeated headers
    files: int = 0
    _decisions: Counter[tuple[str, str | None]] = field(default_factory=Counter)

    def decide(self, decision: str, flag: str | None = None, *, files: int = 1) -> None:
        """Note a decision about one file, or with `files=0` about them all."""
        self._decisions[decision, flag] += files

    def decisions(self) -> list[str]:
        return [
            decision
            + (f" ({files:,} of {self.files:,} files)" if 0 < files < self.files else "")
            + (f". {flag} overrides." if flag else ".")
            for (decision, flag), files in self._decisions.items()
        ]

    def rows(self) -> dict[str, int]:
        """Count every row that was read, once, by what became of it."""
        reasons = {f"unusable: {reason}": rows for reason, rows in self.unusable.items() if rows}
        return {
            "kept": self.kept,
            "outside hours": self.outside_hours,
            "exact duplicate": self.duplicates,
            **({"revised": self.revised} if self.revised else {}),
            **(reasons or {"unusable": 0}),
        }

    def besides(self) -> dict[str, int]:
        """Count the repairs and skipped lines, which do not add to the rows."""
        counts = {
            "zero or missing opens repaired": self.repaired,
            "text lines skipped": self.text_lines,
        }
        return {label: count for label, count in counts.items() if count}
