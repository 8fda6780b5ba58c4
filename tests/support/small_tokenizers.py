"""Small tokenizers, trained on the sample texts."""

import json

from support.tokenizer_probe import SENTENCES, sample_texts
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

BYTE_PIECES = [f"<0x{byte:02X}>" for byte in range(256)]


def save(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def edited(tokenizer, edit):
    """A copy, after `edit` has changed its JSON."""
    document = json.loads(tokenizer.to_str())
    edit(document)
    return Tokenizer.from_str(json.dumps(document))


def byte_level():
    """In the manner of GPT-2."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=700, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(sample_texts(seed=1), trainer)
    tokenizer.add_special_tokens(["<|endoftext|>"])
    return tokenizer


def byte_fallback(merge_across_spaces=False):
    """In the manner of Llama 2. Half of the scripts are outside its vocabulary."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.pre_tokenizer = None if merge_across_spaces else pre_tokenizers.Metaspace()
    reserved = ["<unk>", "<s>", "</s>", *BYTE_PIECES]
    trainer = trainers.BpeTrainer(vocab_size=500, special_tokens=reserved, show_progress=False)
    tokenizer.train_from_iterator(SENTENCES[:4], trainer)
    tokenizer.pre_tokenizer = None
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return edited(tokenizer, lambda document: document.update(added_tokens=document["added_tokens"][:3]))
