"""What became of each change of a setting."""

from dataclasses import dataclass, field

COLUMNS = ["settings", "changes", "matched", "refused", "differing", "invalid"]


@dataclass
class Tally:
    settings: set = field(default_factory=set)
    matched: int = 0
    invalid: int = 0  # The oracle itself refuses these, so they are not counted as changes.
    refused: list = field(default_factory=list)  # The settings that were named.
    differing: list = field(default_factory=list)

    def add_refusal(self, label, names, error):
        if named := [name for name in names if name in error]:
            self.refused.append(named[0])
        else:
            self.differing.append(f"{label}: refused without its name: {error}")

    def row(self):
        outcomes = [self.matched, len(self.refused), len(self.differing)]
        return [len(self.settings), sum(outcomes), *outcomes, self.invalid]

    def check(self, may_be_refused):
        assert not self.differing, "\n".join(self.differing)
        assert not (unexpected := set(self.refused) - set(may_be_refused)), unexpected
        assert self.matched > 0
