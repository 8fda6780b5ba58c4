import base64
import io

import sentencepiece
from fuzz.parts import join_parts

SOURCES = ["text/tokenizer/*.cpp"]
WORDS = [
    *(r"\p{L}", r"\p{^N}", r"\s+", r"\h", r"\w", r"\b", r"\A", r"\Z", r"\x{41}", r"\u00e9", "▁", "Ġ"),
    *("(?i:", "(?!", "(?<=", "(?m)", "[^", "[[:alpha:]]", "&&", "{1,3}", "{,2}", "++", "*?"),
]
TEXT = "<s> Ab ab's  é 12,\n😀<x>"
PIECES = ["<unk>", "<s>", "</s>", "<0x0A>", "<0xF0>", "a", "b", "ab", "▁", "▁ab", "Ġ", "##b"]
VOCABULARY = {piece: index for index, piece in enumerate(PIECES)}
ADDED = {"id": 12, "content": "<x>", "special": True, "lstrip": True, "single_word": False, "normalized": True}
CONFIG = {
    "tokenizer_class": "LlamaTokenizer",
    "bos_token": {"content": "<s>"},
    "add_bos_token": True,
    "legacy": False,
    "additional_special_tokens": ["<y>"],
}


def step(kind, **fields):
    return {"type": kind, **fields}


def tokenizer(model, normalizers, pre_tokenizers, processors, decoders):
    return {
        "added_tokens": [ADDED],
        "model": model,
        "normalizer": step("Sequence", normalizers=normalizers),
        "pre_tokenizer": step("Sequence", pretokenizers=pre_tokenizers),
        "post_processor": step("Sequence", processors=processors),
        "decoder": decoders and step("Sequence", decoders=decoders),
    }


def tokenizers():
    words = {"Regex": r"(?i:'s)|[^\r\n\p{L}]?\p{L}+|\p{N}{1,3}|\s+(?!\S)"}
    yield tokenizer(
        step("BPE", vocab=VOCABULARY, merges=["a b"], ignore_merges=True),
        [step("NFC")],
        [step("Split", pattern=words, behavior="Isolated", invert=False), step("ByteLevel", use_regex=False)],
        [step("RobertaProcessing", cls=["<s>", 1], sep=["</s>", 2])],
        [step("ByteLevel")],
    )
    frame = [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]
    yield tokenizer(
        step("BPE", vocab=VOCABULARY, merges=[["a", "b"], ["▁", "ab"]], unk_token="<unk>", byte_fallback=True),
        [step("Prepend", prepend="▁"), step("Replace", pattern={"String": " "}, content="▁")],
        [],
        [step("TemplateProcessing", single=frame, special_tokens={"<s>": {"ids": [1]}})],
        [
            step("Replace", pattern={"String": "▁"}, content=" "),
            step("ByteFallback"),
            step("Fuse"),
            step("Strip", content=" ", start=1, stop=0),
        ],
    )
    yield tokenizer(
        step("Unigram", vocab=[[piece, -1.5] for piece in PIECES], unk_id=0),
        [step("NFKD"), step("StripAccents"), step("Lowercase"), step("Strip")],
        [step("Digits", individual_digits=True), step("Metaspace", replacement="▁", prepend_scheme="first")],
        [],
        [step("Metaspace", replacement="▁")],
    )
    yield tokenizer(
        step("WordLevel", vocab=VOCABULARY, unk_token="<unk>"),
        [step("Replace", pattern={"Regex": " {2,}"}, content=" ")],
        [step("Punctuation", behavior="MergedWithNext"), step("CharDelimiterSplit", delimiter="b"), step("Whitespace")],
        [],
        None,
    )


def sentencepiece_model():
    file = io.BytesIO()
    options = {"model_type": "bpe", "vocab_size": 9, "normalization_rule_name": "identity", "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(["ab ab a"]), model_writer=file, **options)
    return file.getvalue()


def seeds():
    for document in tokenizers():
        yield join_parts(TEXT, document)
    yield join_parts(TEXT, next(tokenizers()), CONFIG | {"added_tokens_decoder": {"13": ADDED | {"content": "<z>"}}})
    yield join_parts(TEXT, "", "", {"eos_token": "<x>"}, {"<x>": 12}, VOCABULARY, "#version: 0.2\na b\n")
    tiktoken = b"".join(b"%s %d\n" % (base64.b64encode(piece.encode()), rank) for piece, rank in VOCABULARY.items())
    for model in (tiktoken, sentencepiece_model()):
        yield join_parts(TEXT, "", CONFIG, "", "", "", "", model)
