"""Small random models of each family, against Transformers, sentence-transformers and PEFT."""

import json

import peft
import pytest
import torch
import transformers
from outrider import LLM, PoolingParams
from outrider.config import PoolerConfig
from outrider.lora.request import LoRARequest
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from support.encoders import ENCODERS, tiny_pooler
from support.models import edit_config
from support.tokenizer_probe import SENTENCES

TEXTS = [*SENTENCES[:4], "a", SENTENCES[0] * 6]
CLASSIFIER = transformers.AutoModelForSequenceClassification
PAIR_TEMPLATE = (
    "{{ messages | selectattr('role', 'eq', 'system') | map(attribute='content') | join }}"
    "Q: {{ messages | selectattr('role', 'eq', 'query') | map(attribute='content') | first }}\n"
    "D: {{ messages | selectattr('role', 'eq', 'document') | map(attribute='content') | first }}\nAnswer:"
)


def served(folder, **options):
    return LLM(folder, dtype="float32", threads=1, **options)


def embeddings(llm, texts=TEXTS, **keywords):
    return torch.tensor([output.outputs.embedding for output in llm.embed(texts, use_tqdm=False, **keywords)])


def scores(llm, query, documents, **keywords):
    return torch.tensor([output.outputs.score for output in llm.score(query, documents, use_tqdm=False, **keywords)])


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-3)


@torch.no_grad()
def states(model, tokenizer, text):
    return model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]


@torch.no_grad()
def logits(model, tokenizer, *texts, **keywords):
    return model(**tokenizer(*texts, return_tensors="pt", **keywords)).logits[0]


@pytest.mark.parametrize("family", [*ENCODERS, "qwen3", "qwen3_next", "gpt2"])
def test_a_bare_model_gives_its_states(family, tmp_path):
    model, tokenizer = tiny_pooler(tmp_path, family)
    llm = served(tmp_path)
    expected = [states(model, tokenizer, text) for text in TEXTS]
    raw = PoolingParams(task="token_embed", use_activation=False)
    for output, rows in zip(llm.encode(TEXTS, raw, use_tqdm=False), expected, strict=True):
        assert_close(torch.tensor(output.outputs.data), rows)
    pooled = torch.stack([rows[0 if family in ENCODERS else -1] for rows in expected])
    assert_close(embeddings(llm), torch.nn.functional.normalize(pooled))


@pytest.mark.parametrize(
    "family, settings",
    [
        ("bert", {}),
        ("bert", {"problem_type": "multi_label_classification"}),
        ("xlm-roberta", {}),
        ("modernbert", {}),
        ("modernbert", dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True)),
        ("modernbert", {"classifier_pooling": "mean"}),
        ("llama", {}),
    ],
)
def test_classifiers(family, settings, tmp_path):
    model, tokenizer = tiny_pooler(tmp_path, family, CLASSIFIER, num_labels=3, **settings)
    expected = torch.stack([logits(model, tokenizer, text) for text in TEXTS])
    actual = torch.tensor([output.outputs.probs for output in served(tmp_path).classify(TEXTS, use_tqdm=False)])
    assert_close(actual, expected.sigmoid() if "problem_type" in settings else expected.softmax(1))


@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "modernbert"])
def test_rerankers_cut_pairs_as_transformers_does(family, tmp_path):
    model, tokenizer = tiny_pooler(tmp_path, family, CLASSIFIER, num_labels=1)
    llm = served(tmp_path)
    for query in TEXTS[0], "a":
        for length in 512, 41, 40:
            expected = [logits(model, tokenizer, query, text, truncation=True, max_length=length) for text in TEXTS]
            assert_close(scores(llm, query, TEXTS, truncate_prompt_tokens=length), torch.cat(expected).sigmoid())


def sentence_model(folder, family, mode, *later, pools_prompt=True, **keywords):
    model, _ = tiny_pooler(folder / "bare", family)
    width = model.config.hidden_size
    first = modules.Transformer(str(folder / "bare"), max_seq_length=400)
    stages = [first, modules.Pooling(width, mode, pools_prompt), *(make(width) for make in later)]
    oracle = SentenceTransformer(modules=stages, device="cpu", **keywords)
    oracle.save(str(folder / "saved"), create_model_card=False)
    return oracle, folder / "saved"


