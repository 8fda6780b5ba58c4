import errno
import importlib.util
import signal
import sys
import time
from pathlib import Path

from outrider.train.arguments import parse_arguments
from outrider.train.budget import Interrupted


def _explain(error: Exception, out: Path) -> str:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"cannot write in {out}: {error.strerror}; make room, and run the same command to go on"
    return str(error)


def main() -> int:
    began = time.monotonic()  # Importing PyTorch is part of the budget.
    arguments = parse_arguments(sys.argv[1:])
    try:
        for package in ("torch", "numpy", "safetensors"):
            if importlib.util.find_spec(package) is None:
                raise ValueError(f"training needs the package {package}; run: pip install 'outrider[train]'")
        from outrider.train.job import run

        run(arguments, began)
    except (Interrupted, KeyboardInterrupt) as interruption:
        print("Interrupted. Run the same command again to resume.", file=sys.stderr)
        return 128 + (interruption.signal if isinstance(interruption, Interrupted) else signal.SIGINT)
    except (ValueError, OSError) as error:
        print(f"error: {_explain(error, arguments.out)}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
