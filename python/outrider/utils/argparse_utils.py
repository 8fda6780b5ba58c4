import argparse
import sys
from collections.abc import Iterable
from typing import Any


class FlexibleArgumentParser(argparse.ArgumentParser):
    """Takes underscores for the dashes in a flag's name. A script's own flag replaces an engine's of that name."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        keywords.setdefault("conflict_handler", "resolve")
        super().__init__(*arguments, **keywords)

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        words = [self._respelled(word) for word in (sys.argv[1:] if args is None else args)]
        return super().parse_known_args(words, namespace)

    def _respelled(self, word: str) -> str:
        name, equals, value = word.partition("=")
        dashed = name.replace("_", "-")
        is_respelled = name not in self._option_string_actions and dashed in self._option_string_actions
        return dashed + equals + value if is_respelled else word
