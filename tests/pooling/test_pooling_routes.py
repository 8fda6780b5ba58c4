"""The routes, with real weights and real clients."""

import json
import subprocess

import pytest
import torch
from langchain_openai import OpenAIEmbeddings
from sentence_transformers import CrossEncoder, SentenceTransformer
from support.encoders import EMBEDDER, RERANKER
from support.server import Server, binary
from support.tokenizer_probe import SENTENCES

QUERY = "How many people live in Berlin?"
TEXTS = ["Berlin is well known for its museums.", "Berlin has 3,520,031 registered inhabitants.", "", *SENTENCES]
LONG = "A long text about nothing much. " * 200


@pytest.fixture(scope="module")
def oracle():
    return SentenceTransformer(EMBEDDER, device="cpu")


def answer(server, path, **body):
    response = server.post(path, body)
    assert response.status_code == 200, response.text
    return response.json()


def vectors(server, texts, **fields):
    return torch.tensor([item["embedding"] for item in answer(server, "/v1/embeddings", input=texts, **fields)["data"]])


def test_embeddings_are_those_of_sentence_transformers(embedder, oracle):
    texts = [*TEXTS, LONG]
    actual = vectors(embedder, texts, truncate_prompt_tokens=-1)
    torch.testing.assert_close(actual, oracle.encode(texts, convert_to_tensor=True), atol=1e-5, rtol=0)
    with Server(EMBEDDER) as server:
        assert torch.cosine_similarity(vectors(server, texts, truncate_prompt_tokens=-1), actual).min() > 0.9999


def test_the_openai_client_and_langchain(embedder, oracle):
    expected = vectors(embedder, TEXTS).tolist()
    reply = embedder.client.embeddings.create(model=EMBEDDER, input=TEXTS)  # It asks for base64.
    assert [item.embedding for item in reply.data] == expected
    tokens = oracle.tokenizer(TEXTS)["input_ids"]
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(map(len, tokens))
    assert vectors(embedder, tokens).tolist() == expected and vectors(embedder, tokens[0]).tolist() == expected[:1]
    client = OpenAIEmbeddings(
        model=EMBEDDER, base_url=f"{embedder.url}/v1", api_key="none", check_embedding_ctx_length=False
    )
    assert client.embed_documents(TEXTS) == expected and client.embed_query(TEXTS[0]) == expected[0]


def test_fewer_dimensions_are_normalized_again(embedder):
    expected = torch.nn.functional.normalize(vectors(embedder, TEXTS)[:, :32])
    torch.testing.assert_close(vectors(embedder, TEXTS, dimensions=32), expected)


def test_truncation_keeps_the_special_tokens(embedder):
    for side, kept in ("right", "one two"), ("left", "three four"):
        cut = vectors(embedder, "one two three four", truncate_prompt_tokens=4, truncation_side=side)
        assert torch.equal(cut, vectors(embedder, kept))


def test_scores_are_those_of_sentence_transformers(reranker):
    documents = [*TEXTS[:2], *SENTENCES, LONG]
    expected = CrossEncoder(RERANKER, device="cpu").predict([(QUERY, text) for text in documents]).tolist()
    reply = answer(reranker, "/score", text_1=QUERY, text_2=documents, truncate_prompt_tokens=-1)
    scores = [item["score"] for item in reply["data"]]
    assert scores == pytest.approx(expected, abs=1e-3)
    paired = answer(reranker, "/v1/score", queries=[QUERY] * 2, documents=documents[:2])
    assert [item["score"] for item in paired["data"]] == scores[:2]
    for path in "/rerank", "/v1/rerank", "/v2/rerank", "/invocations":
        results = answer(reranker, path, query=QUERY, documents=[{"text": text} for text in TEXTS[:2]], top_n=1)
        assert results["results"] == [{"index": 1, "relevance_score": scores[1], "document": {"text": TEXTS[1]}}]
    short = answer(reranker, "/rerank", query="one two", documents=LONG, max_tokens_per_query=1, max_tokens_per_doc=2)
    assert (
        short["results"][0]["relevance_score"]
        == answer(reranker, "/score", text_1="one", text_2="A long")["data"][0]["score"]
    )


