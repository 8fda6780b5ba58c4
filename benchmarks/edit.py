"""How much faster drafts make a coding agent's commonest reply: a file written out again with a small change."""

import argparse
import difflib
import time
from pathlib import Path
from typing import Any

from client import post, tokenize


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("change", help='such as "rename size to length"')
    parser.add_argument("--lines", type=int, default=200, help="how many of the file's are used")
    parser.add_argument("--server", default="http://127.0.0.1:8000")
    args = parser.parse_args()
    lines = args.file.read_text().splitlines()[: args.lines]
    text = "\n".join(lines)
    question = f"```\n{text}\n```\n\nIn this file, {args.change}. Write out the whole file, and change nothing else."
    body = {
        "messages": [{"role": "user", "content": question}, {"role": "assistant", "content": f"```\n{lines[0]}"}],
        "continue_final_message": True,
        "add_generation_prompt": False,
        "temperature": 0,
        "max_tokens": len(tokenize(args.server, text)),
    }

    def ask(**fields: Any) -> tuple[str, int, float]:
        began = time.monotonic()
        reply = post(f"{args.server}/v1/chat/completions", body | fields)
        return reply["choices"][0]["message"]["content"], reply["usage"]["completion_tokens"], time.monotonic() - began

    *_, prefill = ask(max_tokens=1)  # The others find the prompt cached.
    reply, tokens, drafted = ask()
    plain_reply, _, plain = ask(speculation=False)
    kept = sum(block.size for block in difflib.SequenceMatcher(None, lines, reply.splitlines()).get_matching_blocks())
    print(f"{kept} of {len(lines)} lines were kept, in {tokens} tokens; the replies are equal: {reply == plain_reply}")
    print(f"{tokens / drafted:.1f} tokens a second, over {tokens / plain:.1f} without drafts: {plain / drafted:.2f}x")
    print(f"With the prompt's {prefill:.1f} s: {(prefill + plain) / (prefill + drafted):.2f}x")


if __name__ == "__main__":
    main()
