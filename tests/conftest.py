import os
import sys

import pytest
from support.package import FOLDER

sys.path.insert(0, str(FOLDER))
# PyTorch's threads would spin while another worker has their core, which makes small steps many times slower.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A small random Llama whose vocabulary is padded beyond its tokenizer's."""
    from support.models import tiny_model  # PyTorch is slow to import, and many tests do without it.

    return tiny_model(tmp_path_factory.mktemp("tiny"), vocab_size=272, num_hidden_layers=4)


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")  # Only the tests in cuda/ use the host's GPU.
        patch.setenv("OUTRIDER_PACKED_CACHE_DIR", str(tmp_path_factory.mktemp("packed")))
        yield


def fail_on_reports(folder):
    reports = []
    for path in folder.iterdir():
        reports.append(path.read_text(errors="replace"))
        path.unlink()
    if reports:
        pytest.fail("\n".join(reports), pytrace=False)


@pytest.fixture(scope="session", autouse=True)
def sanitizer_reports(tmp_path_factory):
    """The folder to which sanitized programs report, as a server's log and exit status often go unread."""
    folder = tmp_path_factory.mktemp("sanitizer")
    with pytest.MonkeyPatch.context() as patch:
        threads = f"second_deadlock_stack=1:suppressions={os.path.dirname(__file__)}/tsan.supp"
        for name, own in [("ASAN", ""), ("TSAN", threads), ("UBSAN", "print_stacktrace=1")]:
            patch.setenv(f"{name}_OPTIONS", f"{own}:{os.environ.get(f'{name}_OPTIONS', '')}:log_path={folder}/report")
        yield folder
    fail_on_reports(folder)  # Those of the servers that lasted the whole session.


@pytest.fixture(autouse=True)
def no_sanitizer_report(sanitizer_reports):
    yield
    fail_on_reports(sanitizer_reports)