def test_an_embedding_model_scores_by_the_cosine(embedder):
    results = answer(embedder, "/rerank", query=QUERY, documents=TEXTS)["results"]
    cosines = torch.cosine_similarity(vectors(embedder, QUERY), vectors(embedder, TEXTS))
    assert [result["index"] for result in results] == cosines.argsort(descending=True).tolist()
    assert [result["relevance_score"] for result in results] == pytest.approx(sorted(cosines.tolist())[::-1], abs=1e-6)


def test_classify_names_the_label(reranker):
    (item,) = answer(reranker, "/classify", input=QUERY)["data"]
    assert (item["label"], item["num_classes"]) == ("LABEL_0", 1)
    assert item["probs"] == answer(reranker, "/pooling", input=QUERY)["data"][0]["data"]


def test_messages_go_through_a_template(embedder):
    messages = [{"role": "user", "content": "fox"}]
    with Server(EMBEDDER, "--dtype", "float32", "--chat-template", "[CLS]{{ messages[0].content }}[SEP]") as server:
        (item,) = answer(server, "/v1/embeddings", messages=messages)["data"]
    assert [item["embedding"]] == vectors(embedder, "fox").tolist()


@pytest.mark.parametrize(
    "path, body, field, cause",
    [
        ("/v1/embeddings", {"input": ["a", LONG]}, "input", "context length is 256 tokens"),
        ("/v1/embeddings", {"input": LONG * 100}, "input", "context length is 256 tokens"),
        ("/v1/embeddings", {"input": []}, "input", "a string"),
        ("/v1/embeddings", {"input": [[]]}, "input", "cannot be empty"),
        ("/v1/embeddings", {"input": ["a", [100_257]]}, "input", "out of vocabulary"),
        ("/v1/embeddings", {"input": [""] * 65_537}, "input", "65536 inputs"),
        ("/v1/embeddings", {"input": "a", "dimensions": 385}, "dimensions", "from 1 to 384"),
        ("/v1/embeddings", {"input": "a", "truncate_prompt_tokens": 2}, "truncate_prompt_tokens", "above 2"),
        ("/v1/embeddings", {"input": "a", "encoding_format": "bytes"}, "encoding_format", "base64"),
        ("/v1/embeddings", {"input": "a", "chat_template": "x"}, "chat_template", "trust-request"),
        ("/pooling", {"input": "a", "task": "reward"}, "task", "token_embed"),
        ("/classify", {"input": "a"}, "model", "an embedding model"),
        ("/score", {"text_1": ["a", "b"], "text_2": ["c"] * 3}, "text_1", "as many as"),
        ("/rerank", {"query": "a", "documents": []}, "documents", "at least one"),
        ("/v1/completions", {"prompt": "a"}, "model", "/v1/embeddings"),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "a"}]}, "model", "/v1/embeddings"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_names_its_field(embedder, path, body, field, cause):
    response = embedder.post(path, body)
    error = response.json()["error"]
    assert response.status_code == 400 and error["param"] == field and cause in error["message"], error


def test_run_batch(embedder, tmp_path):
    bodies = {"/v1/embeddings": {"input": TEXTS}, "/rerank": {"query": QUERY, "documents": TEXTS}}
    lines = [json.dumps({"custom_id": url, "url": url, "body": body}) for url, body in bodies.items()]
    (tmp_path / "in").write_text("\n".join(lines))
    files = "-i", tmp_path / "in", "-o", tmp_path / "out"
    subprocess.run([binary(), "run-batch", "--model", EMBEDDER, "--dtype", "float32", *files], check=True)
    for line, key in zip((tmp_path / "out").read_text().splitlines(), ("data", "results"), strict=True):
        record = json.loads(line)
        assert (
            record["response"]["body"][key] == answer(embedder, record["custom_id"], **bodies[record["custom_id"]])[key]
        )
