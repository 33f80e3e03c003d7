"""Config files in TOML, YAML and JSON, read as people write them."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit

from jaxrl.errors import UsageError
from jaxrl.imports import check_trusted
from jaxrl.runs.spec.options import budget_name
from jaxrl.runs.spec.values import Bare, plain_name
from jaxrl.runs.store.config_migrations import migrated_config
from jaxrl.runs.store.folder import CONFIG, POLICIES, RECORDS, SUMMARY, check_format

MOST_BYTES = 256 * 1024
MOST_DEPTH = 8
MOST_VALUES = 10_000

_ENCODINGS = ["utf-8", "windows-1252"]  # In this order, unless a byte order mark names another.
_TOO_DEEP = f"it nests deeper than {MOST_DEPTH} levels"
_TOO_MANY = f"it holds more than {MOST_VALUES} values"
# Strings and comments are matched too, only so that the search steps over them.
_SKIPPED = r"""(?s:"{3}.*?"{3}|'{3}.*?'{3})|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'|#.*"""
_LOOSE_NUMBER = re.compile(
    _SKIPPED + r"|(?<=[=:\[,])\s*+(\d[\d_.]*+ ?[kKmMbB]|\d++_[\d_]++|-?\.\d++)"
    r"(?=[ \t]*+(?:[,\]}#]|$))"
    r"|(?<=[=:\[,])\s*+(True|False|TRUE|FALSE|None)\b",
    re.MULTILINE,
)
# tomllib takes quadratic time and memory over the parts of one dotted key.
_LONG_DOTTED_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){64}""")


def read_config_file(
    path: str | os.PathLike[str], imports: Collection[str] = (), replaced: Collection[str] = ()
) -> dict[str, Any]:
    """A config file's entries under plain names; a run folder stands for its own config.

    Values may still be text: the setting that receives one decides its type. Task settings,
    also those written as `env.NAME`, are gathered under `env_settings`.

    Args:
        path: The file or the folder.
        imports: The modules that a run's config may name. One that the user wrote may name any.
        replaced: The entries that the user gives in another way.
    """
    path = Path(path).expanduser()
    is_stored = path.is_dir() or (path.name == CONFIG and path.with_name(SUMMARY).exists())
    if path.is_dir():
        path /= CONFIG
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise UsageError(f"a config's name must end in .toml, .yaml, .yml or .json, unlike {path}")
    try:
        tree = parse(read_text(path))
        if not isinstance(tree, dict):
            raise ValueError("it must hold names with values, such as agent and env")
        _check_size(tree)
        config = _flatten(tree)
    except OSError as error:
        raise UsageError(f"cannot read the config {path}: {error.strerror}") from error
    except RecursionError as error:
        raise UsageError(f"cannot read the config {path}: {_TOO_DEEP}") from error
    except ValueError as error:
        raise UsageError(f"cannot read the config {path}: {error}") from error
    if is_stored or "format_version" in config:
        _check_names_no_code({k: x for k, x in config.items() if k not in replaced}, imports)
    if "format_version" in config:
        check_format(config["format_version"], path)
        config = migrated_config(config, path.with_name(POLICIES))
    if budget_name(config) != "steps":  # It records its budget under both names.
        config.pop("steps", None)
    return {name: value for name, value in config.items() if name not in RECORDS}


def _check_names_no_code(stored: dict[str, Any], imports: Collection[str]) -> None:
    if "agents" in stored or "envs" in stored:
        raise UsageError("a benchmark's record is no config; to go on with it, give --out FOLDER")
    if ":" in (agent := str(stored.get("agent")).strip()):
        check_trusted("agent", agent, agent.rpartition(":")[0], imports)
    if ":" in (env := str(stored.get("env")).strip()):
        from jaxrl.envs.make import module_of_task  # Late, since it imports JAX.

        check_trusted("env", env, module_of_task(env), imports)


def read_text(path: Path) -> str:
    """A small text file in any usual encoding, with plain line ends and spaces."""
    with path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise ValueError(f"it is larger than {MOST_BYTES // 1024} KB")
    text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""
    if "\0" in text:
        raise ValueError("it is not text; save it as UTF-8")
    return re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    table, seen = {}, set()
    for name, value in pairs:
        if plain_name(name) in seen:
            raise ValueError(f"{name!r} is given twice; remove one")
        seen.add(plain_name(name))
        table[name] = value
    return table


def _check_size(tree: Any) -> None:
    level, count = [tree], 0
    for _ in range(MOST_DEPTH + 1):
        tables = [list(node.values()) if isinstance(node, dict) else node for node in level]
        level = [item for node in tables if isinstance(node, list) for item in node]
        count += len(level)
        if count > MOST_VALUES:
            raise ValueError(_TOO_MANY)
    if level:
        raise ValueError(_TOO_DEEP)


def _flatten(tree: dict[str, Any]) -> dict[str, Any]:
    config: dict[str, Any] = {}
    of_task: list[tuple[str, Any]] = []
    for name, value in _unique(tree.items()).items():
        if plain_name(name) == "env_settings":
            if value and not isinstance(value, dict):
                raise ValueError("env_settings must be a table of names with values")
            of_task += (value or {}).items()
        elif plain_name(name).startswith("env."):
            of_task.append((name.partition(".")[2], value))
        else:
            config[plain_name(name)] = value
    for name in ("agent", "env", "out"):
        if isinstance(config.get(name), dict):
            raise ValueError(
                f"{name} must be a name, not a table; the agent's settings go at the top level "
                "and the task's in env_settings"
            )
    task = {name.strip().replace("-", "_"): value for name, value in _unique(of_task).items()}
    return config | ({"env_settings": task} if task else {})


def _parse_strict(load: Callable[[str], Any], text: str) -> Any:
    """Parse a format that has no `100k`, `.5` or `True`, and let them through as `Bare` text."""
    loose: dict[str, Bare] = {}

    def quote(match: re.Match[str]) -> str:
        word = match[1] or match[2]
        if word is None:
            return match[0]
        loose[f"\N{OBJECT REPLACEMENT CHARACTER}{word}"] = Bare(word)
        return match[0].replace(word, f'"\N{OBJECT REPLACEMENT CHARACTER}{word}"')

    def restore(node: Any) -> Any:
        if isinstance(node, dict):
            return {name: restore(value) for name, value in node.items()}
        if isinstance(node, list):
            return [restore(item) for item in node]
        return loose.get(node, node) if isinstance(node, str) else node

    return restore(load(_LOOSE_NUMBER.sub(quote, text)))


def _parse_json(text: str) -> Any:
    return _parse_strict(lambda text: json.loads(text, object_pairs_hook=_unique), text)


def _parse_toml(text: str) -> Any:
    if _LONG_DOTTED_KEY.search(text):
        raise ValueError(_TOO_DEEP)
    try:
        return _parse_strict(tomllib.loads, text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.rstrip("\n").split("\n")[int(place[1]) - 1 :][:1] if place else []
        shown = "".join(line or text.splitlines()[-1:]).strip()[:80]
        if str(error).startswith(("Cannot overwrite", "Cannot declare")):
            raise ValueError(f"the name in {shown!r} is given twice; remove one") from error
        hint = "; text needs quotes in TOML" if str(error).startswith("Invalid value") else ""
        raise ValueError(f"{error} in {shown!r}{hint}") from error


def _parse_yaml(text: str) -> Any:
    import yaml

    def counted() -> Iterator[Any]:
        for count, event in enumerate(yaml.parse(text, yaml.BaseLoader)):
            if count > 3 * MOST_VALUES:
                raise ValueError(_TOO_MANY)
            if not isinstance(event, yaml.StreamStartEvent | yaml.DocumentStartEvent):
                yield event

    # Built from events, so that no tag runs code and YAML does not read 3e-4 or 010 its own way.
    def build(event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise ValueError(f"the alias *{event.anchor} has no anchor before it")
            return anchors[event.anchor]
        node: Any
        if isinstance(event, yaml.ScalarEvent):
            node = event.value if event.style else Bare(event.value)
        elif depth >= MOST_DEPTH:
            raise ValueError(_TOO_DEEP)
        else:
            node = []
            while not isinstance(item := next(events), yaml.CollectionEndEvent):
                node.append(build(item, depth + 1))
            if isinstance(event, yaml.MappingStartEvent):
                if not all(isinstance(name, str) for name in node[::2]):
                    raise ValueError("names must be text")
                node = _unique(zip(map(str, node[::2]), node[1::2], strict=True))
        anchors[event.anchor] = node
        return node

    events = counted()
    anchors: dict[str | None, Any] = {}
    try:
        first = next(events)
        tree = {} if isinstance(first, yaml.StreamEndEvent) else build(first, 0)
        if any(isinstance(rest, yaml.CollectionStartEvent) for rest in events):
            raise ValueError("it holds more than one YAML document")
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"{error.problem}{line}") from error
    except yaml.YAMLError as error:
        raise ValueError(str(error).splitlines()[0]) from error
    return tree


_PARSERS = {".toml": _parse_toml, ".json": _parse_json, ".yaml": _parse_yaml, ".yml": _parse_yaml}
