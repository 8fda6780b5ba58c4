"""Damaged files, invalid UTF-8 and very long runs."""

import json
import random

import pytest
from support import small_tokenizers as small
from support.tokenizer_probe import ask, encode, error_of, run
from tokenizers import AddedToken, Regex, normalizers, pre_tokenizers


@pytest.fixture(scope="module")
def source():
    return small.byte_fallback().to_str()


def split_on(expression):
    return {"type": "Split", "pattern": {"Regex": expression}, "behavior": "Isolated", "invert": False}


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        (["normalizer"], {"type": "Nmt"}, 'normalizer "Nmt" is not supported'),
        (["normalizer"], {"type": "Precompiled", "precompiled_charsmap": "/wAAAAAA"}, "is cut short"),
        (["pre_tokenizer"], {"type": "UnicodeScripts"}, 'pre-tokenizer "UnicodeScripts" is not supported'),
        (["post_processor"], {"type": "Other"}, 'post-processor "Other" is not supported'),
        (["decoder"], {"type": "CTC"}, 'decoder "CTC" is not supported'),
        (["model", "type"], "Other", 'model "Other" is not supported'),
        (["model"], None, "no vocabulary"),
        (["model", "vocab", "a"], 2**40, "outside 0 to"),
        (["model", "vocab", "a"], -1, "outside 0 to"),
        (["model", "vocab", "a"], "1", '"vocab" is malformed'),
        (["model", "merges", 0], ["a"], '"merges" is malformed'),
        (["model", "merges", 0], "abc", "merge 1 is not two pieces"),
        (["model", "merges", 1], ["a", "absent"], 'merge 2 needs "absent"'),
        (["model", "fuse_unk"], 1, '"fuse_unk" must be true or false'),
        (["added_tokens", 0, "content"], None, '"content" is missing'),
        (["post_processor", "special_tokens", "<s>", "ids"], [99999], "adds token 99999"),
        (["pre_tokenizer"], split_on("[a"), "does not compile"),
        (["pre_tokenizer"], split_on("(a"), "does not compile"),
        (["padding"], json.loads("[" * 300 + "]" * 300), "nested more than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_cause(tmp_path, source, place, value, cause):
    parent = document = json.loads(source)
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    (tmp_path / "tokenizer.json").write_text(json.dumps(document))
    message = error_of(tmp_path)
    assert cause in message and str(tmp_path) in message


@pytest.mark.parametrize(
    ("part", "members", "step"),
    [
        ("normalizer", "normalizers", {"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}),
        ("normalizer", "normalizers", {"type": "ByteLevel"}),
        ("pre_tokenizer", "pretokenizers", {"type": "ByteLevel"}),
        ("decoder", "decoders", {"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}),
    ],
)
def test_steps_that_each_double_a_text_are_stopped(tmp_path, source, part, members, step):
    document = json.loads(source) | {part: {"type": "Sequence", members: [step] * 60}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(document))
    done = run(tmp_path, [{"encode": "a é"}])
    assert done.returncode == 1 and b"over 64 times as long" in done.stderr


def test_any_value_of_the_wrong_type_loads_or_is_refused(tmp_path, source):
    rng = random.Random(0)
    for _ in range(200):
        parent = document = json.loads(source)
        while True:
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not isinstance(parent[key], dict | list) or not parent[key] or rng.random() < 0.2:
                break
            parent = parent[key]
        parent[key] = rng.choice([None, True, -1, 0.5, 10**6, "", "x", [], [[]], {}])
        (tmp_path / "tokenizer.json").write_text(json.dumps(document))
        assert run(tmp_path, [{"encode": "a <s> 世"}, {"decode": [1, 300, 200]}]).returncode in (0, 1)


@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.999])
def test_cut_off_tokenizer_json(tmp_path, source, fraction):
    (tmp_path / "tokenizer.json").write_bytes(source.encode()[: int(len(source) * fraction)])
    assert "tokenizer.json: it is not valid JSON at line" in error_of(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("tokenizer.model", b"", "not a whole SentencePiece model"),
        ("tokenizer.model", b"\n\x0e\n\x05<unk", "not a whole SentencePiece model"),
        ("tokenizer.model", b"IQ== 0\nIg== 1\nIw", "line 3"),
        ("merges.txt", b"#version: 0.2\na \xff\n", "not valid UTF-8 at line 2"),
        ("merges.txt", b"#version: 0.2\na zz\n", "merge 1 needs"),
        ("vocab.json", b"[]", "no vocabulary"),
        ("tokenizer_config.json", b'{"legacy": "yes"}', '"legacy" must be true or false'),
        ("tokenizer_config.json", b'{"added_tokens_decoder": {"x": "y"}}', "not a token id"),
        ("special_tokens_map.json", b"{", "not valid JSON"),
        ("added_tokens.json", b'{"a": "b"}', "not a whole number"),
    ],
)
def test_other_damaged_files(tmp_path, name, content, cause):
    small.byte_level().model.save(str(tmp_path))
    (tmp_path / name).write_bytes(content)
    message = error_of(tmp_path)
    assert name in message and cause in message


def test_folder_without_a_tokenizer(tmp_path):
    assert "has no tokenizer.json" in error_of(tmp_path)


@pytest.mark.parametrize("build", [small.byte_level, small.byte_fallback])
def test_invalid_utf8_is_encoded_as_replacement_characters(tmp_path, build):
    tokenizer = build()
    rng = random.Random(0)
    inputs = [rng.choices(b"a \x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xe0\xed\xef\xf0\xf4\xf5", k=8) for _ in range(500)]
    expected = [tokenizer.encode(bytes(text).decode(errors="replace")).ids for text in inputs]
    assert encode(small.save(tokenizer, tmp_path), inputs) == expected


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_long_word_merges_as_in_the_reference(tmp_path, shuffled):
    """Once shuffled, a merge can make a pair whose rank has had its turn."""
    chance = random.Random(0)
    tokenizer = small.byte_level()
    if shuffled:
        tokenizer = small.edited(tokenizer, lambda document: chance.shuffle(document["model"]["merges"]))
    pieces = sorted(piece for piece in tokenizer.get_vocab() if piece.isascii() and piece.isalpha())
    texts = ["".join(chance.choices(pieces, k=20_000)), "l" * 20_001, "the" * 7000]
    expected = [tokenizer.encode(text).ids for text in texts]
    assert encode(small.save(tokenizer, tmp_path), texts) == expected


@pytest.mark.parametrize("build", [small.byte_level, small.byte_fallback])
def test_long_runs_take_linear_time(tmp_path, build):
    tokenizer = build()
    tokenizer.add_tokens([AddedToken("\t", lstrip=True, rstrip=True)])
    if build is small.byte_level:
        tokenizer.normalizer = normalizers.NFC()
        words = pre_tokenizers.Split(Regex(r"(?:th|e)+|\s*[\r\n]+|\s+(?!\S)|\s+"), "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, tokenizer.pre_tokenizer])
    texts = [unit * (500_000 // len(unit.encode())) + "x" for unit in (" ", "\t", "\n ", "the", "\u0307\u0323")]
    for reply in ask(small.save(tokenizer, tmp_path), [{"encode": text} for text in texts]):
        # Quadratic work on half a megabyte would take minutes.
        assert reply["ids"] and reply["seconds"] < 5
