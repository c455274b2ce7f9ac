"""The `name[key=value,...]` syntax that both selects a plugin and labels its results."""

import dataclasses
import json
import math
from annotationlib import Format, call_evaluate_function
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, TypeAliasType, get_args, get_origin, get_type_hints

from ..errors import InputError, make_unknown_name_error
from ..hashing.digests import hash_values

MAX_SWEEP_SIZE = 500


def parse_selector(selector: str) -> tuple[str, dict[str, str]]:
    """Split `selector` into its name and its settings, whose values stay strings."""
    selector = selector.strip()
    # A directory name may contain brackets; the parameters follow the file name.
    name_end = selector.find(".py[") + 3 if ".py[" in selector else selector.find("[")
    if name_end < 0 or selector.endswith(".py"):
        return selector, {}
    if not selector.endswith("]"):
        raise InputError(f"cannot parse {selector!r}: write name or name[key=value,...]")
    settings: dict[str, str] = {}
    for item in _split_outside_brackets(selector[name_end + 1 : -1]):
        key, equals, value = (part.strip() for part in item.partition("="))
        if not (key and equals):
            raise InputError(f"cannot parse {item!r} in {selector!r}: write key=value")
        if key in settings:
            raise InputError(f"{selector!r} sets {key!r} twice")
        settings[key] = value
    return selector[:name_end].strip(), settings


def expand_sweep(selector: str) -> list[str]:
    """Expand a sweep, such as `wd[references=1|5]`, to one selector per combination."""
    if "|" not in selector:
        return [selector]
    name, settings = parse_selector(selector)
    axes = [split_sweep(value) for value in settings.values()]
    if not all(axes) or math.prod(map(len, axes)) > MAX_SWEEP_SIZE:
        raise InputError(f"{selector} must expand to 1 to {MAX_SWEEP_SIZE} combinations")
    return [
        format_selector(name, dict(zip(settings, each, strict=True))) for each in product(*axes)
    ]


def split_sweep(value: str) -> list[str]:
    """Split a parameter's `value` at each `|` outside brackets."""
    return [item.strip() for item in _split_outside_brackets(value, "|")]


def _split_outside_brackets(text: str, separator: str = ",") -> list[str]:
    items, depth = [""], 0
    for character in text:
        depth += (character in "[{") - (character in "]}")
        if character == separator and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return [item for item in items if item.strip()]


def format_selector(name: str, settings: Mapping[str, object]) -> str:
    """Return the selector for `name` with `settings`."""
    items = ",".join(f"{key}={_format_value(value)}" for key, value in settings.items())
    return f"{name}[{items}]" if items else name


def _format_value(value: object) -> str:
    if isinstance(value, bool | tuple | list | dict | set | frozenset):
        return json.dumps(_to_json_value(value), separators=(",", ":"))
    return str(value)


def _to_json_value(value: object) -> Any:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, fallback=lambda other: getattr(other, "__name__", str(other)))


def build_instance[T](cls: type[T], name: str, settings: Mapping[str, str]) -> T:
    """Instantiate the dataclass `cls`, with the `settings` converted to their fields' types.

    `name` identifies the plugin in messages.
    """
    default_values = get_defaults(cls)
    arguments = {}
    for key, text in settings.items():
        if key not in default_values:
            raise make_unknown_name_error(f"parameter of {name}", key, default_values)
        arguments[key] = _parse_value(text, _get_parameter_type(cls, key), f"{name}[{key}={text}]")
    for key, default in default_values.items():
        if default is dataclasses.MISSING and key not in arguments:
            raise InputError(f"{name} needs a value for {key!r}: write {name}[{key}=...]")
    return cls(**arguments)


def _parse_value(text: str, annotation: Any, selector: str) -> Any:
    from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

    parts = _flatten_annotation(annotation)
    if text.lower() == "none" and type(None) in parts:
        return None
    try:
        adapter = TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))
        is_json = text.startswith(("[", "{")) and parts != [str]
        value = adapter.validate_json(text) if is_json else adapter.validate_python(text)
    except ValidationError as error:
        raise InputError(f"{selector}: {error.errors()[0]['msg']}") from None
    except PydanticUserError, NameError:
        raise InputError(
            f"{selector}: the parameter's type is unsupported or undefined. If it is imported "
            "under TYPE_CHECKING, import it at run time"
        ) from None
    if isinstance(value, Path):
        value = value.expanduser()
        if not value.exists():
            raise InputError(f"{selector}: no such file or directory")
        if not (value.is_file() or value.is_dir()):
            raise InputError(f"{selector}: not a regular file or a directory")
    return value


def _get_parameter_type(cls: type, key: str) -> Any:
    """Return the annotation of the field `key`. An undefined name in it stays a ForwardRef."""
    return get_type_hints(cls, include_extras=True, format=Format.FORWARDREF).get(key)


def _flatten_annotation(annotation: Any) -> list[Any]:
    """Return the union members and `Annotated` metadata of `annotation`, with aliases unwrapped."""
    origin = get_origin(annotation)
    if isinstance(alias := origin or annotation, TypeAliasType):
        return _flatten_annotation(call_evaluate_function(alias.evaluate_value, Format.FORWARDREF))
    if origin in (UnionType, Annotated):
        return [part for argument in get_args(annotation) for part in _flatten_annotation(argument)]
    return [annotation]


def is_path_parameter(cls: type, key: str) -> bool:
    """Return whether the parameter `key` of the dataclass `cls` is declared as a path."""
    parts = _flatten_annotation(_get_parameter_type(cls, key))
    return Path in parts or "path" in parts


def get_defaults(cls: Any) -> dict[str, Any]:
    """Return the default of each parameter of the dataclass `cls`, or dataclasses.MISSING."""
    return {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in dataclasses.fields(cls)
        if field.metadata.get("parameter", True)
    }


def get_parameter_values(instance: Any) -> dict[str, Any]:
    """Return the value of each parameter of a dataclass `instance`."""
    return {key: getattr(instance, key) for key in get_defaults(instance)}


def serialise_parameters(instance: Any) -> dict[str, Any]:
    """Return the parameters of a dataclass `instance` as JSON values, without absolute paths."""
    return {
        key: _to_json_value(_redact_paths(value))
        for key, value in get_parameter_values(instance).items()
    }


def format_label(name: str, instance: Any, hash_directories: bool = False) -> str:
    """Return `name` with those parameters of `instance` that differ from their defaults.

    Labels are published, so an absolute path is reduced to its last component. With
    `hash_directories`, a short hash of its parent directory follows.
    """
    default_values = get_defaults(instance)
    changed = {
        key: _redact_paths(value, hash_directories)
        for key, value in get_parameter_values(instance).items()
        if value != default_values[key]
    }
    return format_selector(name, changed)


def _redact_paths(value: object, hash_directories: bool = False) -> object:
    if isinstance(value, list | tuple):
        return [_redact_paths(item, hash_directories) for item in value]
    if not isinstance(value, str | Path) or not Path(value).is_absolute():
        return value
    path = Path(value)
    return f"{path.name}#{hash_values(str(path.parent))[:4]}" if hash_directories else path.name
