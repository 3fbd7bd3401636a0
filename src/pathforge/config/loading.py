"""YAML as users type it, and validation errors in their words."""

import re
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from pathforge.utils import limits
from pathforge.utils.errors import InputError, suggestion
from pathforge.utils.files import read_text

TEXT_KEY = re.compile(
    r"(^|_)(name|column|dir|root|file|sheet|path|class|event_value|account|partition|qos)$"
)
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and keeps names such as ``007`` or ``no`` as they were typed."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{name} is given twice", key.start_mark)
            seen.add(name)
            is_given = isinstance(value, yaml.ScalarNode) and value.tag != f"{_TAG}null"
            if is_given and TEXT_KEY.search(name):
                value.tag = f"{_TAG}str"
        return super().construct_mapping(node, deep)

    def construct_yaml_int(self, node: yaml.ScalarNode) -> Any:
        # YAML 1.1 reads 020 as sixteen and 1:30 as ninety.
        return int(node.value) if re.fullmatch(r"[-+]?\d+", node.value) else node.value


_Loader.add_constructor(f"{_TAG}int", _Loader.construct_yaml_int)
_Loader.add_implicit_resolver(
    f"{_TAG}float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a configuration file's mapping."""
    try:
        _check_size(text := read_text(path, limits.CONFIG_BYTES), path.name)
        data = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = error.problem or error.context or ""
        remedy = " Indent with spaces, not tabs." if "'\\t'" in problem else ""
        # The original error quotes its line, which may hold a password.
        raise InputError(f"{path}{line}: {problem}.{remedy}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(data, dict):
        raise InputError(f"{path} should hold sections such as experiment and datasets.")
    return data


def _check_size(text: str, name: str) -> None:
    """Count before anything is built, since a few lines of aliases can stand for gigabytes."""
    values, sizes = 0.0, dict[str | None, float]()
    opened: list[tuple[str | None, float]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            values += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 100
            values += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            sizes[event.anchor], values = inf, values + 1  # Until it ends, it would hold itself.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        limits.CONFIG_VALUES.check(values, name)
        limits.CONFIG_DEPTH.check(len(opened), name)


def describe_problems(root: type[BaseModel], error: ValidationError) -> Iterator[str]:
    """Yield a line for each problem, naming its key."""
    homes = dict(_sections(root, ()))
    for problem in error.errors():
        parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
        where = "".join(parts).lstrip(".")
        if problem["type"] in ("extra_forbidden", "invalid_key"):
            *parents, key = problem["loc"]
            section = tuple(part for part in parents if isinstance(part, str))
            yield f"{where}: unknown key.{_key_hint(str(key), section, homes)}"
        elif problem["type"] == "missing":
            yield f"{where}: this key is required."
        elif problem["type"] == "value_error":
            yield f"{where}{': ' if where else ''}{problem['ctx']['error']}"
        elif problem["type"] == "model_type":
            yield f"{where}: should be a group of keys, indented below it."
        elif problem["type"] == "too_long":
            yield f"{where}: takes {problem['ctx']['max_length']} values at most."
        else:
            yield f"{where}: {problem['msg'].removeprefix('Input ')}, not {problem['input']!r:.60}."


def drop_faulty_keys(data: dict[str, Any], error: ValidationError) -> None:
    """Remove each key that a problem lies under, so that its default applies."""
    for problem in error.errors():
        node: Any = data
        faulty = None
        with suppress(LookupError, TypeError):
            for part in problem["loc"]:
                parent, node = node, node[part]
                faulty = (parent, part) if isinstance(parent, dict) else faulty
        if faulty:
            del faulty[0][faulty[1]]


def _key_hint(key: str, section: tuple[str, ...], homes: dict[tuple[str, ...], list[str]]) -> str:
    if key == "hf_key":
        return " The Hugging Face token comes from HF_TOKEN or `hf auth login`."
    for home, keys in homes.items():
        if key in keys:
            return f" It belongs {'under ' + '.'.join(home) if home else 'at the top level'}."
    known = homes.get(section, [])
    return suggestion(key, known) or f" The keys here are: {', '.join(known)}."


def _sections(
    model: type[BaseModel], path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    yield path, list(model.model_fields)
    for name, field in model.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            nested = isinstance(kind, type) and issubclass(kind, BaseModel)
            if nested and path != ("benchmark_parameters",):
                yield from _sections(kind, (*path, name))  # type: ignore[arg-type]
