"""Each component of tokenizer.json, against the tokenizers library."""

import itertools
import json

import pytest
from support import small_tokenizers as small
from support.tokenizer_probe import SENTENCES, assert_matches_tokenizers, encode, sample_texts
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

TEXTS = sample_texts()
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]


def check(tokenizer, folder, texts=TEXTS):
    assert_matches_tokenizers(small.save(tokenizer, folder), tokenizer, texts)


def check_words(folder, normalizer=None, pre_tokenizer=None):
    """With a token for each word that the library finds, any other word shows as unknown."""
    words = set()
    for text in TEXTS:
        text = normalizer.normalize_str(text) if normalizer else text
        words.update([word for word, _ in pre_tokenizer.pre_tokenize_str(text)] if pre_tokenizer else [text])
    vocabulary = {word: id for id, word in enumerate(["<unk>", *sorted(words - {""})])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    check(tokenizer, folder)


@pytest.mark.parametrize(
    "normalizer",
    [
        normalizers.NFC(),
        normalizers.NFD(),
        normalizers.NFKC(),
        normalizers.NFKD(),
        normalizers.Lowercase(),
        normalizers.Strip(left=True, right=False),
        normalizers.Strip(left=False, right=True),
        normalizers.Prepend("▁"),
        normalizers.Replace("  ", "_"),
        normalizers.Replace(Regex(r"\A +| +\z|\d*"), "#"),
        normalizers.ByteLevel(),
        normalizers.Sequence([normalizers.NFD(), normalizers.StripAccents(), normalizers.Strip()]),
    ],
    ids=str,
)
def test_normalizer(tmp_path, normalizer):
    check_words(tmp_path, normalizer=normalizer)


@pytest.mark.parametrize(
    "pre_tokenizer",
    [
        *(pre.ByteLevel(add_prefix_space=a, use_regex=r) for a in (False, True) for r in (False, True)),
        *(pre.Metaspace(prepend_scheme=p, split=s) for p in ("always", "first", "never") for s in (False, True)),
        *(pre.Split(p, b, i) for p in (" ", Regex(r"\d*|e")) for b in BEHAVIORS for i in (False, True)),
        *(pre.Punctuation(behavior) for behavior in BEHAVIORS),
        pre.Digits(individual_digits=True),
        pre.Digits(individual_digits=False),
        pre.Whitespace(),
        pre.WhitespaceSplit(),
        pre.CharDelimiterSplit("e"),
        pre.Sequence([pre.Digits(individual_digits=True), pre.ByteLevel()]),
        pre.Sequence([pre.WhitespaceSplit(), pre.Sequence([pre.Metaspace(prepend_scheme="first")])]),
    ],
    ids=str,
)
def test_pre_tokenizer(tmp_path, pre_tokenizer):
    check_words(tmp_path, pre_tokenizer=pre_tokenizer)


@pytest.mark.parametrize(
    "expression",
    [
        r"(?i:'s|'t|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        r"'(?i:[sdmt]|ll)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+|\s++$",
        r"[\p{Han}]+|[\p{Lu}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lo}&&[^\p{Han}]]+|\p{Katakana}+",
        r" ?[^(\s|[.,!?…。，、।۔،])]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[一-龥぀-ゟ]+|\s?[!-/:-~！-／]+""",
        r"^.|.$|[^\S\n]{,2}x?|\h{2}",
        r"(?m:\n.)|[\u0400-\u04FF]+|\x{1F642}|\p{^L}\P{N}",
        r"\b[a-z_]+\b|[\w-]{3}",
        r"(?=(\d{3})+(?!\d))",
    ],
)
def test_regular_expression(tmp_path, expression):
    check_words(tmp_path, pre_tokenizer=pre.Split(Regex(expression), "isolated"))


@pytest.mark.parametrize("merge_across_spaces", [False, True])
def test_bpe_with_byte_fallback(tmp_path, merge_across_spaces):
    check(small.byte_fallback(merge_across_spaces), tmp_path, sample_texts(["<s>", "</s>", "<0x41>"]))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"unk_token": "<unk>"},
        {"unk_token": "<unk>", "fuse_unk": True},
        {"unk_token": "<unk>", "continuing_subword_prefix": "##"},
        {"unk_token": "<unk>", "end_of_word_suffix": "</w>"},
    ],
    ids=str,
)
def test_bpe_options(tmp_path, options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre.WhitespaceSplit()
    affixes = {name: value for name, value in options.items() if name.endswith("fix")}
    trainer = trainers.BpeTrainer(vocab_size=300, special_tokens=["<unk>"], show_progress=False, **affixes)
    tokenizer.train_from_iterator(SENTENCES[:4], trainer)
    check(tokenizer, tmp_path)


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_words_that_no_merge_reaches(tmp_path, ignore_merges):
    def edit(document):
        document["model"].update(ignore_merges=ignore_merges, merges=document["model"]["merges"][::2])

    check(small.edited(small.byte_level(), edit), tmp_path)


def test_early_spelling_of_the_model(tmp_path):
    tokenizer = small.byte_level()
    document = json.loads(tokenizer.to_str())
    merges = [" ".join(pair) for pair in document["model"]["merges"]]
    document["model"] = {"merges": merges, "vocab": document["model"]["vocab"]}
    (tmp_path / "tokenizer.json").write_text(json.dumps(document))
    assert encode(tmp_path, TEXTS) == [tokenizer.encode(text).ids for text in TEXTS]


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unigram(tmp_path, byte_fallback):
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.pre_tokenizer = pre.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    trainer = trainers.UnigramTrainer(vocab_size=400, special_tokens=["<unk>"], unk_token="<unk>", show_progress=False)
    tokenizer.train_from_iterator([text for text in sample_texts(seed=1) if text.isascii()] + SENTENCES[:4], trainer)

    def edit(document):
        # Scores that are exact in binary, so that ties do not depend on how a parser rounds.
        scored = [[piece, round(score * 4) / 4] for piece, score in document["model"]["vocab"]]
        scored += [[piece, -20.0] for piece in small.BYTE_PIECES]
        document["model"].update(byte_fallback=byte_fallback, vocab=scored)

    check(small.edited(tokenizer, edit), tmp_path)


@pytest.mark.parametrize("build", [small.byte_level, small.byte_fallback])
@pytest.mark.parametrize("special", [False, True])
def test_added_tokens(tmp_path, build, special):
    tokenizer = build()
    contents = ["<a>", "<a><b>", "fox", "é", "世界"]
    tokenizer.add_tokens([AddedToken(content, normalized=False) for content in contents])
    for flags in itertools.product([False, True], repeat=4):
        contents.append(f"<{len(contents)} x>")
        options = dict(zip(["lstrip", "rstrip", "single_word", "normalized"], flags, strict=True))
        tokenizer.add_tokens([AddedToken(contents[-1], special=special, **options)])
    check(tokenizer, tmp_path, sample_texts(contents, count=500))


def test_only_the_start_of_the_text_gets_a_space(tmp_path):
    tokenizer = small.byte_fallback()
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    check(tokenizer, tmp_path, sample_texts(["<s>", "</s>"]))


@pytest.mark.parametrize(
    "processor",
    [
        processors.TemplateProcessing(single="<s> <s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)]),
        processors.RobertaProcessing(("</s>", 2), ("<s>", 1)),
        processors.BertProcessing(("</s>", 2), ("<s>", 1)),
        processors.Sequence(
            [processors.ByteLevel(), processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 2)])]
        ),
    ],
    ids=lambda processor: type(processor).__name__,
)
def test_post_processor(tmp_path, processor):
    tokenizer = small.byte_fallback()
    tokenizer.post_processor = processor
    check(tokenizer, tmp_path, SENTENCES + [""])


@pytest.mark.parametrize(
    "decoder",
    [
        None,
        decoders.Fuse(),
        decoders.Metaspace(prepend_scheme="first"),
        decoders.Metaspace(prepend_scheme="never"),
        decoders.Strip("▁", 2, 0),
        decoders.Replace(Regex("[aeiou]+"), "_"),
        decoders.Sequence([decoders.ByteFallback(), decoders.Fuse(), decoders.Replace("▁", " ")]),
    ],
    ids=str,
)
def test_decoder(tmp_path, decoder):
    tokenizer = small.byte_fallback()
    tokenizer.decoder = decoder
    check(tokenizer, tmp_path, [text.replace("▁", "") for text in TEXTS])
