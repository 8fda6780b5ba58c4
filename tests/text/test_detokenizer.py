"""Streamed decoding, against the DecodeStream of the tokenizers library, on which vLLM's text rests."""

import random

import pytest
from support import small_tokenizers as small
from support.tokenizer_probe import ask, assert_decodes_like, sample_texts
from tokenizers.decoders import DecodeStream


@pytest.mark.parametrize("build", [small.byte_level, small.byte_fallback])
@pytest.mark.parametrize("skip", [False, True])
def test_a_reply_continues_its_prompt(tmp_path, build, skip):
    tokenizer = build()
    rng = random.Random(0)
    requests = []
    for text in sample_texts(["<s>", "</s>", "<|endoftext|>"]):
        ids = tokenizer.encode(text).ids
        cut = rng.randint(0, len(ids))
        requests.append({"prompt": ids[:cut], "decode": ids[cut:], "skip_special_tokens": skip})

    for request, reply in zip(requests, ask(small.save(tokenizer, tmp_path), requests), strict=True):
        stream = DecodeStream(skip_special_tokens=skip)
        chunks = [stream.step(tokenizer, id) or "" for id in request["prompt"] + request["decode"]]
        prompt_size = len(request["prompt"])
        # The library holds back a whole token for a split character, so it may owe the prompt some of this text.
        shown = "".join(chunks[:prompt_size])
        if tokenizer.decode(request["prompt"], skip_special_tokens=skip) == shown:
            assert "".join(reply["chunks"]) == "".join(chunks[prompt_size:])
        else:
            assert "".join(chunks[prompt_size:]).endswith("".join(reply["chunks"]))


def test_arbitrary_byte_level_tokens(tmp_path):
    tokenizer = small.byte_level()
    rng = random.Random(0)
    sequences = [[rng.randrange(tokenizer.get_vocab_size() + 20) for _ in range(12)] for _ in range(500)]
    assert_decodes_like(small.save(tokenizer, tmp_path), tokenizer.decode, sequences)


def test_a_character_is_held_until_it_is_whole(tmp_path):
    tokenizer = small.byte_fallback()
    ids = [tokenizer.token_to_id(small.BYTE_PIECES[byte]) for byte in "🙂".encode()]
    requests = [{"decode": ids}, {"prompt": ids[:3], "decode": ids[3:]}, {"decode": ids[:2]}]
    whole, continued, cut = ask(small.save(tokenizer, tmp_path), requests)
    assert whole["chunks"] == ["", "", "", "🙂", ""]
    assert continued["chunks"] == ["🙂", ""]
    assert cut["chunks"] == ["", "", tokenizer.decode(ids[:2])]


def test_spaces_between_special_tokens(tmp_path):
    tokenizer = small.byte_fallback()
    tokenizer.decoder = None
    requests = [
        {"decode": [1, 2], "skip_special_tokens": False, "spaces_between_special_tokens": spaces}
        for spaces in (True, False)
    ]
    for reply, expected in zip(ask(small.save(tokenizer, tmp_path), requests), ["<s> </s>", "<s></s>"], strict=True):
        assert reply["text"] == "".join(reply["chunks"]) == expected


@pytest.mark.parametrize("build", [small.byte_level, small.byte_fallback])
def test_pieces_and_their_bytes(tmp_path, build):
    tokenizer = build()
    text = " the 世界 🙂"
    ids = tokenizer.encode(text, add_special_tokens=False).ids
    *tokens, negative, past = ask(small.save(tokenizer, tmp_path), [{"describe": id} for id in [*ids, -1, 10**6]])
    assert b"".join(bytes(token["bytes"]) for token in tokens).endswith(text.encode())
    assert [token["piece"] for token in tokens] == [tokenizer.id_to_token(id) for id in ids]
    assert [token["found"] for token in tokens] == ids
    assert negative == past == {"piece": "", "bytes": [], "special": False, "found": -1}
