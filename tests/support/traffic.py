"""Draws what clients do to a server of a model with the byte tokenizer, and plays it."""

import json
from dataclasses import dataclass
from itertools import takewhile

from support.models import END
from support.replies import random_tokens
from support.schemas import ENFORCED
from support.wire import post_bytes, read_head

FEW = [64, 65, 66]  # a, b and c. Replies that are confined to them repeat themselves, so any proposer is often right.
SAMPLING = [
    {"temperature": 0},
    {"temperature": 1},
    {"temperature": 0.6, "top_p": 0.9},
    {"temperature": 1.3, "top_k": 5, "min_p": 0.05},
]
EXTRAS = [
    {"repetition_penalty": 1.3},
    {"presence_penalty": 0.5, "frequency_penalty": 0.1},
    {"logit_bias": {"64": 5, "256": 3}},
    {"stop": ["abca", "cccc"]},
    {"stop": "bab", "include_stop_str_in_output": True},
    {"priority": -1},
    {"priority": 1},
    {"cache_salt": "other"},
    {"speculation": False},
]
CONSTRAINTS = [
    {},
    {"ignore_eos": True},
    {"allowed_token_ids": FEW},
    {"allowed_token_ids": FEW[:2]},
    {"allowed_token_ids": [*FEW, 67], "bad_words": ["ab", "ccc"], "stop_token_ids": [67], "min_tokens": 1},
    {"structured_outputs": {"regex": "([ab]{1,5} and then c+, )+done"}},
    {"structured_outputs": {"choice": ["a rather long choice", "a rather longer choice", "é or 字"]}},
    {"structured_outputs": {"json": ENFORCED["recursive"]}},
    {"structured_outputs": {"json": ENFORCED["allOf"]}},
]


class Requests:
    """Their prompts share openings, and some end at the end of the context."""

    def __init__(self, generator, context):
        self._random = generator
        self._context = context
        self._openings = [random_tokens(context, generator.getrandbits(32)) for _ in range(2)]

    def draw(self, opening=None):
        draw = self._random
        opening = opening or draw.choice(self._openings)[: draw.randrange(self._context)]
        prompt = opening[: self._context - 10] + draw.choices(FEW, k=draw.randint(1, 8))
        body = {"prompt": prompt, "max_tokens": min(draw.randint(1, 70), self._context - len(prompt))}
        body |= draw.choice(SAMPLING) | draw.choice(CONSTRAINTS)
        for extra in draw.sample(EXTRAS, draw.randrange(4)):
            body |= extra
        body |= {"seed": draw.getrandbits(31), "logprobs": draw.choice([None, 0, 0, 2]), "return_token_ids": True}
        if body["temperature"] > 0:
            body["n"] = draw.choice([1, 1, 3])
        return body | draw.choice([{"stream": True}] * 3 + [{}, {"prompt_logprobs": 1}])

    def crowd(self):
        """Its samples start in little room, and together outgrow a small cache."""
        body = {"prompt": self._random.choices(FEW, k=3), "n": 9, "max_tokens": 50, "allowed_token_ids": FEW[:2]}
        return body | {"seed": self._random.getrandbits(31), "logprobs": 0, "return_token_ids": True, "stream": True}


def comparable(choice):
    """All that is promised bit for bit, of a choice or of a piece of one."""
    logprobs = choice["logprobs"] or {}
    parts = {key: choice.get(key) for key in ("text", "token_ids", "prompt_logprobs", "finish_reason", "stop_reason")}
    parts |= {key: logprobs.get(key) for key in ("tokens", "token_logprobs", "top_logprobs")}
    return {key: value for key, value in parts.items() if value}


