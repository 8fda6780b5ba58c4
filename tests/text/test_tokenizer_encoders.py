"""The tokenizers of BERT and XLM-RoBERTa."""

import json

import pytest
from support import encoders
from support.small_tokenizers import save
from support.tokenizer_probe import assert_encodes_like, assert_matches_tokenizers, sample_texts
from transformers import AutoTokenizer

LONG_WORDS = ["e" * 100, "e" * 101, "ü" * 100, "fox\ue000fox\ufffd\u0378", "\U0002b820\U0002b920豈"]


@pytest.mark.parametrize(
    "normalization",
    [{}, {"lowercase": False}, {"strip_accents": False, "clean_text": False, "handle_chinese_chars": False}],
)
def test_word_pieces(normalization, tmp_path):
    tokenizer = encoders.word_piece(**normalization)
    assert_matches_tokenizers(save(tokenizer, tmp_path), tokenizer, sample_texts(encoders.BERT_TOKENS) + LONG_WORDS)


def test_a_precompiled_normalizer(tmp_path):
    tokenizer = encoders.unigram()
    assert_matches_tokenizers(save(tokenizer, tmp_path), tokenizer, sample_texts(["</s>"], count=600))


@pytest.mark.parametrize("lowers", [True, False])
def test_a_vocab_txt_as_windows_saves_it(lowers, tmp_path):
    vocabulary = encoders.word_piece(lowercase=lowers).get_vocab()
    lines = "".join(f"{piece}\n" for piece in sorted(vocabulary, key=vocabulary.get))
    (tmp_path / "vocab.txt").write_text(lines)
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "BertTokenizer", "do_lower_case": lowers})
    )
    oracle = AutoTokenizer.from_pretrained(tmp_path)
    (tmp_path / "vocab.txt").write_text(lines, encoding="utf-8-sig", newline="\r\n")
    assert_encodes_like(tmp_path, oracle.encode, sample_texts(encoders.BERT_TOKENS))
