"""Turn type hints and docstrings into JSON Schemas, and convert values to the hinted types."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import enum
import inspect
import re
import sys
import textwrap
import types
import typing
from collections import OrderedDict, abc, defaultdict, deque
from pathlib import PurePath
from typing import Annotated, Any, Literal, get_args, get_origin

from .errors import UsageError, is_number, unknown
from .schema import Mismatch, check, mismatch, same_constant

SEQUENCES = (
    *(list, set, frozenset, tuple, deque, abc.Collection, abc.Iterable),
    *(abc.Sequence, abc.MutableSequence, abc.Set, abc.MutableSet),
)
MAPPINGS = (dict, OrderedDict, defaultdict, abc.Mapping, abc.MutableMapping)
UNIONS = (typing.Union, types.UnionType)
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_FORMATS = {datetime.datetime: "date-time", datetime.date: "date", datetime.time: "time"}
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")
_NEARLY = 0.85  # as discont is to discount, and not created_at to updated_at
_FLOAT_DIGITS = 15  # that a float is sure to keep
# The attributes of annotated-types' and pydantic's markers, and their JSON Schema keywords.
_CONSTRAINTS = {
    "gt": ("exclusiveMinimum",),
    "ge": ("minimum",),
    "lt": ("exclusiveMaximum",),
    "le": ("maximum",),
    "min_length": ("minLength", "minItems"),
    "max_length": ("maxLength", "maxItems"),
    "description": ("description",),
}


def split(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return a hint's origin and arguments, seeing through Annotated, NewType and aliases."""
    origin = get_origin(hint)
    if getattr(origin, "__name__", None) in ("Annotated", "Required", "NotRequired", "ReadOnly"):
        return split(get_args(hint)[0])
    if isinstance(hint, typing.NewType):
        return split(hint.__supertype__)
    if type(hint).__name__ == "TypeAliasType":
        return split(hint.__value__)
    if hint is Any or isinstance(hint, typing.TypeVar):
        return object, ()
    return origin or (type(None) if hint is None else hint), get_args(hint)


def annotations_of(owner: Any) -> dict[str, Any]:
    """Return a function's or class's annotations. From Python 3.14 a name may be undefined."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
    return getattr(owner, "__annotations__", {})


def signature_of(function: Any) -> inspect.Signature:
    """Return a signature, even if an annotation names something that is undefined."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def resolved(owner: Any) -> dict[str, Any]:
    """Return the hints of a function or class, with string annotations evaluated."""
    try:
        own_name = {owner.__name__: owner} if isinstance(owner, type) else None
        source = owner if own_name else _without_return(owner)
        return typing.get_type_hints(source, localns=own_name, include_extras=True)
    except NameError as error:
        raise UsageError(
            f"The type hints of {owner.__name__} cannot be read: {error}. "
            "Define or import that name at the top level of its module."
        ) from None


def _without_return(function: Any) -> Any:
    """Drop the return hint, which is never checked and so need not be readable."""
    hints = {k: v for k, v in annotations_of(function).items() if k != "return"}
    return types.SimpleNamespace(__annotations__=hints, __wrapped__=function)


def constraints(hint: Any) -> dict[str, Any]:
    """Return what `Annotated` adds to a hint, as JSON Schema keywords."""
    found: dict[str, Any] = {}
    for outer in getattr(hint, "__metadata__", ()):
        if isinstance(outer, str):
            found.setdefault("description", outer)
        for marker in (outer, *getattr(outer, "metadata", ())):
            for name, keywords in _CONSTRAINTS.items():
                if isinstance(value := getattr(marker, name, None), int | float | str):
                    found.update(dict.fromkeys(keywords, value))
    return found


def is_pydantic_root(kind: Any) -> bool:
    """Tell whether a class is a pydantic RootModel."""
    return bool(getattr(kind, "__pydantic_root_model__", False))


def is_pydantic(kind: Any) -> bool:
    """Tell whether a class is a pydantic model."""
    return isinstance(kind, type) and hasattr(kind, "model_validate")


