"""The engine's options as keywords. They come from the same declaration as the flags."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from outrider import _core
from outrider._errors import flags_as_keywords

if TYPE_CHECKING:
    import argparse
    from typing import Self

    from typing_extensions import Unpack

    from outrider.engine.keywords import Keywords

# vLLM's engine takes these too, though here only a server acts on them.
_SHARED_WITH_SERVER = {"served_model_name", "disable_log_stats", "enable_log_requests"}
# `LLM.chat` reads replies as a server does.
_PARSERS = {"tool_call_parser", "reasoning_parser"}
_SHORT_FLAGS = {
    "tensor_parallel_size": ["-tp"],
    "pipeline_parallel_size": ["-pp"],
    "data_parallel_size": ["-dp"],
    "quantization": ["-q"],
}


def declared_keywords() -> dict[str, tuple[str, str]]:
    """Each keyword's type and help."""
    keywords = {}
    for names, annotation, help_text, is_for_server in _core.describe_options():
        for name in (
            name.replace("-", "_") for name in names if "." not in name and name != "config" and len(name) > 3
        ):
            if not is_for_server or name in _SHARED_WITH_SERVER | _PARSERS:
                keywords[name] = (annotation, help_text)
    return keywords


_KEYWORDS = declared_keywords()


def _check_name(name: str) -> None:
    if name not in _KEYWORDS:
        import difflib

        nearest = difflib.get_close_matches(name, _KEYWORDS, n=1)
        raise TypeError(f"unexpected keyword {name!r}" + (f"; did you mean {nearest[0]!r}?" if nearest else ""))


def _as_json(name: str, value: Any) -> str:
    def convert(item: Any) -> Any:
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        if isinstance(item, Mapping):
            return dict(item)
        if type(item).__module__ == "numpy":
            return item.tolist()
        if (type(item).__module__, type(item).__name__) == ("torch", "dtype"):
            return str(item).removeprefix("torch.")
        raise TypeError(f"{name} cannot be {item!r:.100}")

    try:
        return json.dumps(value, default=convert, allow_nan=False)
    except ValueError:
        raise ValueError(f"{name} cannot be {value!r:.100}") from None


def _size(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _read_keywords(
    keywords: Mapping[str, Any], found: Sequence[Exception] = ()
) -> tuple[_core.Options, tuple[str, str]]:
    """One error names all that is wrong, with what the caller has `found`. It is a TypeError if any part is."""
    mistakes = list(found)
    members = {"seed": "0"}
    for name, value in keywords.items():
        try:
            _check_name(name)
            # As a token, True asks for the saved one, which is the default.
            if value is not None and not (name == "hf_token" and isinstance(value, bool)):
                members[name] = _as_json(name, value)
        except (TypeError, ValueError) as mistake:
            mistakes.append(mistake)
    text = ", ".join(f'"{name}": {value}' for name, value in members.items())
    try:
        with flags_as_keywords():
            return _core.read_keywords(f"{{{text}}}", [str(mistake) for mistake in mistakes])
    except ValueError as error:
        if any(isinstance(mistake, TypeError) for mistake in mistakes):
            raise TypeError(str(error)) from None
        raise


def read_options(keywords: Mapping[str, Any]) -> tuple[_core.Options, tuple[str, str]]:
    """The engine's, and the names of the parsers of calls and of reasoning. None stands for an option's default."""
    model, found = keywords.get("model"), []
    if not isinstance(model, str | os.PathLike):
        found.append(TypeError(f"model must be a folder or a Hub id, not {model!r:.100}"))
        keywords = {**keywords, "model": None}
    return _read_keywords(keywords, found)


def open_model(keywords: Mapping[str, Any]) -> _core.Model:
    return open_model_with(read_options(keywords)[0])


def open_model_with(options: _core.Options) -> _core.Model:
    with flags_as_keywords():
        return _core.open_model(options)


class EngineArgs:
    """The keywords of `LLM`, as a dataclass. A field that was not given is None, which stands for its default."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __init__(self, model: str | os.PathLike[str] | None = None, **keywords: "Unpack[Keywords]") -> None:
        if keywords.keys() - _KEYWORDS.keys():
            _read_keywords({"model": model, **keywords})  # Its error names the wrong values too.
        vars(self).update(keywords, model=model)

    def __setattr__(self, name: str, value: Any) -> None:
        _check_name(name)
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EngineArgs) and self.given() == other.given()

    def __repr__(self) -> str:
        shown = {name: "..." if name == "hf_token" else value for name, value in self.given().items()}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    @staticmethod
    def add_cli_args(parser: "argparse.ArgumentParser") -> "argparse.ArgumentParser":
        """Adds a flag for each keyword."""
        import argparse

        for name, (annotation, help_text) in _KEYWORDS.items():
            flags = [*dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"]), *_SHORT_FLAGS.get(name, [])]
            form: dict[str, Any] = {"type": {"int": int, "float": float, "int | str": _size}.get(annotation, str)}
            if annotation == "bool":
                form = {"action": argparse.BooleanOptionalAction}
            elif annotation.startswith("Sequence"):
                form = {"nargs": "+"}
            parser.add_argument(*flags, help=help_text.replace("%", "%%") or argparse.SUPPRESS, **form)
        return parser

    @classmethod
    def from_cli_args(cls, args: "argparse.Namespace") -> "Self":
        return cls(**{name: value for name, value in vars(args).items() if name in _KEYWORDS})


# Scripts rely on `dataclasses.asdict` and `replace`.
EngineArgs.__annotations__ = dict.fromkeys(_KEYWORDS, Any)
for _name in _KEYWORDS:
    setattr(EngineArgs, _name, None)
dataclasses.dataclass(EngineArgs, init=False, repr=False, eq=False)


class AsyncEngineArgs(EngineArgs):
    """The arguments of `AsyncLLM`, which are the same."""
