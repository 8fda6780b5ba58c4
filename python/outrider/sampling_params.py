"""How tokens are chosen, what form a reply takes, and when it ends."""

import copy
import enum
import json as json_module
from dataclasses import dataclass, fields
from typing import Any

from outrider import _core
from outrider._text import well_formed


class RequestOutputKind(enum.Enum):
    CUMULATIVE = 0
    DELTA = 1
    FINAL_ONLY = 2


@dataclass
class RepetitionDetectionParams:
    """Ends a reply whose last tokens are one pattern, `min_count` times over."""

    max_pattern_size: int = 0
    min_pattern_size: int = 0
    min_count: int = 0


@dataclass
class StructuredOutputsParams:
    """The form that a reply must take. Exactly one of the first six is given."""

    json: str | dict[str, Any] | type | None = None
    """A JSON schema, its text, or a Pydantic model."""
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    json_object: bool | None = None
    structural_tag: str | dict[str, Any] | None = None
    disable_any_whitespace: bool = False
    whitespace_pattern: str | None = None
    # These chose among the ways of vLLM's backends, and change nothing here.
    backend: str | None = None
    disable_fallback: bool = False
    disable_additional_properties: bool = False

    def __post_init__(self) -> None:
        self._form()

    @classmethod
    def from_optional(cls, **keywords: Any) -> "StructuredOutputsParams | None":
        """None if no form is given."""
        given = {name: value for name, value in keywords.items() if value is not None}
        return cls(**given) if given.keys() & {*_core.FormKind.__members__, "json_object"} else None

    def _form(self) -> _core.Form:
        forms = [(kind, getattr(self, kind.name)) for kind in _core.FormKind if getattr(self, kind.name) is not None]
        if self.json_object:
            forms.append((_core.FormKind.json, {"type": "object"}))
        if len(forms) != 1:
            raise ValueError("give exactly one of json, regex, choice, grammar, json_object and structural_tag")
        kind, value = forms[0]
        any_whitespace = not self.disable_any_whitespace and _core.allows_any_whitespace(self.whitespace_pattern)
        if kind is _core.FormKind.choice:
            if not isinstance(value, list | tuple) or not all(isinstance(choice, str) for choice in value):
                raise TypeError(f"choice must be a list of strings, not {value!r}")
            return _core.Form(kind, "", list(map(well_formed, value)), any_whitespace)
        if kind in (_core.FormKind.json, _core.FormKind.structural_tag):
            value = value.model_json_schema() if hasattr(value, "model_json_schema") else value
            value = json_module.dumps(value) if isinstance(value, dict) else value
        if not isinstance(value, str):
            raise TypeError(f"{kind.name} cannot be {value!r}")
        return _core.Form(kind, well_formed(value), [], any_whitespace)


GuidedDecodingParams = StructuredOutputsParams


@dataclass(repr=False, slots=True)
class SamplingParams:
    """The fields are those of the server's requests."""

    n: int = 1
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    seed: int | None = None
    stop: str | list[str] | None = None
    stop_token_ids: list[int] | None = None
    ignore_eos: bool = False
    max_tokens: int | None = 16
    """None fills the context."""
    min_tokens: int = 0
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    logprob_token_ids: list[int] | None = None
    detokenize: bool = True
    skip_special_tokens: bool = True
    spaces_between_special_tokens: bool = True
    include_stop_str_in_output: bool = False
    truncate_prompt_tokens: int | None = None
    """Keeps only so many of the prompt's last tokens; -1 keeps as many as fit."""
    output_kind: RequestOutputKind = RequestOutputKind.CUMULATIVE
    structured_outputs: StructuredOutputsParams | None = None
    guided_decoding: StructuredOutputsParams | None = None
    logit_bias: dict[int, float] | None = None
    allowed_token_ids: list[int] | None = None
    bad_words: list[str] | None = None
    thinking_token_budget: int | None = None
    repetition_detection: RepetitionDetectionParams | None = None
    speculation: bool = True
    """Changes only the speed."""
    skip_clone: bool = False
    """Has no effect: the object is read once, when a request is made."""
    best_of: int | None = None
    """With more candidates than `n`, the likeliest of them are given, once all have ended."""
    use_beam_search: bool = False
    """The candidates are beams, and not samples. Temperature, filters and penalties then do not apply."""
    length_penalty: float = 1.0
    early_stopping: bool = False
    # These pass only with their neutral values.
    logits_processors: list[Any] | None = None
    extra_args: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self._sampling()

    def __repr__(self) -> str:
        changed = [field.name for field in fields(self) if getattr(self, field.name) not in (field.default, [])]
        return f"SamplingParams({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"

    @classmethod
    def from_optional(cls, **keywords: Any) -> "SamplingParams":
        """None stands for a field's default, except in `max_tokens`."""
        return cls(**{name: value for name, value in keywords.items() if value is not None or name == "max_tokens"})

    def clone(self) -> "SamplingParams":
        return copy.deepcopy(self)

    def _sampling(self) -> _core.Sampling:
        """Checks the fields, which a script may have changed since it made the object."""
        self.stop = [self.stop] if isinstance(self.stop, str) else [] if self.stop is None else self.stop
        self.stop_token_ids = [] if self.stop_token_ids is None else self.stop_token_ids
        for name in ("stop", "bad_words"):
            if isinstance(texts := getattr(self, name), list | tuple):
                setattr(self, name, [well_formed(text) if isinstance(text, str) else text for text in texts])
        self._check_classes()
        self._refuse_lacking_features()
        if self.n is None:
            raise TypeError("n must be an integer, not None")
        if self.max_tokens == 0:
            raise ValueError("max_tokens must be at least 1, got 0.")
        truncation = self.truncate_prompt_tokens
        if truncation is not None and truncation < 1 and truncation != -1:
            raise ValueError(f"truncate_prompt_tokens must be -1 or at least 1, got {truncation}.")
        if self.structured_outputs and self.guided_decoding:
            raise ValueError("give structured_outputs or guided_decoding, not both")
        form = self.structured_outputs or self.guided_decoding
        return _core.read_sampling(self, form._form() if form else None)

    def _check_classes(self) -> None:
        for name, kind in [
            ("output_kind", RequestOutputKind),
            ("truncate_prompt_tokens", int),
            ("structured_outputs", StructuredOutputsParams),
            ("guided_decoding", StructuredOutputsParams),
            ("repetition_detection", RepetitionDetectionParams),
        ]:
            if not isinstance(value := getattr(self, name), kind | None):
                raise TypeError(f"{name} must be of the class {kind.__name__}, not {value!r}")

    def _refuse_lacking_features(self) -> None:
        for name in ("logits_processors", "extra_args"):
            if getattr(self, name):
                raise ValueError(f"{name} is refused, because Outrider does not support Python plugins")


@dataclass
class BeamSearchParams:
    """For `LLM.beam_search`."""

    beam_width: int
    max_tokens: int
    ignore_eos: bool = False
    temperature: float = 0.0
    """Has no effect."""
    length_penalty: float = 1.0
    include_stop_str_in_output: bool = False
    structured_outputs: StructuredOutputsParams | None = None
    skip_special_tokens: bool = True

    def _as_sampling(self) -> SamplingParams:
        own = {name: value for name, value in vars(self).items() if name != "beam_width"}
        return SamplingParams(n=self.beam_width, use_beam_search=True, logprobs=0, **own)
