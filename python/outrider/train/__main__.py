import importlib.util
import signal
import sys
import time

from outrider.train.arguments import parse_arguments
from outrider.train.budget import Interrupted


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
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