class Call:
    """A completion on a connection of its own, which is read only when asked, so that one thread can have many."""

    def __init__(self, server, body):
        self.body = body
        self._connection = server.connect()
        self._connection.sendall(post_bytes("/v1/completions", body))
        self._response = None
        self._choices = {}

    def wait_until_accepted(self):
        if self._response is None:
            self._response = read_head(self._connection)
            assert self._response.status == 200, (self._response.read(), self.body)

    def read_event(self):
        """Returns False at the end. A reply that is not streamed is one event."""
        self.wait_until_accepted()
        for line in [] if self._response.closed else self._response:
            if line.startswith((b"{", b"data: {")):
                event = json.loads(line.removeprefix(b"data: "))
                assert "error" not in event, (event, self.body)
                for choice in event["choices"]:
                    whole = self._choices.setdefault(choice["index"], {})
                    for key, piece in comparable(choice).items():
                        whole[key] = whole[key] + piece if key in whole else piece
                return True
        return False

    def finish(self):
        """The choices by index."""
        while self.read_event():
            pass
        self.hang_up()
        return self._choices

    def hang_up(self):
        if self._response is not None:
            self._response.close()
        self._connection.close()


@dataclass
class Sent:
    call: Call
    weights: str | None  # The folder of the adapter that its `model` named when it arrived.


class Clients:
    """Acts on a server, and keeps a model of which weights each name stands for."""

    NAMES = ("first", "second")

    def __init__(self, server, generator, adapters, context):
        self._server = server
        self._random = generator
        self._adapters = [str(folder) for folder in adapters]
        self._requests = Requests(generator, context)
        self._loaded = {}
        self._open = []

    def play(self, actions):
        """Returns the calls that were not aborted, some of which are still running."""
        weights = {self._arrive: 10, self._follow_up: 2, self._wait: 2, self._abort: 2}
        weights |= {self._load: 2, self._unload: 1, self._forget: 0.3}
        self._load()
        self._send(self._requests.crowd())
        for action in self._random.choices(list(weights), list(weights.values()), k=actions):
            action()
        self._send(self._requests.crowd())
        self._abort()
        sent, self._open = self._open, []
        return sent

    def _send(self, body):
        body = {"model": self._random.choice([None, *self._loaded])} | body
        self._open.append(Sent(Call(self._server, body), self._loaded.get(body["model"])))

    def _arrive(self):
        self._send(self._requests.draw())

    def _follow_up(self):
        """Goes on from a reply, and so reuses blocks that drafts have written."""
        call = self._random.choice(self._open[-4:]).call
        reply = takewhile(lambda token: token < END, call.finish()[0]["token_ids"])  # Others may be an adapter's own.
        name = call.body["model"] if call.body["model"] in self._loaded else None
        self._send(self._requests.draw([*call.body["prompt"], *reply]) | {"model": name})

    def _wait(self):
        """Lets the engine get somewhere before the next action."""
        call = self._random.choice(self._open).call
        for _ in range(self._random.randint(1, 4)):
            call.read_event()

    def _abort(self):
        """Before the request is accepted, while it waits, or while it runs."""
        self._send(self._random.choice([self._requests.draw, self._requests.crowd])())
        call = self._open.pop().call
        for stage in [call.wait_until_accepted, call.read_event][: self._random.randrange(3)]:
            stage()
        call.hang_up()

    def _load(self):
        name, folder = self._random.choice(self.NAMES), self._random.choice(self._adapters)
        self._change(name, "/v1/load_lora_adapter", lora_path=folder, load_inplace=name in self._loaded)
        self._loaded[name] = folder

    def _unload(self):
        if self._loaded:
            name = self._random.choice(list(self._loaded))
            self._change(name, "/v1/unload_lora_adapter")
            del self._loaded[name]

    def _change(self, name, route, **fields):
        # A request that has been accepted keeps its weights, even if it has yet to run.
        for sent in self._open:
            if sent.call.body["model"] == name:
                sent.call.wait_until_accepted()
        response = self._server.post(route, {"lora_name": name} | fields)
        assert response.status_code == 200, response.text

    def _forget(self):
        assert self._server.http.post("/reset_prefix_cache").status_code == 200
