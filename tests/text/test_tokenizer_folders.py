"""Whole model folders in each format, against Transformers, tokenizers and SentencePiece."""

import base64
import io
import json
import shutil

import pytest
import sentencepiece
import tiktoken
from support import small_tokenizers as small
from support import tokenizer_probe as probe
from support.server import DATA
from tokenizers import Tokenizer
from transformers import AutoTokenizer, TokenizersBackend
from transformers.convert_slow_tokenizer import TikTokenConverter, bytes_to_unicode

SAMPLES = DATA / "tokenizers"
TEXTS = probe.sample_texts(["<s>", "</s>", "<|endoftext|>", "<|im_start|>", "<|user|>", "[INST]"])


def write_json(path, **members):
    path.write_text(json.dumps(members))


def check_against_transformers(folder, texts=TEXTS, loader=AutoTokenizer):
    probe.assert_matches_transformers(folder, loader.from_pretrained(folder), texts)


def copy_sample(name, folder, *files):
    if not (SAMPLES / name).is_dir():
        pytest.skip(f"no sample tokenizers in {SAMPLES}")
    for file in files or [path.name for path in (SAMPLES / name).iterdir()]:
        shutil.copyfile(SAMPLES / name / file, folder / file)
    return folder


def train_sentencepiece(folder, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(probe.SENTENCES[:4] * 10),
        model_writer=model,
        vocab_size=450,
        hard_vocab_limit=False,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())


def check_against_sentencepiece(folder, arrange=list):
    oracle = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
    texts = probe.sample_texts()
    sequences = oracle.encode(texts)
    assert list(map(arrange, probe.encode(folder, texts, add_special_tokens=False))) == list(map(arrange, sequences))
    probe.assert_decodes_like(folder, lambda ids, **_: oracle.decode(ids), sequences)


@pytest.mark.parametrize("model_type", ["bpe", "unigram"])
@pytest.mark.parametrize("add_dummy_prefix", [False, True])
def test_sentencepiece(tmp_path, model_type, add_dummy_prefix):
    train_sentencepiece(tmp_path, model_type=model_type, add_dummy_prefix=add_dummy_prefix)
    # Two orders of the same pieces tie under Unigram, and releases of the library break that tie differently.
    check_against_sentencepiece(tmp_path, sorted if model_type == "unigram" else list)


@pytest.mark.parametrize(
    "settings",
    [
        {"legacy": False, "add_bos_token": True},
        {"legacy": False, "add_prefix_space": False, "add_eos_token": True},
        {"legacy": False, "added_tokens_decoder": {"450": {"content": "<|user|>", "rstrip": True, "special": True}}},
    ],
    ids=str,
)
def test_sentencepiece_settings(tmp_path, settings):
    train_sentencepiece(tmp_path, model_type="bpe")
    write_json(tmp_path / "tokenizer_config.json", tokenizer_class="LlamaTokenizer", **settings)
    check_against_transformers(tmp_path)


def test_legacy_sentencepiece_adds_a_space_after_each_special_token(tmp_path):
    train_sentencepiece(tmp_path, model_type="bpe")
    write_json(tmp_path / "tokenizer_config.json", legacy=True, add_bos_token=True)
    check_against_transformers(tmp_path, loader=TokenizersBackend)


@pytest.mark.parametrize("name", ["GPT2Tokenizer", "Qwen2Tokenizer"])
@pytest.mark.parametrize("add_prefix_space", [False, True])
def test_vocab_and_merges(tmp_path, name, add_prefix_space):
    small.byte_level().model.save(str(tmp_path))
    size = len(json.loads((tmp_path / "vocab.json").read_text()))
    write_json(tmp_path / "tokenizer_config.json", tokenizer_class=name, add_prefix_space=add_prefix_space)
    write_json(tmp_path / "added_tokens.json", **{"<|endoftext|>": size, "[INST]": size + 1, "<|user|>": size + 2})
    write_json(tmp_path / "special_tokens_map.json", eos_token={"content": "<|user|>"}, unk_token="<|endoftext|>")
    check_against_transformers(tmp_path)


