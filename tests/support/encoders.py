"""Small random models that embed or classify, and their tokenizers."""

import io
from pathlib import Path

import sentencepiece
import torch
import transformers
from sentencepiece import sentencepiece_model_pb2
from support import small_tokenizers
from support.models import DEFAULTS, randomize
from support.tokenizer_probe import sample_texts
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
BERT_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
SHAPE = {"hidden_size": 72, "intermediate_size": 100, "num_hidden_layers": 3, "num_attention_heads": 6}
ENCODERS = {
    "bert": SHAPE,
    "roberta": SHAPE | {"max_position_embeddings": 514},
    "xlm-roberta": SHAPE | {"max_position_embeddings": 514, "type_vocab_size": 1},
    "modernbert": SHAPE | {"num_hidden_layers": 4, "local_attention": 14, "max_position_embeddings": 512},
}


def word_piece(**normalization):
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(**normalization)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    trainer = trainers.WordPieceTrainer(vocab_size=330, special_tokens=BERT_TOKENS, show_progress=False)
    tokenizer.train_from_iterator(sample_texts(count=0)[:16], trainer)
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return tokenizer


def unigram():
    """As XLM-RoBERTa's was converted, with SentencePiece's own table of normalization."""
    file, model = io.BytesIO(), sentencepiece_model_pb2.ModelProto()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sample_texts(seed=1)), model_writer=file, vocab_size=220, minloglevel=2, num_threads=1
    )
    model.ParseFromString(file.getvalue())
    pieces = [(name, 0.0) for name in ("<s>", "<pad>", "</s>", "<unk>")]
    tokenizer = Tokenizer(models.Unigram(pieces + [(piece.piece, piece.score) for piece in model.pieces[3:]], 3))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap), normalizers.Replace(Regex(" {2,}"), " ")]
    )
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens([name for name, _ in pieces])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", pair="<s> $A </s> </s> $B </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    return tokenizer


def tokenizer_for(family):
    if family in ("bert", "modernbert"):
        names = ["input_ids", "attention_mask"] + ["token_type_ids"] * (family == "bert")
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=word_piece(), pad_token="[PAD]", sep_token="[SEP]", model_input_names=names
        )
    if family in ENCODERS:
        return transformers.PreTrainedTokenizerFast(tokenizer_object=unigram(), pad_token="<pad>", eos_token="</s>")
    tokenizer = small_tokenizers.byte_level()
    tokenizer.add_tokens(["yes", "no"])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<|endoftext|>")


def tiny_pooler(folder, family, kind=transformers.AutoModel, **config):
    """Returns the model and its tokenizer, which it has saved."""
    tokenizer = tokenizer_for(family)
    settings = ENCODERS.get(family) or DEFAULTS[family]
    settings = settings | {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    settings |= dict.fromkeys(["bos_token_id", "eos_token_id"]) | config
    torch.manual_seed(0)
    model = randomize(kind.from_config(transformers.AutoConfig.for_model(family, **settings))).eval()
    model.save_pretrained(Path(folder))
    tokenizer.save_pretrained(folder)
    return model, tokenizer
