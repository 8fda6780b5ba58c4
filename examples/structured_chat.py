"""Has a chat model answer in JSON of a given form. Usage: structured_chat.py MODEL"""

import json
import sys

from outrider import LLM, SamplingParams
from outrider.sampling_params import StructuredOutputsParams

CITY = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 30}, "is_capital": {"type": "boolean"}},
    "required": ["name", "is_capital"],
}

llm = LLM(sys.argv[1])
params = SamplingParams(temperature=0, max_tokens=100, structured_outputs=StructuredOutputsParams(json=CITY))
[output] = llm.chat([{"role": "user", "content": "Describe Paris in JSON."}], params)
print(json.loads(output.outputs[0].text))