def dense(width):
    return modules.Dense(width, 40)


def plain_dense(_):
    return modules.Dense(40, 24, bias=False, activation_function=None)


def normalize(_):
    return modules.Normalize()


@pytest.mark.parametrize(
    "family, mode, later",
    [
        ("bert", "mean", []),
        ("xlm-roberta", "cls", [dense, normalize]),
        ("modernbert", "mean", [dense, plain_dense, normalize]),
        ("qwen3", "lasttoken", [normalize]),
        ("qwen3", "mean", [dense]),
    ],
)
def test_the_modules_of_sentence_transformers(family, mode, later, tmp_path):
    oracle, folder = sentence_model(tmp_path, family, mode, *later)
    llm = served(folder)
    assert llm.model_config.max_model_len == 400
    assert_close(embeddings(llm), oracle.encode(TEXTS, batch_size=1, convert_to_tensor=True))


@pytest.mark.parametrize("pools_prompt", [True, False])
def test_the_prompts_of_sentence_transformers(pools_prompt, tmp_path):
    prompts = {"query": "The quick fox: ", "document": "def "}
    oracle, folder = sentence_model(
        tmp_path, "bert", "mean", pools_prompt=pools_prompt, prompts=prompts, default_prompt_name="document"
    )
    llm = served(folder)
    for name in None, "query":
        expected = oracle.encode(TEXTS, prompt_name=name, convert_to_tensor=True)
        assert_close(embeddings(llm, pooling_params=PoolingParams(prompt_name=name)), expected)
    with pytest.raises(ValueError, match="no prompt named 'other'. It has: document, query"):
        embeddings(llm, pooling_params=PoolingParams(prompt_name="other"))


@pytest.mark.parametrize("tied", [True, False])
def test_a_reranker_that_answers_yes_or_no(tied, tmp_path):
    model, tokenizer = tiny_pooler(
        tmp_path / "bare", "qwen3", transformers.AutoModelForCausalLM, tie_word_embeddings=tied
    )
    yes, no = tokenizer.convert_tokens_to_ids(["yes", "no"])

    def answer(text):
        row = logits(model, tokenizer, text)[-1]
        return (row[yes] - row[no]).sigmoid()

    overrides = {"classifier_from_token": ["no", "yes"], "is_original_qwen3_reranker": True}
    as_in_vllm = served(
        tmp_path / "bare", hf_overrides=overrides | {"architectures": ["Qwen3ForSequenceClassification"]}
    )
    assert_close(scores(as_in_vllm, "The qu", TEXTS), torch.stack([answer("The qu" + text) for text in TEXTS]))

    tokenizer.chat_template = PAIR_TEMPLATE
    tokenizer.save_pretrained(tmp_path / "bare")
    oracle = CrossEncoder(
        str(tmp_path / "bare"), device="cpu", prompts={"query": "Judge. "}, default_prompt_name="query"
    )
    oracle.save(str(tmp_path / "saved"), create_model_card=False)
    llm = served(tmp_path / "saved")
    expected = oracle.predict([("fox", text) for text in TEXTS], batch_size=1, convert_to_tensor=True)
    assert_close(scores(llm, "fox", TEXTS), expected)
    (cut,) = llm.score("fox", TEXTS[-1], truncate_prompt_tokens=50, use_tqdm=False)
    text = tokenizer.decode(cut.prompt_token_ids)
    assert (
        45 < len(cut.prompt_token_ids) <= 50 and text.startswith("Judge. Q: fox\nD: The") and text.endswith("Answer:")
    )


def test_flags_make_any_model_embed(tmp_path):
    model, tokenizer = tiny_pooler(tmp_path, "llama", transformers.AutoModelForCausalLM, tie_word_embeddings=False)
    with pytest.raises(ValueError, match="generates text.*convert"):
        embeddings(served(tmp_path))
    config = PoolerConfig(pooling_type="MEAN", use_activation=False, dimensions=10)
    expected = torch.stack([states(model.model, tokenizer, text).mean(0)[:10] for text in TEXTS])
    for flags in {"runner": "pooling"}, {"convert": "embed"}, {"task": "embed"}:
        llm = served(tmp_path, pooler_config=config, **flags)
        assert_close(embeddings(llm), expected)
    with pytest.raises(ValueError, match="an embedding model"):
        llm.generate("a")


