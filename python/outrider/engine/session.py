"""A loaded model and its adapters: what `LLM`, `LLMEngine` and `AsyncLLM` share."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from outrider import _core
from outrider._errors import flags_as_keywords
from outrider._images import urls_of
from outrider._text import well_formed
from outrider.engine.arg_utils import open_model_with, read_options
from outrider.engine.reply import Job
from outrider.inputs import PromptType
from outrider.lora.request import LoRARequest
from outrider.sampling_params import SamplingParams
from outrider.tokenizer import as_token_ids


@dataclass(frozen=True)
class ModelConfig:
    model: str
    dtype: str
    max_model_len: int
    vocab_size: int

    def get_vocab_size(self) -> int:
        return self.vocab_size


@dataclass
class _Adapter:
    source: tuple[str, str, str, str]
    model: _core.Model


@dataclass
class EncodedChat:
    text: str
    encoded: _core.Encoded


class Session:
    def __init__(self, keywords: Mapping[str, Any]) -> None:
        options, self.named_parsers = read_options(keywords)
        self.model = open_model_with(options)
        self.config = ModelConfig(
            str(keywords["model"]), self.model.dtype, self.model.max_model_len, self.model.vocab_size
        )
        self.adapters: dict[int, _Adapter] = {}

    def model_for(self, lora: LoRARequest | None) -> _core.Model:
        """An id that comes with another path than before names the new adapter from then on."""
        if lora is None:
            return self.model
        if not isinstance(lora, LoRARequest):
            raise TypeError(f"lora_request must be a LoRARequest, not {lora!r:.100}")
        if not self.model.has_lora:
            raise ValueError("lora_request needs an engine that was made with enable_lora=True")
        source = lora.lora_name, lora.lora_path, str(lora.speculative_model or ""), str(lora.draft_lora_path or "")
        known = self.adapters.get(lora.lora_int_id)
        if known is None or known.source != source or lora.load_inplace:
            known = self.adapters[lora.lora_int_id] = _Adapter(source, self.model.open_adapter(*source))
        return known.model

    def remove_adapter(self, lora_id: int) -> bool:
        return self.adapters.pop(lora_id, None) is not None

    def default_params(self) -> SamplingParams:
        return SamplingParams(**self.model.default_sampling())


def prepare(
    model: _core.Model,
    prompt: PromptType | EncodedChat,
    params: SamplingParams,
    lora_request: LoRARequest | None,
    priority: int,
) -> Job:
    """Raises TypeError or ValueError for a request that the engine would refuse."""
    if not isinstance(params, SamplingParams):
        raise TypeError(f"sampling_params must be a SamplingParams, not {params!r:.100}")
    if not hasattr(priority, "__index__") or abs(priority) >= 2**63:
        raise TypeError(f"priority must be a 64-bit integer, not {priority!r:.100}")
    sampling = params._sampling()
    with flags_as_keywords():
        text, encoded, salt = (
            (prompt.text, prompt.encoded, "") if isinstance(prompt, EncodedChat) else _encode(model, prompt)
        )
        prepared = model.prepare_encoded(encoded, sampling, priority, salt, params.truncate_prompt_tokens)
    return Job(model, prepared, text, prepared.tokens, params, lora_request)


def _encode(model: _core.Model, prompt: Any) -> tuple[str | None, _core.Encoded, str]:
    images = kwargs = None
    if isinstance(prompt, Mapping):
        prompt = dict(prompt)
        images, kwargs = prompt.pop("multi_modal_data", None), prompt.pop("mm_processor_kwargs", None)
        prompt.pop("multi_modal_uuids", None)  # Images are known by their contents.
    text, ids, salt = read_prompt(prompt)
    salt = well_formed(salt)
    given = well_formed(text or "") if ids is None else ids
    return text, model.encode_prompt(given, urls_of(images), json.dumps(kwargs), salt), salt


def read_prompt(prompt: Any) -> tuple[str | None, list[int] | None, str]:
    """Its text, its tokens and its salt. One of the first two may be missing."""
    if isinstance(prompt, str):
        return prompt, None, ""
    if not isinstance(prompt, Mapping):
        if isinstance(prompt, bytes) or not isinstance(prompt, Iterable):
            raise TypeError(f"a prompt must be a string, token ids or a dict, not {prompt!r:.100}")
        return None, as_token_ids(prompt, "the prompt"), ""
    for key, value in prompt.items():
        if key not in ("prompt", "prompt_token_ids", "cache_salt") and value is not None:
            raise ValueError(
                f"a prompt's key {key!r} is refused; give prompt or prompt_token_ids, and at will cache_salt"
            )
    text, ids, salt = prompt.get("prompt"), prompt.get("prompt_token_ids"), prompt.get("cache_salt") or ""
    if not isinstance(salt, str):
        raise TypeError(f"cache_salt must be a string, not {salt!r:.100}")
    if ids is not None:
        return text, as_token_ids(ids, "prompt_token_ids"), salt
    if text is None:
        raise ValueError("a prompt's dict needs the key prompt or prompt_token_ids")
    if not isinstance(text, str):
        raise TypeError(f"the text must be a string, not {text!r:.100}")
    return text, None, salt
