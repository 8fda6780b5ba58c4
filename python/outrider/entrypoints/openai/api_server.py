"""vLLM's older way to start the server: `python -m outrider.entrypoints.openai.api_server --model MODEL`."""

import sys

from outrider.entrypoints.cli.main import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
