import json
import subprocess

import pytest
from support.server import binary
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

# Its tokens span quotes, brackets, escapes and parts of characters.
VALUES = [{"a": ["a", "b", "bb", ""], "b": {"n": 1.5, "kids": [[], [1, 2], {}]}}, 'the "é日本😀" line\n\tends\\ ab1']
CORPUS = [json.dumps(VALUES, ensure_ascii=False, **style) for style in ({}, {"separators": ",:"}, {"indent": 1})]


@pytest.fixture(scope="session")
def probe(tmp_path_factory):
    """Sends a request to tests/grammar/grammar_probe, and returns its answer."""
    folder = tmp_path_factory.mktemp("vocabulary")
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=340, initial_alphabet=alphabet, special_tokens=["<end>"])
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"eos_token": "<end>"}')
    command = [binary().with_name("grammar_probe"), folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def ask(**request):
            process.stdin.write(json.dumps(request).encode() + b"\n")
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        yield ask
