"""vLLM's older way to run a batch: `python -m outrider.entrypoints.openai.run_batch -i IN -o OUT --model MODEL`."""

import sys

from outrider.entrypoints.cli.main import main

if __name__ == "__main__":
    main(["run-batch", *sys.argv[1:]])
