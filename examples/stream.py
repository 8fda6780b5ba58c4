"""Prints a reply as it is written. Usage: stream.py MODEL"""

import asyncio
import sys

from outrider import AsyncEngineArgs, AsyncLLM, SamplingParams
from outrider.sampling_params import RequestOutputKind


async def main() -> None:
    llm = AsyncLLM.from_engine_args(AsyncEngineArgs(model=sys.argv[1]))
    params = SamplingParams(temperature=0, max_tokens=12, output_kind=RequestOutputKind.DELTA)
    async for output in llm.generate("The capital of France is", params, request_id="example"):
        print(output.outputs[0].text, end="", flush=True)
    print()


asyncio.run(main())
