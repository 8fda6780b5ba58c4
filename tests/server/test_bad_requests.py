import openai
import pytest

# The client marks its completions API as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

MESSAGES = [{"role": "user", "content": "Hi"}]
TOOLS = [{"type": "function", "function": {"name": "look_up"}}]
VALID = {
    "/v1/completions": {"prompt": "Hi", "max_tokens": 2},
    "/v1/chat/completions": {"messages": MESSAGES, "max_tokens": 2},
    "/v1/chat/completions/batch": {"messages": [MESSAGES], "max_tokens": 2},
}

# The first key is the field at fault.
BAD_ANYWHERE = [
    {"temperature": -1},
    {"temperature": "hot"},
    {"temperature": 1e300},
    {"top_p": 0},
    {"top_k": -2},
    {"min_p": 2},
    {"n": 0},
    {"n": -5},
    {"n": 2**31 - 1},
    {"n": 2**40},
    {"seed": 2**63},
    {"max_tokens": 0},
    {"max_tokens": -1},
    {"max_tokens": 1.5},
    {"min_tokens": 3},
    {"presence_penalty": 3},
    {"repetition_penalty": 0},
    {"stop": [""]},
    {"stop": [1]},
    {"logit_bias": {"a": 1}},
    {"logit_bias": {"999999": 1}},
    {"allowed_token_ids": []},
    {"prompt_logprobs": 21},
    {"prompt_logprobs": 1, "stream": True},
    {"stream": "yes"},
    {"stream_options": {"include_usage": True}},
    {"truncate_prompt_tokens": 0},
    {"cache_salt": ""},
    {"model": 1},
    {"response_format": {"type": "yaml"}},
    {"structured_outputs": {"choice": []}},
    {"guided_regex": "(a"},
    {"thinking_token_budget": 5},
    {"logprob_token_ids": [999999]},
    {"repetition_detection": {"max_pattern_size": 2}},
    {"use_beam_search": True, "logprob_token_ids": [1]},
    {"best_of": 2, "temperature": 0},
]
BAD_COMPLETIONS = [
    {"prompt": None},
    {"prompt": ""},
    {"prompt": []},
    {"prompt": [[]]},
    {"prompt": [1, "a"]},
    {"prompt": [-1], "echo": True},
    {"prompt": [[1], [999999]], "stream": True},
    {"logprobs": 21},
    {"logprobs": 21, "echo": True},
    {"suffix": "end"},
]
BAD_CHATS = [
    {"messages": None},
    {"messages": []},
    {"messages": ["Hi"]},
    {"messages": [{"content": "Hi"}]},
    {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]},
    {"max_completion_tokens": 0},
    {"top_logprobs": 1},
    {"reasoning_effort": "vast"},
    {"top_logprobs": 21, "logprobs": True},
    {"tool_choice": "required"},
    {"tool_choice": "any", "tools": TOOLS},
    {"tool_choice": {"type": "function", "function": {"name": "other"}}, "tools": TOOLS},
    {"tools": [{"type": "custom", "custom": {"name": "look_up", "format": {"type": "grammar"}}}]},
    {"tools": [{"function": {"name": ""}}]},
    {"tools": [{"function": {"name": "f", "parameters": "none"}}]},
    {"tools": [{"function": {"name": "f", "parameters": {"type": "string"}}}], "tool_choice": "required"},
    {"tools": [{"function": {"name": "f", "parameters": {"$ref": "#/nothing"}}}], "tool_choice": "required"},
    {"guided_regex": "a", "tool_choice": TOOLS[0], "tools": TOOLS},
    {"functions": [TOOLS[0]["function"]]},
    {"function_call": {"name": "look_up"}},
    {"continue_final_message": True, "add_generation_prompt": True},
    {"chat_template": "{{ 1 }}"},
    {"chat_template_kwargs": []},
]
BAD_BATCHES = [{"messages": []}, {"messages": MESSAGES}, {"messages": [MESSAGES, []]}, {"n": 2}, {"stream": True}]


@pytest.mark.parametrize(
    ("path", "fields"),
    [("/v1/completions", fields) for fields in BAD_ANYWHERE + BAD_COMPLETIONS]
    + [("/v1/chat/completions", fields) for fields in BAD_ANYWHERE + BAD_CHATS]
    + [("/v1/chat/completions/batch", fields) for fields in BAD_BATCHES],
    ids=str,
)
def test_the_error_names_the_field(server, path, fields):
    response = server.post(path, VALID[path] | fields)
    assert response.status_code == 400
    error, field = response.json()["error"], next(iter(fields))
    assert (error["code"], error["param"]) == (400, field)
    assert field in error["message"]


def test_a_long_prompt_is_refused_before_its_stream_starts(server):
    with pytest.raises(openai.BadRequestError, match="maximum context length") as raised:
        server.client.completions.create(model=server.model, prompt=[100] * 5000, stream=True)
    assert "4096" in raised.value.message and "5000" in raised.value.message
    assert raised.value.type == "BadRequestError"


def test_an_unknown_model(server):
    with pytest.raises(openai.NotFoundError, match="`other` does not exist"):
        server.client.completions.create(model="other", prompt="Hi")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"prompt": ', "not valid JSON"),
        (b'{"prompt": "\xff"}', "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b"[" * 100_000, "nested more than 256 levels"),
    ],
    ids=["empty", "cut off", "not UTF-8", "a list", "deep"],
)
def test_a_malformed_body(server, body, cause):
    response = server.http.post("/v1/completions", content=body, headers={"Content-Type": "application/json"})
    assert (response.status_code, response.json()["error"]["type"]) == (400, "Bad Request")
    assert cause in response.json()["error"]["message"]


def test_the_content_type_must_be_json(server):
    def status(content_type):
        return server.http.post(
            "/tokenize", content='{"prompt": ""}', headers={"Content-Type": content_type}
        ).status_code

    assert (status("text/plain"), status("Application/JSON; charset=utf-8")) == (400, 200)


def test_unknown_routes_and_methods(server):
    assert server.http.get("/v1/nothing").json()["error"]["code"] == 404
    response = server.http.get("/v1/completions")
    assert (response.status_code, response.headers["allow"]) == (405, "POST")


def test_large_settings_are_not_copied_for_many_prompts(server):
    response = server.post("/v1/completions", {"prompt": [[1]] * 1000, "cache_salt": "x" * 10**6})
    assert response.status_code == 400 and "split the request" in response.text


def test_a_priority_means_nothing_without_its_policy(server):
    assert server.post("/v1/completions", {"prompt": "x", "max_tokens": 1, "priority": 1}).is_success