def test_tiktoken(tmp_path, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    lines = [f"{base64.b64encode(token).decode()} {id}\n" for token, id in ranks_of("small").items()]
    (tmp_path / "tokenizer.model").write_text("".join(lines))
    added = {str(len(lines) + i): {"content": token, "special": True} for i, token in enumerate(["<s>", "</s>"])}
    write_json(tmp_path / "tokenizer_config.json", added_tokens_decoder=added, bos_token="<s>", add_bos_token=True)
    check_against_transformers(tmp_path, loader=TokenizersBackend)


@pytest.mark.parametrize(
    "settings",
    [
        {"eos_token": "</s>", "pad_token": "<|user|>", "additional_special_tokens": ["[INST]", "fox"]},
        {"bos_token": "<s>", "add_bos_token": False, "split_special_tokens": True},
        {"added_tokens_decoder": {"2": {"content": "</s>", "lstrip": True, "normalized": False, "special": True}}},
    ],
    ids=str,
)
def test_settings_beside_tokenizer_json(tmp_path, settings):
    small.save(small.byte_fallback(), tmp_path)
    write_json(tmp_path / "tokenizer_config.json", **settings)
    check_against_transformers(tmp_path, loader=TokenizersBackend)


def test_defaults_come_from_the_model_type(tmp_path):
    small.save(small.byte_level(), tmp_path)
    write_json(tmp_path / "config.json", model_type="gpt2")
    check_against_transformers(tmp_path)


@pytest.mark.parametrize("name", ["gpt-neox", "llama2", "mistral-7b-instruct-v0.3", "phi-3-mini"])
def test_real_tokenizer_json(tmp_path, name):
    copy_sample(name, tmp_path, "tokenizer.json")
    probe.assert_matches_tokenizers(tmp_path, Tokenizer.from_file(str(tmp_path / "tokenizer.json")), TEXTS)


@pytest.mark.parametrize(
    ("name", "model_type"),
    [("mistral-7b-instruct-v0.3", "mistral"), ("phi-3-mini", "phi3"), ("qwen2", "qwen2")],
)
def test_real_folder(tmp_path, name, model_type):
    write_json(copy_sample(name, tmp_path) / "config.json", model_type=model_type)
    check_against_transformers(tmp_path)


def test_real_tiktoken(tmp_path):
    lines = (copy_sample("llama3", tmp_path) / "tokenizer.model").read_text().splitlines()
    ranks = {base64.b64decode(token): int(id) for token, id in map(str.split, lines)}
    special = {"<|eot_id|>": 128009}
    oracle = tiktoken.Encoding("", pat_str=TikTokenConverter().pattern, mergeable_ranks=ranks, special_tokens=special)
    texts = probe.sample_texts(list(special))
    assert probe.encode(tmp_path, texts) == [oracle.encode(text, allowed_special="all") for text in texts]


# As tokenization_kimi.py has it.
KIMI_PATTERN = "|".join(
    [
        r"[\p{Han}]+",
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+"
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*"
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ]
)


def ranks_of(source):
    """A small vocabulary, or a real one with many more merges."""
    if source == "llama3":
        if not (path := SAMPLES / "llama3/tokenizer.model").exists():
            pytest.skip(f"no sample tokenizers in {SAMPLES}")
        return {base64.b64decode(token): int(id) for token, id in map(str.split, path.read_text().splitlines())}
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    vocabulary = small.byte_level().get_vocab(with_added_tokens=False)
    return {bytes(map(byte_of.get, piece)): id for piece, id in vocabulary.items()}


@pytest.mark.parametrize("source", ["small", "llama3"])
def test_kimis_tiktoken(tmp_path, source):
    ranks = ranks_of(source)
    lines = [f"{base64.b64encode(token).decode()} {id}\n" for token, id in ranks.items()]
    (tmp_path / "tiktoken.model").write_text("".join(lines))
    special = {"[BOS]": len(ranks), "<|tool_call_begin|>": len(ranks) + 13}
    added = {id: {"content": token, "special": token == "[BOS]"} for token, id in special.items()}
    write_json(tmp_path / "tokenizer_config.json", added_tokens_decoder=added, bos_token="[BOS]")
    oracle = tiktoken.Encoding("", pat_str=KIMI_PATTERN, mergeable_ranks=ranks, special_tokens=special)
    texts = [*probe.sample_texts(list(special)), "camelCase汉字abc々、THEY'RE 12345"]
    assert probe.encode(tmp_path, texts) == [oracle.encode(text, allowed_special="all") for text in texts]


def check_tekken(folder, special):
    file = json.loads((folder / "tekken.json").read_text())
    first, size = (file["config"][f"default_{key}"] for key in ("num_special_tokens", "vocab_size"))
    ranks = {base64.b64decode(token["token_bytes"]): token["rank"] + first for token in file["vocab"][: size - first]}
    oracle = tiktoken.Encoding("", pat_str=file["config"]["pattern"], mergeable_ranks=ranks, special_tokens=special)
    texts = [text for text in probe.sample_texts(list(special)) if "<s>" not in text and "</s>" not in text]
    assert probe.encode(folder, texts) == [[1, *oracle.encode(text, allowed_special="all")] for text in texts]


def test_tekken(tmp_path):
    ranks = sorted(ranks_of("small").items(), key=lambda entry: entry[1])
    vocab = [{"rank": rank, "token_bytes": base64.b64encode(token).decode()} for rank, (token, _) in enumerate(ranks)]
    config = {
        "pattern": r"\p{L}+|\s+|[^\p{L}\s]",
        "default_num_special_tokens": 40,
        "default_vocab_size": len(vocab) + 30,
    }
    listed = [{"rank": rank, "token_str": token} for rank, token in [(1, "<s>"), (2, "</s>"), (34, "[THINK]")]]
    write_json(tmp_path / "tekken.json", config=config, vocab=vocab, special_tokens=listed)
    check_tekken(tmp_path, {"[THINK]": 34, "<SPECIAL_39>": 39})


def test_real_tekken(tmp_path):
    check_tekken(copy_sample("tekken-240911", tmp_path), {"[INST]": 3, "[TOOL_CALLS]": 9, "<SPECIAL_20>": 20})


@pytest.mark.parametrize("name", ["llama2", "yi-6b-chat"])
def test_real_sentencepiece(tmp_path, name):
    check_against_sentencepiece(copy_sample(name, tmp_path, "tokenizer.model", "tokenizer_config.json"))


@pytest.mark.parametrize("name", ["llama2", "mistral-7b-instruct-v0.3", "yi-6b-chat"])
def test_real_sentencepiece_with_special_tokens(tmp_path, name):
    copy_sample(name, tmp_path, "tokenizer.model", "tokenizer_config.json")
    check_against_transformers(tmp_path, loader=TokenizersBackend)