def record_fields(kind: Any, args: tuple[Any, ...] = ()) -> dict[str, tuple[Any, bool]] | None:
    """Map each field of a dataclass, TypedDict, NamedTuple or model to (hint, required)."""
    if not isinstance(kind, type):
        return None
    record: Any = kind
    if is_pydantic(record):
        return {
            alias if isinstance(alias, str) else name: (Annotated[f.annotation, f], f.is_required())
            for name, f in record.model_fields.items()
            for alias in [f.validation_alias]
        }
    if dataclasses.is_dataclass(kind):
        given = dict(zip(getattr(kind, "__parameters__", ()), args, strict=False))
        hints = {
            name: given.get(hint, hint) if isinstance(hint, typing.TypeVar) else hint
            for name, hint in resolved(kind).items()
        }
        missing = dataclasses.MISSING
        return {
            f.name: (hints[f.name], f.default is missing and f.default_factory is missing)
            for f in dataclasses.fields(kind)
            if f.init
        }
    if hasattr(record, "__required_keys__"):
        # With string annotations, __required_keys__ does not see these two markers.
        markers = {"Required": True, "NotRequired": False}
        return {
            name: (hint, markers.get(getattr(get_origin(hint), "__name__", ""), required))
            for name, hint in resolved(kind).items()
            for required in [name in record.__required_keys__]
        }
    if hasattr(record, "_field_defaults"):
        hints = resolved(kind)
        return {n: (hints.get(n, Any), n not in record._field_defaults) for n in record._fields}
    return None


def schema_of(hint: Any, within: tuple[type, ...] = ()) -> dict[str, Any]:
    """Return the JSON Schema of what a model must send for `hint`."""
    return {**_schema(*split(hint), within), **constraints(hint)}


def object_schema(
    fields: dict[str, tuple[Any, bool]], within: tuple[type, ...] = ()
) -> dict[str, Any]:
    """Return the JSON Schema of an object with these fields."""
    return {
        "type": "object",
        "properties": {name: schema_of(hint, within) for name, (hint, _) in fields.items()},
        "required": [name for name, (_, required) in fields.items() if required],
        "additionalProperties": False,
    }


def _schema(kind: Any, args: tuple[Any, ...], within: tuple[type, ...]) -> dict[str, Any]:
    if kind is object:
        return {}
    if kind in _SCALARS:
        return {"type": _SCALARS[kind]}
    if kind in _FORMATS:
        return {"type": "string", "format": _FORMATS[kind]}
    if _is_class(kind, "decimal", "Decimal"):  # as a JSON number, it could lose digits
        return {"type": "string", "description": "A decimal number, such as 1234.50"}
    if _is_class(kind, "uuid", "UUID"):
        return {"type": "string", "format": "uuid"}
    if kind in UNIONS:
        return {"anyOf": [schema_of(arg, within) for arg in args]}
    if kind is Literal or isinstance(kind, enum.EnumMeta):
        options = args or _members(kind)
        values = [getattr(option, "value", option) for option in options]
        names = {_SCALARS.get(type(value)) for value in values}
        kinds = {"type": names.pop()} if len(names) == 1 else {}
        return {**kinds, "enum": values, **_meanings(options)}
    if kind is tuple and args and args[-1] is not ...:
        items, size = [schema_of(arg, within) for arg in args], len(args)
        return {"type": "array", "prefixItems": items, "minItems": size, "maxItems": size}
    if kind in SEQUENCES:
        return {"type": "array", "items": schema_of(args[0], within) if args else {}}
    if kind in MAPPINGS:
        values_schema = schema_of(args[1], within) if args else {}
        return {"type": "object", "additionalProperties": values_schema}
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return {"type": "string"}
    if kind in within:
        return {"type": "object"}  # a record that contains itself; conversion checks the rest
    fields = record_fields(kind)
    if fields is None and within and is_pydantic(within[-1]):
        with contextlib.suppress(Exception):  # pydantic knows more types, such as HttpUrl
            return dict(sys.modules["pydantic"].TypeAdapter(kind).json_schema())
    if fields is None:
        raise UsageError(
            f"A model cannot send a {label(kind)}: tool arguments are JSON. Use str, numbers, "
            "lists, dicts or dataclasses, or attach the function to the call so code can use it."
        )
    if is_pydantic_root(kind):
        return schema_of(fields["root"][0], (*within, kind))
    return object_schema(fields, (*within, kind))


