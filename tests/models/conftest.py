import pytest
import torch
from models.score_probe import ScoreProbe
from models.tally import COLUMNS, Tally


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    with (tmp_path_factory.mktemp("probe") / "log").open("w") as log:
        probe = ScoreProbe(log)
        yield probe
        probe.close()


@pytest.fixture
def tally(record_property):
    # The models are so small that more threads only wait for each other, and for long on a busy machine.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    tally = Tally()
    yield tally
    torch.set_num_threads(threads)
    record_property("tally", tally.row())


def pytest_terminal_summary(terminalreporter):
    """Prints the tallies, and their sum for each file."""
    files = {}
    for report in terminalreporter.stats.get("", []):
        if row := dict(report.user_properties).get("tally"):
            file, test = report.nodeid.split("::")
            files.setdefault(file, {})[test] = row
    for file, rows in files.items():
        terminalreporter.section(file)
        total = [sum(column) for column in zip(*rows.values(), strict=True)]
        for name, row in [("", COLUMNS), *sorted(rows.items()), ("total", total)]:
            terminalreporter.line(f"{name:44}" + "".join(f"{count:>10}" for count in row))
