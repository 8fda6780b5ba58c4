"""Runs tests/text/tokenizer_probe, and makes the texts that tokenizers are compared on."""

import json
import os
import random
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROBE = Path(os.environ.get("OUTRIDER_BUILD_DIR", ROOT / "build/dev")) / "bin/tokenizer_probe"

SENTENCES = [
    "The quick brown fox doesn't jump; it's 12345 o'clock and THEY'LL pay $3.50!",
    "def f(x):\n\tif x:\r\n        return {'a': [1, 22, 333]}  # done\n\n\n",
    "Grüße aus Köln: naïve café, cafe\u0301, İstanbul, ΟΔΥΣΣΕΥΣ, ǅ, ſ, ẞ",
    "Привет, мир! مرحبا بالعالم ١٢٣ שָׁלוֹם नमस्ते दुनिया สวัสดีชาวโลก",
    "你好，世界。日本語のテキスト、カタカナー 한국어 \u1112\u1161\u11ab 가\u11a7",
    "🙂 👩\u200d👩\u200d👧 🇯🇵 👍🏽 ❤\ufe0f 𝒽𝑒𝓁𝓁𝑜 ﬁ ½ ² Ⅷ ㈱ ｆｕｌｌ \ufdfa",
    "a\u00a0b\u2003c\u3000d\u2028e\x85f\u180eg\u200bh\ufeffi\x0bj\x0ck\x1cl\x00m",
    "q\u0323\u0307 q\u0307\u0323 \u212b \u0958 snake_case a-b--c ... ▁marked▁ Ġ",
]
SPACES = [" ", " ", " ", "  ", "    ", " " * 25, "\n", "\n\n", " \n ", "\t", "\r\n"]


def sample_texts(tokens=(), count=150, seed=0):
    """Fixed sentences, then random mixtures of their fragments with whitespace and the given tokens."""
    rng = random.Random(seed)

    def fragment():
        kind = rng.random()
        if kind < 0.25:
            return rng.choice(SPACES)
        if kind < 0.45 and tokens:
            return rng.choice(tokens)
        sentence = rng.choice(SENTENCES)
        start = rng.randrange(len(sentence))
        return sentence[start : start + rng.randint(1, 14)]

    mixtures = ["".join(fragment() for _ in range(rng.randint(1, 12))) for _ in range(count)]
    return ["", *SPACES, *SENTENCES, *tokens, *mixtures]


def run(folder, requests=()):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    return subprocess.run([PROBE, folder], input=lines.encode(), capture_output=True, timeout=120)


def ask(folder, requests):
    result = run(folder, requests)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def encode(folder, texts, **options):
    return [reply["ids"] for reply in ask(folder, [{"encode": text, **options} for text in texts])]


def error_of(folder, requests=()):
    result = run(folder, requests)
    assert result.returncode == 1, result.stderr
    return result.stderr.decode()


def assert_encodes_like(folder, oracle, texts):
    """`oracle(text, add_special_tokens=...)` gives the expected ids."""
    for special in (True, False):
        for text, ids in zip(texts, encode(folder, texts, add_special_tokens=special), strict=True):
            assert ids == oracle(text, add_special_tokens=special), repr(text)


def assert_decodes_like(folder, oracle, sequences):
    """`oracle(ids, skip_special_tokens=...)` gives the expected text, whole and streamed."""
    for skip in (True, False):
        replies = ask(folder, [{"decode": ids, "skip_special_tokens": skip} for ids in sequences])
        for ids, reply in zip(sequences, replies, strict=True):
            assert reply["text"] == "".join(reply["chunks"]) == oracle(ids, skip_special_tokens=skip), ids


def assert_matches_tokenizers(folder, tokenizer, texts):
    assert_encodes_like(folder, lambda text, **options: tokenizer.encode(text, **options).ids, texts)
    special = {id for id, token in tokenizer.get_added_tokens_decoder().items() if token.special}

    def decode(ids, skip_special_tokens):
        # Skipped here, because the library overlooks a special token that its normalizer respells.
        shown = [id for id in ids if not (skip_special_tokens and id in special)]
        return tokenizer.decode(shown, skip_special_tokens=False)

    assert_decodes_like(folder, decode, [tokenizer.encode(text).ids for text in texts])


def assert_matches_transformers(folder, tokenizer, texts):
    assert_encodes_like(folder, tokenizer.encode, texts)
    assert_decodes_like(folder, tokenizer.decode, [tokenizer.encode(text) for text in texts])
    [summary] = ask(folder, [{}])
    bos, eos = (-1 if token is None else token for token in (tokenizer.bos_token_id, tokenizer.eos_token_id))
    assert summary == {"size": max(tokenizer.get_vocab().values()) + 1, "bos": bos, "eos": eos}
