"""The vocabularies in GGUF files, against the tokenizers that they were made from."""

import io
import json
import re
import string
import unicodedata

import gguf
import pytest
import sentencepiece
from support.gguf_files import finish
from support.server import DATA
from support.tokenizer_probe import SENTENCES, assert_matches_tokenizers, encode, error_of, sample_texts
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def splitting_at(*patterns):
    words = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    return [*words, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]


def splitting(digits):
    return splitting_at(WORDS.replace("DIGITS", digits))


def splitting_by_case(ending, digits):
    words = [rf"[^\r\n\p{{L}}\p{{N}}]?{letters}{ending}" for letters in (f"{UPPER}*{LOWER}+", f"{UPPER}+{LOWER}*")]
    return splitting_at("|".join([*words, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"]))


STAGES = {
    "gpt-2": [pre_tokenizers.ByteLevel(add_prefix_space=False)],
    "smollm": [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)],
    "qwen2": splitting(r"\p{N}"),
    "llama-bpe": splitting(r"\p{N}{1,3}"),
    "lfm2": splitting(r"\p{N}{1,3}"),
    "minimax-m2": splitting_by_case("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}"),
    "dbrx": splitting(r"\p{N}{1,3}"),
    "olmo": [pre_tokenizers.ByteLevel(add_prefix_space=False)],
    "tekken": splitting_by_case("", r"\p{N}"),
    "gpt-4o": splitting_by_case("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}"),
    "deepseek-coder": splitting_at(r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-퟿]+", r"\p{N}"),
    "glm4": splitting(r"\p{N}{1,3}"),
    "qwen35": splitting_at(WORDS.replace(r"?\p{L}+|DIGITS| ?[^", r"?[\p{L}\p{M}]+|\p{N}| ?[^\p{M}")),
    "deepseek-v3": splitting_at(
        r"\p{N}{1,3}",
        "[一-龥぀-ゟ゠-ヿ]+",
        f"[{re.escape(string.punctuation)}][A-Za-z]+|"
        r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ),
    "kimi-k2": splitting_at(
        r"\p{Han}+|"
        + "".join(
            rf"[^\r\n\p{{L}}\p{{N}}]?[{UPPER}&&\P{{Han}}]{first}[{LOWER}&&\P{{Han}}]{second}(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
            for first, second in ("*+", "+*")
        )
        + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    ),
}
STAGES["joyai-llm"] = STAGES["deepseek-v3"]


def save(path, architecture="llama", **fields):
    writer = gguf.GGUFWriter(path, architecture)
    for name, value in fields.items():
        getattr(writer, f"add_{name}")(value)
    finish(writer)
    return path


def train(name, special):
    """A tokenizer, and the fields of a file that has it."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=name in ("llama-bpe", "tekken", "glm4", "lfm2")))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFC()] if name in ("qwen2", "qwen35", "olmo", "minimax-m2") else []
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(STAGES[name])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), special_tokens=[special])
    tokenizer.train_from_iterator(SENTENCES, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return tokenizer, {
        "tokenizer_model": "gpt2",
        "token_list": sorted(model["vocab"], key=model["vocab"].get),
        "token_types": [gguf.TokenType.CONTROL] + [gguf.TokenType.NORMAL] * (len(model["vocab"]) - 1),
        "token_merges": [" ".join(pair) for pair in model["merges"]],
    }


@pytest.mark.parametrize("name", STAGES)
def test_byte_pairs(tmp_path, name):
    tokenizer, fields = train(name, "<|end|>")
    path = save(tmp_path / "vocabulary.gguf", tokenizer_pre=name, **fields)
    assert_matches_tokenizers(path, tokenizer, sample_texts(["<|end|>"]))


@pytest.mark.parametrize(
    ("architecture", "name", "special"), [("qwen2", "qwen2", "<|im_end|>"), ("llama", "llama-bpe", "<|begin_of_text|>")]
)
def test_older_files_do_not_name_their_splitting(tmp_path, architecture, name, special):
    tokenizer, fields = train(name, special)
    assert_matches_tokenizers(save(tmp_path / "old.gguf", architecture, **fields), tokenizer, sample_texts([special]))


@pytest.mark.parametrize("ending", ["<|im_end|>", "<eos>"])
def test_a_token_that_ends_a_reply_is_special_though_unmarked(tmp_path, ending):
    tokenizer, fields = train("gpt-2", ending)
    del fields["token_types"]
    path = save(tmp_path / "vocabulary.gguf", tokenizer_pre="gpt-2", **fields)
    assert_matches_tokenizers(path, tokenizer, sample_texts([ending], count=20))


def test_scored_pieces(tmp_path):
    proto = io.BytesIO()
    options = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES),
        model_writer=proto,
        model_type="bpe",
        vocab_size=700,
        byte_fallback=True,
        **options,
    )
    oracle = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
    ids = range(oracle.get_piece_size())
    path = save(
        tmp_path / "vocabulary.gguf",
        tokenizer_model="llama",
        token_list=[oracle.id_to_piece(id) for id in ids],
        token_scores=[oracle.get_score(id) for id in ids],
        token_types=[
            2 if oracle.is_unknown(id) else 3 if oracle.is_control(id) else 6 if oracle.is_byte(id) else 1 for id in ids
        ],
        bos_token_id=oracle.bos_id(),
    )
    texts = sample_texts()
    assert encode(path, texts, add_special_tokens=True) == oracle.encode(texts, add_bos=True)


@pytest.mark.parametrize("name", ["qwen35", "gemma-4"])
def test_llama_cpps_samples_of_real_vocabularies(name):
    if not (path := DATA / f"gguf_vocabularies/ggml-vocab-{name}.gguf").exists():
        pytest.skip("the sample vocabulary is absent")
    separator = "\n__ggml_vocab_test__\n"
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(separator).split(separator)
    ids = [list(map(int, line.split())) for line in path.with_suffix(".gguf.out").read_text().splitlines()]
    for text, ours, theirs in zip(texts, encode(path, texts, add_special_tokens=False), ids, strict=True):
        # Unlike Transformers, llama.cpp does not compose Qwen's accents.
        assert ours == theirs or (name == "qwen35" and not unicodedata.is_normalized("NFC", text)), text


def test_an_unknown_way_to_split_is_refused(tmp_path):
    message = error_of(save(tmp_path / "vocabulary.gguf", tokenizer_model="gpt2", tokenizer_pre="novel"))
    assert '"novel"' in message and "--tokenizer" in message