def _meanings(options: abc.Iterable[Any]) -> dict[str, str]:
    """Describe the members of an Enum whose values, such as 1 and 2, do not speak for them."""
    members = (one for one in options if isinstance(one, enum.Enum))
    named = [f"{one.value!r} is {one.name}" for one in members if not isinstance(one.value, str)]
    return {"description": ", ".join(named)} if named else {}


def _is_class(kind: Any, module: str, name: str) -> bool:
    """Tell whether `kind` is a certain class, without importing its module."""
    return module in sys.modules and kind is getattr(sys.modules[module], name, None)


def _members(kind: Any) -> list[Any]:
    return list(kind)


def label(hint: Any, within: tuple[type, ...] = ()) -> str:
    """Put `hint` in words. Cassettes match on this, so it is the same on every Python version."""
    if hint is ...:
        return "..."
    if isinstance(hint, list):  # the parameters of a Callable
        return f"[{', '.join(label(arg, within) for arg in hint)}]"
    kind, args = split(hint)
    if kind in UNIONS:
        return " | ".join(label(arg, within) for arg in args)
    if kind is Literal:
        return f"Literal{list(args)}"
    name = "None" if kind is type(None) else str(getattr(kind, "__name__", kind))
    if isinstance(kind, enum.EnumMeta):
        return f"{name}{[member.value for member in _members(kind)]}"
    fields = None if kind in within else record_fields(kind)
    if fields and is_pydantic_root(kind):
        return label(fields["root"][0], (*within, kind))
    if fields is not None:
        parts = [
            f"{field}{'' if required else '?'}: {label(inner, (*within, kind))}"
            for field, (inner, required) in fields.items()
        ]
        return f"{name}{{{', '.join(parts)}}}"
    return f"{name}[{', '.join(label(arg, within) for arg in args)}]" if args else name


_COLLECTIONS = (list, tuple, deque, range, abc.Set, abc.ValuesView)


def unboxed(value: Any) -> Any:
    """Turn a NumPy scalar into the Python one."""
    generic: Any = getattr(sys.modules.get("numpy"), "generic", ())  # it may be half imported
    if not isinstance(value, generic):
        return value
    if value.dtype.kind in "mM":  # a time or a duration
        is_fine = isinstance(value.item(), int)  # as it is at nanoseconds
        return (value.astype(f"{value.dtype.kind}8[us]") if is_fine else value).item()
    return value.item()


