import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]


@pytest.fixture(scope="session")
def render(tmp_path_factory):
    """Runs ChatTemplate. Returns {"prompt"} or {"error", "field"}; the field is None for an error at start-up."""
    program = ROOT / os.environ.get("OUTRIDER_BUILD_DIR", "build/dev") / "bin/chat_probe"
    defaults = {"folder": tmp_path_factory.mktemp("empty"), "messages": [{"role": "user", "content": "Hi"}]}
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as probe:

        def ask(**request):
            print(json.dumps(defaults | request, default=str), file=probe.stdin, flush=True)
            return json.loads(probe.stdout.readline())

        yield ask


@pytest.fixture(scope="session")
def reference():
    """Renders source and variables in Transformers' own Jinja environment. Returns None where that fails."""
    from transformers.utils.chat_template_utils import _compile_jinja_template

    def run(source, variables):
        try:
            return _compile_jinja_template(source).render(variables)
        except Exception:
            return None

    return run
