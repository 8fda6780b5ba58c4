"""`LLM`'s methods for models that embed, classify or score."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from outrider import _core
from outrider._errors import flags_as_keywords
from outrider._text import well_formed
from outrider.engine.reply import Job
from outrider.engine.session import Session, read_prompt
from outrider.entrypoints.batch import UseTqdm, list_prompts, naming, one_each, run_jobs
from outrider.inputs import PromptType
from outrider.lora.request import LoRARequest
from outrider.outputs import (
    ClassificationOutput,
    ClassificationRequestOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    PoolingOutput,
    PoolingRequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
)
from outrider.pooling_params import PoolingParams
from outrider.sampling_params import SamplingParams

_Prompts = PromptType | Iterable[PromptType]
_Params = PoolingParams | Sequence[PoolingParams] | None
_Loras = LoRARequest | Sequence[LoRARequest | None] | None
_Pooled = PoolingRequestOutput[list[float]]
_TOKENIZATION = {"truncate_prompt_tokens", "truncation_side", "truncation", "max_length", "add_special_tokens"}


@dataclass
class _Pair:
    query: str
    document: str


class PoolingMethods:
    """Each gives an output for each input, in order. `tokenization_kwargs` may have truncate_prompt_tokens (or
    truncation and max_length), truncation_side and add_special_tokens."""

    _session: Session
    _request_ids: Iterator[int]

    def embed(
        self,
        prompts: _Prompts,
        *,
        use_tqdm: UseTqdm = True,
        pooling_params: _Params = None,
        lora_request: _Loras = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        truncate_prompt_tokens: int | None = None,
    ) -> list[EmbeddingRequestOutput]:
        text = _read_text_options(tokenization_kwargs, truncate_prompt_tokens)
        return [
            EmbeddingRequestOutput(**_with_outputs(one, EmbeddingOutput(one.outputs)))
            for one in self._pool("embed", list_prompts(prompts), pooling_params, lora_request, text, use_tqdm)
        ]

    def classify(
        self,
        prompts: _Prompts,
        *,
        use_tqdm: UseTqdm = True,
        pooling_params: _Params = None,
        lora_request: _Loras = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[ClassificationRequestOutput]:
        text = _read_text_options(tokenization_kwargs)
        return [
            ClassificationRequestOutput(**_with_outputs(one, ClassificationOutput(one.outputs)))
            for one in self._pool("classify", list_prompts(prompts), pooling_params, lora_request, text, use_tqdm)
        ]

    def encode(
        self,
        prompts: _Prompts,
        pooling_params: _Params = None,
        *,
        use_tqdm: UseTqdm = True,
        lora_request: _Loras = None,
        pooling_task: str | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[PoolingRequestOutput[PoolingOutput]]:
        """For any task: embed, classify or token_embed. By default it is the model's own."""
        task = pooling_task or getattr(pooling_params, "task", None) or self._session.model.pooling_task
        text = _read_text_options(tokenization_kwargs)
        outputs = []
        for one in self._pool(task, list_prompts(prompts), pooling_params, lora_request, text, use_tqdm):
            data = _as_rows(one.outputs, len(one.prompt_token_ids)) if task == "token_embed" else one.outputs
            outputs.append(PoolingRequestOutput(**_with_outputs(one, PoolingOutput(data))))
        return outputs

    def score(
        self,
        data_1: str | Sequence[str],
        data_2: str | Sequence[str],
        /,
        *,
        use_tqdm: UseTqdm = True,
        pooling_params: PoolingParams | None = None,
        lora_request: LoRARequest | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        truncate_prompt_tokens: int | None = None,
        chat_template: str | None = None,
    ) -> list[ScoringRequestOutput]:
        """Each document against the one query, or its own: by a reranker, or as the cosine of their embeddings."""
        queries, documents = _list_texts(data_1), _list_texts(data_2)
        if len(queries) not in (1, len(documents)):
            raise ValueError(f"give one query, or one for each of the {len(documents)} documents, not {len(queries)}")
        task = self._session.model.scoring_task()
        text = _read_text_options(tokenization_kwargs, truncate_prompt_tokens)
        text.template_source = chat_template
        if task == "classify":
            pairs = [_Pair(queries[index % len(queries)], document) for index, document in enumerate(documents)]
            pooled = self._pool(task, pairs, pooling_params, lora_request, text, use_tqdm)
            scores = [one.outputs[0] for one in pooled]
        else:
            both = self._pool(task, queries + documents, pooling_params, lora_request, text, use_tqdm)
            pooled = both[len(queries) :]
            scores = [_core.cosine(both[index % len(queries)].outputs, one.outputs) for index, one in enumerate(pooled)]
        return [
            ScoringRequestOutput(**_with_outputs(one, ScoringOutput(score)))
            for one, score in zip(pooled, scores, strict=True)
        ]

    def _pool(
        self, task: str, inputs: list[Any], params: Any, loras: Any, text: _core.PoolingText, use_tqdm: UseTqdm
    ) -> list[_Pooled]:
        all_params = one_each("pooling_params", PoolingParams() if params is None else params, inputs)
        makers: dict[tuple[int, int], _core.PoolingPrompts] = {}
        truncation, unused, jobs = text.truncation, SamplingParams(), []
        for index, (given, own, lora) in enumerate(
            zip(inputs, all_params, one_each("lora_request", loras, inputs), strict=True)
        ):
            with naming(index), flags_as_keywords():
                if (key := (id(own), id(lora))) not in makers:
                    if not isinstance(own, PoolingParams) or own.task not in (None, task):
                        raise TypeError(f"pooling_params must be a PoolingParams for {task}, not {own!r:.100}")
                    text.prompt_name = own.prompt_name
                    text.truncation = truncation if own.truncate_prompt_tokens is None else own.truncate_prompt_tokens
                    model = self._session.model_for(lora)
                    makers[key] = _core.PoolingPrompts(model, task, own.dimensions, own.use_activation, text)
                prepared = _prepare(makers[key], given)
                jobs.append(Job(self._session.model, prepared, None, prepared.tokens, unused, lora))
        outputs = []
        for index, reply in enumerate(run_jobs(self._session.model, jobs, self._request_ids, use_tqdm)):
            taken = reply.take()
            if not reply.pooled:
                raise RuntimeError(f"prompt {index} failed: {taken.outputs[0].stop_reason}")
            outputs.append(
                PoolingRequestOutput(
                    taken.request_id, reply.pooled, taken.prompt_token_ids, taken.num_cached_tokens or 0
                )
            )
        return outputs