def plain(value: Any) -> Any:
    """Return `value` as JSON would hold it: lists for tuples and arrays, and no NumPy scalars."""
    if isinstance(value, dict):
        return {unboxed(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple) or _is_array(value):
        return [plain(item) for item in value]
    return unboxed(value)


def convert(value: Any, hint: Any, where: str) -> Any:
    """Convert `value` to the type `hint`. One that already fits is returned itself."""
    value = _convert(value, hint, where)
    if limits := constraints(hint):
        is_decimal = _is_class(type(value), "decimal", "Decimal")
        check(float(value) if is_decimal else value, limits, where)
    return value


def _convert(value: Any, hint: Any, where: str) -> Any:
    kind, args = split(hint)
    if kind is object:
        return value
    if not str(getattr(kind, "__module__", "")).startswith("numpy"):
        value = unboxed(value)
    is_missing_time = type(value).__name__ == "NaTType"  # which is a datetime
    if kind in UNIONS:
        if is_missing_time and type(None) in args:
            return None
        is_time_wanted = datetime.datetime in args and isinstance(value, datetime.datetime)
        return value if is_time_wanted else _first_fit(value, args, where)
    if kind is datetime.date and isinstance(value, datetime.datetime) and not is_missing_time:
        return value.date()
    if kind is Literal:
        for option in args:
            if value is option or same_constant(value, getattr(option, "value", option)):
                return option
    elif kind in (int, float):
        if is_number(value) and (kind is float or value % 1 == 0):
            return kind(value)
    elif kind in SEQUENCES:
        if isinstance(value, _COLLECTIONS) or _is_array(value):
            return _sequence(value, kind, args, where)
    elif kind in MAPPINGS:
        if isinstance(value, abc.Mapping):
            return _mapping(value, kind, args or (Any, Any), where)
    elif kind is type and args:
        if isinstance(value, type) and issubclass(value, split(args[0])[0]):
            return value
    elif (fields := record_fields(kind, args)) is not None:
        return _record(value, kind, fields, where)
    elif isinstance(value, kind):
        return value
    elif _is_class(kind, "decimal", "Decimal"):
        is_exact = type(value) is not float or float(f"{value:.{_FLOAT_DIGITS}g}") == value
        if isinstance(value, str | int | float) and is_exact and _DECIMAL.fullmatch(str(value)):
            return kind(str(value))
    else:
        try:
            is_text = issubclass(kind, PurePath) or _is_class(kind, "uuid", "UUID")
            if issubclass(kind, enum.Enum) or (is_text and type(value) is str):
                return kind(value)
            if issubclass(kind, datetime.date | datetime.time) and isinstance(value, str):
                return kind.fromisoformat(value.replace("Z", "+00:00"))
        except ValueError:
            pass
    raise mismatch(where, label(hint), value)


def _is_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return bool(numpy and isinstance(value, numpy.ndarray) and value.ndim)


def _first_fit(value: Any, options: tuple[Any, ...], where: str) -> Any:
    problems = []
    # The value's own type goes first, so that 1.0 stays a float under `int | float`.
    for option in sorted(options, key=lambda option: split(option)[0] is not type(value)):
        try:
            return convert(value, option, where)
        except Mismatch as problem:
            problems.append(str(problem))
    raise Mismatch("; or ".join(problems))


def _sequence(value: Any, kind: Any, args: tuple[Any, ...], where: str) -> Any:
    fixed = kind is tuple and args and args[-1] is not ...
    if fixed and len(value) != len(args):
        raise Mismatch(f"{where} must have {len(args)} items, not {len(value)}")
    item_hint = args[0] if args else Any
    hints = args if fixed else [item_hint] * len(value)
    items = [
        convert(unboxed(item), hint, f"{where}[{index}]")
        for index, (item, hint) in enumerate(zip(value, hints, strict=True))
    ]
    if isinstance(value, kind) and all(new is old for new, old in zip(items, value, strict=True)):
        return value
    stand_in = set if issubclass(kind, abc.Set) else list
    return (stand_in if kind.__module__ == "collections.abc" else kind)(items)


def _mapping(value: abc.Mapping[Any, Any], kind: Any, args: tuple[Any, ...], where: str) -> Any:
    items = {
        _key(key, args[0], where): convert(unboxed(item), args[1], f"{where}[{key!r}]")
        for key, item in value.items()
    }
    if len(items) < len(value):
        raise Mismatch(f"{where} has keys that are equal as {label(args[0])}")
    pairs = zip(items.items(), value.items(), strict=True)
    unchanged = all(new[0] is old[0] and new[1] is old[1] for new, old in pairs)
    if unchanged and isinstance(value, dict) and isinstance(value, kind):
        return value
    if kind is defaultdict:
        return defaultdict(getattr(value, "default_factory", None), items)
    return OrderedDict(items) if kind is OrderedDict else items


def _key(key: Any, hint: Any, where: str) -> Any:
    if hint is int and isinstance(key, str) and key.removeprefix("-").isdecimal():
        return int(key)  # JSON has only string keys
    return convert(unboxed(key), hint, f"a key of {where}")


def _record(value: Any, kind: Any, fields: dict[str, tuple[Any, bool]], where: str) -> Any:
    if not issubclass(kind, dict) and isinstance(value, kind):
        if is_pydantic(kind):
            return value
        held = {name: getattr(value, name) for name in fields}
        fitted = _fields(held, fields, where)
        if all(fitted[name] is held[name] for name in fields):
            return value
    elif is_pydantic_root(kind):
        fitted = plain(value)
    elif not isinstance(value, abc.Mapping):
        raise mismatch(where, f"a dict with the fields of {label(kind)}", value)
    else:
        fitted = plain(dict(value)) if is_pydantic(kind) else _fields(value, fields, where)
    try:
        made = kind.model_validate(fitted) if is_pydantic(kind) else kind(**fitted)
    except (ValueError, TypeError, AssertionError) as error:  # the class's own checks
        raise Mismatch(f"{where} is not a valid {kind.__name__}: {error}") from None
    if is_pydantic(kind):
        _refuse_misspelt(fitted, made, where)
    return made


def _refuse_misspelt(given: Any, made: Any, where: str) -> None:
    """Raise Mismatch if pydantic dropped a key that is nearly the name of a field left unset."""
    import difflib

    pairs: abc.Iterable[tuple[Any, Any]] = ()
    if is_pydantic_root(type(made)):
        pairs = [(given, made.root)]
    elif is_pydantic(type(made)) and isinstance(given, dict):
        names = dict(zip(record_fields(type(made)) or (), type(made).model_fields, strict=False))
        unset = [key for key, name in names.items() if name not in made.model_fields_set]
        for key in given.keys() - names.keys() - made.model_fields_set:
            is_near = difflib.get_close_matches(str(key).lower(), map(str.lower, unset), 1, _NEARLY)
            if is_near and not _reads_other_keys(type(made)):
                raise Mismatch(f"{where}: {unknown('field', key, unset)[:-1]}")
        pairs = [(given[key], getattr(made, name)) for key, name in names.items() if key in given]
    elif isinstance(given, dict) and isinstance(made, dict):
        pairs = zip(given.values(), made.values(), strict=False)
    elif isinstance(given, list) and isinstance(made, list | tuple):
        pairs = zip(given, made, strict=False)
    for inner_given, inner_made in pairs:
        _refuse_misspelt(inner_given, inner_made, where)


def _reads_other_keys(model: Any) -> bool:
    """Tell whether a pydantic model says itself what becomes of keys that name no field."""
    aliases = (field.validation_alias for field in model.model_fields.values())
    has_own_code = model.__pydantic_decorators__.model_validators or model.model_computed_fields
    has_choices = not all(isinstance(alias, str | None) for alias in aliases)
    return bool("extra" in model.model_config or has_own_code or has_choices)


def _fields(
    value: abc.Mapping[str, Any], fields: dict[str, tuple[Any, bool]], where: str
) -> dict[str, Any]:
    for name in value:
        if name not in fields:
            raise Mismatch(f"{where}: {unknown('field', name, fields)[:-1]}")
    for name, (_, required) in fields.items():
        if required and name not in value:
            raise Mismatch(f"{where} lacks {name!r}")
    return {name: convert(item, fields[name][0], f"{where}.{name}") for name, item in value.items()}


_HEADINGS = "Args|Arguments|Parameters|Keyword Args|Keyword Arguments"
_GOOGLE = re.compile(rf"^(?:{_HEADINGS}):[ ]*\n((?:(?:[ ]+.*)?(?:\n|\Z))+)", re.MULTILINE)
_NUMPY = re.compile(r"^Parameters[ ]*\n-+\n((?:(?!\w[\w ]*\n-+$).*(?:\n|\Z))+)", re.MULTILINE)
_SPHINX = re.compile(r"^:param (?:[^:\n]* )?(\w+):(.*(?:\n[ ]+.*)*)\n?", re.MULTILINE)
_GOOGLE_ENTRY = re.compile(r"^(\w+)(?: \(.*?\))?:(.*(?:\n[ ]+.*)*)", re.MULTILINE)
_NUMPY_ENTRY = re.compile(r"^(\w+).*((?:\n[ ]+.*)+)", re.MULTILINE)


def parse_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the summary and the parameters' meanings, from Google, NumPy or Sphinx style."""
    entries = _SPHINX.findall(docstring)
    docstring = _SPHINX.sub("", docstring)
    for section, entry in ((_GOOGLE, _GOOGLE_ENTRY), (_NUMPY, _NUMPY_ENTRY)):
        for body in section.findall(docstring):
            entries += entry.findall(textwrap.dedent(body))
        docstring = section.sub("", docstring)
    return docstring.strip(), {name: " ".join(text.split()) for name, text in entries}
