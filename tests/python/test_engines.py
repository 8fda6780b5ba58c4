"""LLMEngine and AsyncLLM, which hand out replies as they grow."""

import asyncio
import dataclasses
import signal

import pytest
from outrider import AsyncEngineArgs, EngineArgs, LLMEngine, SamplingParams
from outrider.engine.reply import Reply
from outrider.sampling_params import RequestOutputKind
from outrider.v1.engine.async_llm import AsyncLLM
from support.server import wait_until

PARAMS = SamplingParams(n=2, seed=3, max_tokens=40, logprobs=1, prompt_logprobs=0, ignore_eos=True)
ENDLESS = SamplingParams(n=2000, max_tokens=1000, ignore_eos=True)


def of_kind(kind):
    return dataclasses.replace(PARAMS, output_kind=kind)


def check_stream(outputs, kind, expected):
    assert [output.finished for output in outputs] == [False] * (len(outputs) - 1) + [True]
    if kind is RequestOutputKind.FINAL_ONLY:
        assert len(outputs) == 1
    assert expected.prompt_logprobs in [output.prompt_logprobs for output in outputs]
    for whole in expected.outputs:
        parts = [sample for output in outputs for sample in output.outputs if sample.index == whole.index]
        if kind is RequestOutputKind.DELTA:
            assert "".join(part.text for part in parts) == whole.text
            assert [entries for part in parts for entries in part.logprobs] == whole.logprobs
        else:
            assert parts[-1] == whole and all(
                part.token_ids == whole.token_ids[: len(part.token_ids)] for part in parts
            )


@pytest.mark.parametrize("kind", RequestOutputKind)
def test_steps_add_up_to_the_whole_reply(llm, kind):
    engine = llm.llm_engine
    engine.add_request("one", "abc", of_kind(kind))
    outputs = []
    while engine.has_unfinished_requests():
        outputs += engine.step()
    check_stream(outputs, kind, llm.generate("abc", PARAMS)[0])


def test_an_aborted_id_is_free_at_once(tiny):
    engine = LLMEngine.from_engine_args(EngineArgs(model=tiny))
    engine.add_request("one", "abc", ENDLESS)
    with pytest.raises(ValueError, match="'one'"):
        engine.add_request("one", "abc", PARAMS)
    engine.abort_request("one")
    assert engine.step() == []
    engine.add_request("one", "xyz", of_kind(RequestOutputKind.FINAL_ONLY))
    assert [(output.prompt, len(output.outputs)) for output in engine.step()] == [("xyz", 2)]


@pytest.fixture
def async_llm(tiny):
    return AsyncLLM.from_engine_args(AsyncEngineArgs(model=tiny, dtype="float32"))


async def collect(stream):
    return [output async for output in stream]


def test_tasks_stream_side_by_side_on_one_loop_after_another(async_llm, llm):
    async def main():
        return await asyncio.gather(
            *(collect(async_llm.generate("abc", of_kind(kind), kind.name)) for kind in RequestOutputKind)
        )

    for _ in range(2):
        for kind, outputs in zip(RequestOutputKind, asyncio.run(main()), strict=True):
            check_stream(outputs, kind, llm.generate("abc", PARAMS)[0])


@pytest.mark.parametrize("ending", ["abort", "shutdown"])
def test_an_ended_request_gets_a_last_output(async_llm, ending):
    async def main():
        stream = async_llm.generate("abc", ENDLESS, "one")
        await anext(stream)
        await async_llm.abort("one") if ending == "abort" else async_llm.shutdown()
        return await collect(stream)

    last = asyncio.run(main())[-1]
    assert last.finished and last.outputs[-1].finish_reason == "abort"


def test_cancelling_a_task_stops_its_work(async_llm):
    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(collect(async_llm.generate("abc", ENDLESS, "one")), 0.1)

    asyncio.run(main())
    stats = async_llm._running()[0].model.stats
    wait_until(lambda: stats().running + stats().waiting == 0, "the engine to go idle")
    assert stats().generated_tokens < 1000 * 1000


@pytest.mark.parametrize("prompt", ["abc", "a" * 5000], ids=["in the engine", "still being read"])
def test_an_abort_is_never_lost_and_frees_the_id(async_llm, prompt):
    async def main():
        params = dataclasses.replace(ENDLESS, truncate_prompt_tokens=3)
        first = asyncio.create_task(collect(async_llm.generate(prompt, params, "one")))
        await asyncio.sleep(0)
        await async_llm.abort("one")
        return await collect(async_llm.generate("abc", PARAMS, "one")), await first

    reasons = [outputs[-1].outputs[-1].finish_reason for outputs in asyncio.run(main())]
    assert reasons == ["length", "abort"]


def test_ctrl_c_in_a_step_loses_no_output(llm, monkeypatch):
    engine = llm.llm_engine
    for number in range(5):
        engine.add_request(str(number), "abc", of_kind(RequestOutputKind.FINAL_ONLY))
    take = Reply.take
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Reply, "take", lambda reply: signal.raise_signal(signal.SIGINT) or take(reply))
        engine.step()
    signal.signal(signal.SIGINT, previous)
    ids = []
    while engine.has_unfinished_requests():
        ids += [output.request_id for output in engine.step()]
    assert sorted(ids) == list("01234")