def _prepare(maker: _core.PoolingPrompts, given: Any) -> _core.Prepared:
    if isinstance(given, _Pair):
        return maker.of_pair(well_formed(given.query), well_formed(given.document))
    text, ids, salt = read_prompt(given)
    salt = well_formed(salt)
    return maker.of_text(well_formed(text or ""), salt) if ids is None else maker.of_tokens(ids, salt)


def _read_text_options(keywords: Mapping[str, Any] | None, truncation: int | None = None) -> _core.PoolingText:
    keywords = keywords or {}
    if unknown := sorted(keywords.keys() - _TOKENIZATION):
        raise ValueError(f"tokenization_kwargs may have {', '.join(sorted(_TOKENIZATION))}, but not {unknown[0]}")
    if (side := keywords.get("truncation_side") or "right") not in ("left", "right"):
        raise ValueError(f"truncation_side must be left or right, not {side!r:.100}")
    if keywords.get("truncation") not in (None, False, True, "longest_first"):
        raise ValueError("truncation must be True, False or longest_first")
    if keywords.get("truncation"):
        truncation = keywords.get("max_length") or -1
    text = _core.PoolingText()
    text.truncation = keywords.get("truncate_prompt_tokens", truncation)
    text.keeps_end = side == "left"
    text.add_special_tokens = bool(keywords.get("add_special_tokens", True))
    return text


def _list_texts(texts: Any) -> list[str]:
    listed = list_prompts(texts)
    if not listed or not all(isinstance(text, str) for text in listed):
        raise TypeError(f"queries and documents must be strings or lists of them, not {texts!r:.100}")
    return listed


def _with_outputs(request: object, outputs: object) -> dict[str, Any]:
    return vars(request) | {"outputs": outputs}


def _as_rows(values: list[float], rows: int) -> list[list[float]]:
    width = len(values) // rows
    return [values[first : first + width] for first in range(0, len(values), width)]