def test_a_checkpoint_of_pretraining_with_old_names(tmp_path):
    model, tokenizer = tiny_pooler(tmp_path, "bert", transformers.AutoModelForPreTraining)
    tensors = load_file(tmp_path / "model.safetensors")
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): t for name, t in tensors.items()
    }
    save_file(old, tmp_path / "model.safetensors")
    expected = torch.stack([states(model.bert, tokenizer, text)[0] for text in TEXTS])
    assert_close(embeddings(served(tmp_path)), torch.nn.functional.normalize(expected))


def test_modernberts_older_keys(tmp_path):
    tiny_pooler(tmp_path, "modernbert")
    older = {"global_rope_theta": 300.0, "local_rope_theta": 20.0, "global_attn_every_n_layers": 2}
    edit_config(tmp_path, ["rope_parameters", "layer_types"], **older)
    model, tokenizer = (kind.from_pretrained(tmp_path) for kind in (transformers.AutoModel, transformers.AutoTokenizer))
    expected = torch.stack([states(model, tokenizer, text)[0] for text in TEXTS])
    assert_close(embeddings(served(tmp_path)), torch.nn.functional.normalize(expected))


@pytest.mark.parametrize("family", ["bert", "modernbert", "qwen3"])
def test_an_adapter_with_a_classifier_of_its_own(family, tmp_path):
    model, tokenizer = tiny_pooler(tmp_path, family, CLASSIFIER, num_labels=3)
    plain = logits(model, tokenizer, TEXTS[0])
    adapted = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", r=4, target_modules="all-linear")).eval()
    with torch.no_grad():
        for weight in filter(lambda weight: weight.requires_grad, adapted.parameters()):
            weight.add_(torch.randn_like(weight) * 0.1)
    adapted.save_pretrained(tmp_path / "adapter")
    loras = [LoRARequest("adapter", 1, str(tmp_path / "adapter")), None]
    outputs = served(tmp_path, enable_lora=True).classify(TEXTS[:1] * 2, lora_request=loras, use_tqdm=False)
    expected = torch.stack([logits(adapted, tokenizer, TEXTS[0]), plain]).softmax(1)
    assert_close(torch.tensor([output.outputs.probs for output in outputs]), expected)


@pytest.mark.parametrize(
    "file, change, cause",
    [
        ("1_Pooling/config.json", {"pooling_mode": "max"}, "pools by max"),
        ("2_Dense/config.json", {"activation_function": "torch.nn.ReLU"}, "only Identity and Tanh"),
        ("2_Dense/config.json", {"out_features": 41}, "has shape"),
        ("config.json", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("config.json", {"architectures": ["BertForQuestionAnswering"]}, "is not supported"),
        ("modules.json", {"type": "sentence_transformers.models.LSTM"}, "LSTM"),
        ("modules.json", {"path": "../bare"}, "outside its folder"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(file, change, cause, tmp_path):
    _, folder = sentence_model(tmp_path, "bert", "mean", dense)
    document = json.loads((folder / file).read_text())
    (document[-1] if isinstance(document, list) else document).update(change)
    (folder / file).write_text(json.dumps(document))
    with pytest.raises(ValueError, match=cause):
        served(folder)


def test_a_state_that_is_not_finite_fails_only_its_own_text(tmp_path):
    _, tokenizer = tiny_pooler(tmp_path, "bert")
    tensors = load_file(tmp_path / "model.safetensors")
    tensors["embeddings.word_embeddings.weight"][tokenizer.convert_tokens_to_ids("[MASK]")] = torch.nan
    save_file(tensors, tmp_path / "model.safetensors")
    llm = served(tmp_path)
    before = embeddings(llm)
    with pytest.raises(RuntimeError, match="prompt 1 failed.*not finite"):
        embeddings(llm, ["a", "a [MASK]" * 30, "a"])
    assert torch.equal(embeddings(llm), before)
