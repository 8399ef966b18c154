"""Replace secrets with `[secret:NAME]` in text and exceptions, and keep them from child processes.

A secret is known when it was declared, as in a variable. Others are found by shape and place.
"""

from __future__ import annotations

import binascii
import bisect
import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from .._core.concurrency import Scope, process_lock
from . import places, secret_shapes
from .secret_shapes import MARK as MARK
from .secret_shapes import is_distinctive

MIN_LENGTH = 8  # a shorter value would match ordinary text
_LONGEST_FILE = 4000  # characters of a file that holds one secret
_SHORTEST = MIN_LENGTH // 2  # of a value whose name says that it is a secret
_SECRET_NAME = re.compile(
    r"(?:(?:^|_)(?:(?<!PUBLIC_)KEY|APIKEY|PASS|PAT|AUTH|CREDENTIALS?|ACCESS_KEY_ID)"
    r"|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|_PWD)(?:_?\d+)?$"
    r"|(?:API_?KEY|SECRET_KEY|BEARER_TOKEN|PASSWORD)_"
    r"(?!(?:.*_)?(?:FILE|PATH|DIR|URL|NAME|HEADER|COMMAND|HELPER|VARIABLE|ID|LENGTH|MS)$)"
)
_SECRET_FOLDER = re.compile(r"(?i)\.?(?:secrets?|credentials|passwords|api_?keys)")
_NO_SECRET = re.compile(r"(?i)(?:host|port|user|name|region|project|_id|url|email)$")
_SECRET_FIELD = re.compile(r"auth|key|token|secret|password|cookie|sig|^code$", re.IGNORECASE)
# SORT_KEY=customer_id is no secret, and hiding it would break recorded code.
_MAYBE_PLAIN = r"(?i)(?:(?<!API_)(?<!API)(?<!SECRET_)(?<!ACCESS_)KEY|PASS|AUTH)$"
_WORDS = r"[a-z]{1,14}(?:[_.-][a-z]{1,14}){0,2}|\d{1,4}"
_LOGIN = r"://([^\s/:@]*)(?::([^\s/]*))?@"
_PARAMETER = r"(?i)(?:^|[?&; ])[\w-]*?(password|pwd|token|secret|key|sig)=([^&;\s]+)"
_START = 16  # tables print long cells cut short; this much of one, and an ellipsis, is a match
_WORD = re.compile(r"[A-Za-z][a-z]{,13}|[A-Z]{1,14}|\d{1,14}")  # it may be part of a longer one
_MOST_NOTICED = 5000
_AROUND = 16  # characters
_LONG_ENOUGH = r"(?s)\d{6,}|(?!\d+$).{5,}"  # a shorter number or word is too likely to be data
_ADDRESS = re.compile(r"https?://\S+|[\w.+-]+@[\w-]+(?:\.[a-z]{2,})+")
_ESCAPED_SPACE = re.compile(r"\\{1,4}(?:r\\{1,4}n|n|t)")  # in a string, or one inside others
_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')
# The fields of a stored record that hold what a user or a program said, not what a model wrote.
_OBSERVED = (
    "ask",
    "prompt",
    "system",
    "before",
    "text",
    "output",
    "results",
    "printed",
    "shown",
    "value",
    "error",
    "reason",
)
_NEEDED_BY_CHILDREN = ("PATH", "HOME", "PWD", "USER", "LOGNAME", "TMPDIR", "SYSTEMROOT")


class _Noticed(NamedTuple):
    """A secret, and the text that must surround it if the value alone is too common."""

    value: str
    before: str = ""
    after: str = ""


_lock = process_lock()
# These are replaced whole, so readers need no lock.
_known: dict[str, str] = {}  # each spelling of each value: its name
_sorted: list[str] = []
_short: dict[_Noticed, str] = {}  # declared values too short to be known; code may hold them
_noticed: dict[_Noticed, str] = {}  # the latest found by their place; code may hold these too
_longest = 0
_watched: frozenset[str] = frozenset()
_seen: Mapping[str, str] | None = None  # the environment, as last searched
_searches: ContextVar[tuple[Callable[[str], None], ...]] = ContextVar("searches", default=())


def known() -> int:
    """Return how many spellings of secrets are hidden. The number only grows."""
    return len(_known)


def is_secret_name(name: str) -> bool:
    """Tell whether an environment variable's name marks it as a secret."""
    return name in _watched or bool(_SECRET_NAME.search(name.upper().replace("-", "_")))


def watch(variable: str) -> None:
    """Treat a variable as secret, whatever it is called."""
    global _watched, _seen
    with _lock:
        _watched, _seen = _watched | {variable}, None
    remember_environment()


def remember(name: str, value: str, *, is_certain: bool = False) -> None:
    """Hide this value wherever it turns up from now on.

    A short value needs a name that says it is a secret, unless the user did (`is_certain`).
    """
    global _known, _sorted, _longest, _short
    value = value.strip()
    if len(value) < MIN_LENGTH:
        is_password = re.search(r"(?i)pass|pwd|secret", name) or not _WORD.fullmatch(value)
        is_secret = is_certain or (is_password and secret_shapes.is_secret(name, value))
        if len(value) >= _SHORTEST and is_secret:
            with _lock:
                _short = {_Noticed(value): name} | _short
    elif value not in _known:
        with _lock:
            new = {text: name for text in _spellings(value) if text not in _known}
            _longest = max([_longest, *map(len, new)])
            ordered = _sorted.copy()
            for text in new:
                bisect.insort(ordered, text)
            _sorted, _known = ordered, _known | new


def notice(name: str, value: str) -> None:
    """Hide a value from now on, if the name under which an object holds it marks it as secret."""
    if len(value) >= _SHORTEST and secret_shapes.is_secret(name, value):
        _notice({_Noticed(value): name})


def notice_file(path: str) -> None:
    """Hide what a file holds, if it is one word and the file or its folder is named for secrets."""
    name = secret_named_by(path)
    if name and os.path.isfile(path):
        with contextlib.suppress(OSError, UnicodeError), open(path, encoding="utf-8-sig") as file:
            word = file.read(_LONGEST_FILE).strip().strip("\"'")
            if re.fullmatch(r"[^\s{\[]\S*", word):  # and not JSON
                notice(name, word)


def secret_named_by(path: str) -> str:
    """Return the secret-like name of a file, as in `api_key.txt` or `secrets/fred.txt`, or ""."""
    folder, name = os.path.split(path)
    name, suffix = os.path.splitext(name)
    if suffix.lower() in (".csv", ".tsv", ".py", ".js", ".html", ".css"):
        return ""
    name += suffix if suffix.lower() == ".key" else ""
    if _SECRET_FOLDER.fullmatch(os.path.basename(folder)) and not _NO_SECRET.search(name):
        return name if secret_shapes.always_holds_secret(name) else "secret"
    return name if secret_shapes.name_kind(name) else ""


def notice_cells(name: str, cells: Iterable[str], text: str) -> None:
    """Hide the cells of a secret column that `text` shows.

    One that could be a word or a number is hidden only among the characters that surround it there.
    """
    found = {}
    for cell in (cell for cell in cells if secret_shapes.is_secret(name, cell, in_column=True)):
        if is_distinctive(cell.removesuffix("...").removesuffix("…")):
            found[_Noticed(cell)] = name
        elif secret_shapes.always_holds_secret(name) and re.fullmatch(_LONG_ENOUGH, cell):
            for before, after in _surroundings(cell, text):
                found[_Noticed(cell, before, after)] = name
    _notice(found)


def searched_first(search: Callable[[str], None]) -> Scope:
    """During a `with` block, give `search` each text before it is redacted, to notice secrets."""
    return Scope(_searches, tuple(dict.fromkeys([*_searches.get(), search])))


def _surroundings(value: str, text: str) -> Iterator[tuple[str, str]]:
    """Yield the characters on each side of a value, within its line, wherever it stands whole."""
    whole = rf"(?<![^\s\"'(\[,;|:=>/]){re.escape(value)}(?![\w-]|\.\w)"
    for match in re.finditer(whole, text):
        before = text[max(match.start() - _AROUND, 0) : match.start()].rpartition("\n")[2]
        after = text[match.end() : match.end() + _AROUND].partition("\n")[0]
        yield before, after


def _notice(values: dict[_Noticed, str]) -> None:
    global _noticed
    if values.keys() - _noticed.keys():
        with _lock:
            new = [pair for pair in values.items() if pair[0] not in _noticed]
            _noticed = dict([*_noticed.items(), *new][-_MOST_NOTICED:])


def _spellings(value: str) -> Iterator[str]:
    yield value
    data = value.encode("utf-8", "replace")
    if not re.fullmatch(r"[\w.~-]+", value, re.ASCII):
        from urllib.parse import quote, quote_plus

        yield from (quote(data), quote(data, safe=""), quote_plus(data), repr(data)[2:-1])
        yield from (repr(value)[1:-1], repr(value + '"')[1:-2], json.dumps(value)[1:-1])
        yield json.dumps(value, ensure_ascii=False)[1:-1]
    # Inside longer base64 a value starts at one of three offsets, and shares its end characters.
    for shift, skip in enumerate((0, 2, 3)):
        whole = binascii.b2a_base64(bytes(shift) + data, newline=False).decode()
        for text in (whole[skip:], whole[skip : (shift + len(data)) * 4 // 3]):
            yield from (text, text.replace("+", "-").replace("/", "_"))


def remember_fields(fields: Mapping[str, str]) -> None:
    """Remember the headers or query parameters that look like credentials."""
    for name, value in fields.items():
        if _SECRET_FIELD.search(name):
            remember(name, re.sub(r"(?i)^(?:bearer|basic|token) +", "", value))


def remember_within(name: str, text: str) -> bool:
    """Remember the credentials inside a URL or a connection string. Returns whether any are."""
    found = []
    if "@" in text:
        for user, password in re.findall(_LOGIN, text):
            # A short password, or one like postgres://postgres:postgres@, is hidden only in place.
            if len(password) >= MIN_LENGTH and text.count(password) == 1:
                found.append(password)
            elif password:
                login = f"{user}:{password}"
                found.append(login if len(login) >= MIN_LENGTH else text)
            elif len(user) >= 2 * MIN_LENGTH:  # a token in place of a user
                found.append(user)
    if "=" in text:
        for field, value in re.findall(_PARAMETER, text):
            if field.lower() in ("password", "pwd"):
                found.append(value if len(value) >= MIN_LENGTH else f"{field}={value}")
            elif len(value) >= 2 * MIN_LENGTH and not _is_plain("KEY", value):
                found.append(value)
    for value in found:
        from urllib.parse import unquote

        remember(name, value)
        remember(name, unquote(value))
    return bool(found)


def holds_secret(name: str, value: str) -> bool:
    """Tell whether a variable's name marks its whole value as secret."""
    return name in _watched or (is_secret_name(name) and not _is_plain(name, value))


def _is_plain(name: str, value: str) -> bool:
    if value.lower() in ("", "0", "1", "true", "false"):  # a switch, such as DISABLE_TOKEN=1
        return True
    if os.path.isabs(value) and os.path.exists(value):  # where a key is kept, not the key
        return True
    return bool(re.search(_MAYBE_PLAIN, name) and re.fullmatch(_WORDS, value))


def remember_environment() -> None:
    """Register the secrets in the environment, if it has changed since the last call."""
    global _seen
    if (now := places.environment_variables()) is not _seen:
        for name in sorted(now.keys() - {"PYTEST_CURRENT_TEST"}):  # it quotes parameters
            if holds_secret(name, now[name]):
                remember(name, now[name])
            remember_within(name, now[name])
        _seen = now


def clean_environment() -> dict[str, str]:
    """Return the environment for a child process, without the variables that hold secrets."""
    remember_environment()
    kept = {}
    for name, value in places.environment_variables().items():
        if name.upper().endswith("_PROXY"):  # without one, a child would connect directly
            kept[name] = redact_known(re.sub(r"[^/]*@", "", value))
        elif name in _NEEDED_BY_CHILDREN or not (holds_secret(name, value) or name_in(value)):
            kept[name] = value
    return kept


def name_in(text: str) -> str:
    """Return the name of a known secret in `text`, or ""."""
    return next(iter(names_in(text)), "")


def names_in(text: str) -> list[str]:
    """Return the names of all the known secrets in `text`."""
    return list(dict.fromkeys(name for _, _, name in _spans(text)))


def redact(text: str, *, after: str = "", only: Callable[[str], bool] = lambda value: True) -> str:
    """Hide every secret: those that are known, and those that show by their shape or place.

    `after` is what came before the text and is not shown, such as the header of a table.
    A value after a name such as "password" is hidden only if `only` is true of it.
    """
    if not text:
        return text
    whole = after + text
    found = _undeclared(whole, only)
    # A password that was seen under its name may be printed alone next.
    singles = ((whole[one.start : one.end], one.name) for one in found if one.is_single)
    _notice({_Noticed(value): name for value, name in singles if _is_memorable(name, value)})
    spans = [(start, end, mark_for(name)) for start, end, name in _spans(whole)]
    for one in found:
        shown_as = f'"{mark_for(one.name)}"' if one.needs_quotes else mark_for(one.name)
        spans.append((one.start, one.end, shown_as))
    spans += _noticed_spans(whole)
    skip = len(after)
    shown = [(max(start - skip, 0), end - skip, mark) for start, end, mark in spans if end > skip]
    return _replaced(text, _merged(shown))


def _is_memorable(name: str, value: str) -> bool:
    """Tell whether to hide a value from now on. A wrong guess would damage unrelated data."""
    if name.lower() == "token":  # or a word of a text, such as COVID-19
        return len(value) >= 2 * MIN_LENGTH and is_distinctive(value)
    return is_distinctive(value.rstrip(",;")) and not _ADDRESS.fullmatch(value)


def _undeclared(text: str, only: Callable[[str], bool]) -> list[secret_shapes.SecretSpan]:
    """Return every secret that shows by its shape or place, in no order. They may overlap."""
    # The copies keep every position. Marks become placeholders, and a repr's line ends real ones.
    text = _with_marks_blanked(text)
    lines = _ESCAPED_SPACE.sub(_unescaped, text)
    lower = lines.encode("ascii", "replace").lower().decode()
    found = secret_shapes.find(text, lines)
    if re.search(secret_shapes.STEM, lower):
        from . import secret_places  # its many patterns are slow to compile

        placed = secret_places.find(text, lines, lower)
        found += (one for one in placed if only(text[one.start : one.end]))
    return found


def _unescaped(escape: re.Match[str]) -> str:
    """Return a real tab or line end of the same length as an escaped one."""
    width = len(escape[0])
    return "\t".rjust(width) if escape[0].endswith("t") else "\n".rjust(width, "\r")


def redact_known(text: str) -> str:
    """Hide only the known secrets. This is for what a model wrote, whose code must still run."""
    return _replaced(text, [(start, end, mark_for(name)) for start, end, name in _spans(text)])


def redact_noticed(text: str) -> str:
    """Hide only the values that were seen under a secret's name."""
    return text and _replaced(text, _merged(list(_noticed_spans(text))))


def redact_cell(column: object, shown: str) -> str:
    """Hide a table's value, given as its repr, if the column's name says that it is a secret."""
    name, value = str(column), shown.strip("'\"")
    is_answer = len(name.split()) > 3 and not is_distinctive(value)  # to a survey's question
    is_secret = secret_shapes.is_secret(name, value, in_column=True)
    return mark_for(name) if is_secret and not is_answer else shown


def mark_for(name: str) -> str:
    """Return what stands in for the secret of this name."""
    return f"[secret:{name}]"


def name_of_mark(mark: str) -> str:
    """Return the name that a mark shows."""
    return mark.removeprefix("[secret:").removesuffix("]")


def _with_marks_blanked(text: str) -> str:
    return MARK.sub(lambda mark: "*" * len(mark[0]), text)


def _noticed_spans(text: str) -> Iterator[tuple[int, int, str]]:
    for search in _searches.get():
        search(text)
    present = [(one, name) for one, name in (_noticed | _short).items() if one.value in text]
    if present:
        text = _with_marks_blanked(text)
    for (value, before, after), name in present:
        whole, start = before + value + after, -1
        while (start := text.find(whole, start + 1)) >= 0:
            end = start + len(whole)
            if before or after or _stands_alone(text, start, end):
                yield start + len(before), end - len(after), mark_for(name)


def _stands_alone(text: str, start: int, end: int) -> bool:
    """Tell whether a value is no part of a longer one. A word must have its line to itself."""
    before, after = text[max(start - 2, 0) : start], text[end : end + 2]
    if _WORD.fullmatch(text, start, end):
        return bool(re.search(r"(?:\A|\n)'?\Z", before) and re.match(r"'?(?:\n|\Z)", after))
    is_joined = re.search(r"(?<!\\)[nrt]\Z|[^\Wnrt]\Z", before, re.ASCII)
    return not (is_joined or re.match(r"\w", after, re.ASCII))


def _replaced(text: str, spans: list[tuple[int, int, str]]) -> str:
    """Return `text` with each span replaced by its mark; the same object if there are none."""
    pieces, done = [], 0
    for start, end, mark in spans:
        pieces += [text[done:start], mark]
        done = end
    return "".join([*pieces, text[done:]]) if pieces else text


def _spans(text: str) -> list[tuple[int, int, str]]:
    """Return the spans of the known secrets, in order, with their names."""
    if len(text) < MIN_LENGTH:
        return []
    known = _known
    found = [
        (start, end, name)
        for value, name in known.items()
        if value[:_START] in text
        for start, end in _occurrences(value, text)
        if not _is_inside_word(value, text, start, end)
    ]
    if found and "[secret:" in text:  # the password "password" must not eat its own marker
        markers = [one for name in {*known.values()} for one in _occurrences(mark_for(name), text)]
        inside = {at for start, end in markers for at in range(start, end)}
        found = [span for span in found if not inside.issuperset(range(*span[:2]))]
    return _merged(found)


def _is_inside_word(value: str, text: str, start: int, end: int) -> bool:
    """Tell whether a match is part of a longer word or number, as `postgres` in `postgresql`."""
    if not _WORD.fullmatch(value):
        return False
    before = re.sub(r"\\[nrt]|%[\dA-F]{2}", " ", text[max(start - 3, 0) : start])
    neighbours = before[-1:] + text[end : end + 1]
    return bool(re.search(r"\d" if value.isdigit() else r"\w", neighbours, re.ASCII))


def _merged(found: list[tuple[int, int, str]]) -> list[tuple[int, int, str]]:
    """Sort spans, and join those that overlap under the name of the first."""
    spans: list[tuple[int, int, str]] = []
    for start, end, name in sorted(found, key=lambda span: (span[0], -span[1])):
        if spans and start < spans[-1][1]:
            start, earlier_end, name = spans.pop()
            end = max(end, earlier_end)
        spans.append((start, end, name))
    return spans


def _occurrences(value: str, text: str) -> Iterator[tuple[int, int]]:
    start = -1
    while (start := text.find(value[:_START], start + 1)) >= 0:
        if text.startswith(value, start):
            yield start, start + len(value)
            continue
        pairs = zip(value, text[start : start + len(value)], strict=False)
        end = start + next((at for at, (a, b) in enumerate(pairs) if a != b), len(text) - start)
        cut = re.compile(r"\.\.\.|…").search(text, end - 2, end + 3)
        if cut and cut.start() <= end:
            yield start, cut.end()


def redact_json(value: Any) -> Any:
    """Hide the known secrets in every string of a JSON value."""
    if isinstance(value, str):
        return redact_known(value)
    if isinstance(value, dict):
        return {redact_json(key): redact_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_json(item) for item in value]
    return value


def redact_within_json(text: str) -> str:
    """Hide every secret in a JSON text, which stays valid."""
    # Each string alone first: a value that ends one must not take the closing quote with it.
    text = _JSON_STRING.sub(lambda string: json.dumps(redact(json.loads(string[0]))), text)
    try:
        json.loads(hidden := redact(text))
    except ValueError:
        return text
    return hidden


def redact_record(record: dict[str, Any]) -> dict[str, Any]:
    """Hide the secrets in a record of a session or a cassette, and keep the model's code whole."""
    observed: tuple[str, ...] = () if record.get("role") == "assistant" else _OBSERVED
    if isinstance(record.get("note"), dict):  # a cassette's; a step's note is the model's own text
        observed = ("note",)
    return {
        name: _redact_observed(value) if name in observed else redact_json(value)
        for name, value in record.items()
    }


def _redact_observed(value: Any) -> Any:
    if isinstance(value, dict):
        return redact_record(value)
    if isinstance(value, list | tuple):
        return [_redact_observed(item) for item in value]
    return redact(value) if isinstance(value, str) else value


class StreamRedactor:
    """Hides known secrets in text that comes in pieces, holding back what may start one."""

    def __init__(self) -> None:
        self._held = ""
        self._has_words = any(map(_WORD.fullmatch, _sorted))

    def feed(self, delta: str) -> str:
        """Return the redacted text that is safe to show so far."""
        text, values = self._held + delta, _sorted
        if not values:
            return text
        cut = len(text)
        for start in range(max(len(text) - _longest - 2, 0), len(text)):  # 2 for an ellipsis
            # Most tails are ruled out by their first characters, so none is copied whole.
            if _begins(text[start : start + _START], values) and (
                _begins(tail := text[start:], values)
                or (
                    len(tail) > _START and _begins(tail.removesuffix(".").removesuffix("."), values)
                )
            ):
                cut = start
                break
        if self._has_words:  # whether a word is the secret depends on all of it
            cut -= len(re.split(r"[^\w\\%]", text[max(cut - 100, 0) : cut], flags=re.ASCII)[-1])
        cut = next((start for start, end, _ in _spans(text) if start < cut < end), cut)
        self._held = text[cut:]
        return redact_known(text[:cut])

    def flush(self) -> str:
        """Return the text that was held back, redacted."""
        text, self._held = self._held, ""
        return redact_known(text)


def _begins(text: str, values: list[str]) -> bool:
    """Whether some value starts with `text` and goes on."""
    at = bisect.bisect_right(values, text)
    return at < len(values) and values[at].startswith(text)


def redact_error(error: BaseException) -> None:
    """Clean an exception, its notes and all that it chains or groups, in place."""
    pending: list[object] = [error]
    seen: set[int] = set()
    while pending and known():
        one = pending.pop()
        if not isinstance(one, BaseException) or id(one) in seen:
            continue
        seen.add(id(one))
        members = getattr(one, "exceptions", ())
        pending += [one.__cause__, one.__context__, *one.args]
        if isinstance(members, tuple):
            pending += members
        fields = ("args", "msg", "text", "filename", "filename2", "strerror", "name", "reason")
        for field in {*fields, *vars(one)} - {"session"}:
            with contextlib.suppress(Exception):  # absent, read-only, or with a broken repr
                value = getattr(one, field)
                if (cleaned := _cleaned(value, shown=field in fields)) is not value:
                    setattr(one, field, cleaned)
        with contextlib.suppress(Exception):
            if name_in(text := str(one)):  # a __str__ of its own, which reads from elsewhere
                kind, text = type(one), redact_known(text)
                body = {"__str__": lambda _, text=text: text, "__module__": kind.__module__}
                one.__class__ = type(kind.__name__, (kind,), {**body, "__slots__": ()})


def _cleaned(value: Any, *, shown: bool) -> Any:
    """Return `value` redacted, or itself if clean. A `shown` object may become its repr."""
    if isinstance(value, str):
        return redact_known(value)
    if type(value) in (list, tuple):
        items = [_cleaned(item, shown=shown) for item in value]
        is_same = all(new is old for new, old in zip(items, value, strict=True))
        return value if is_same else type(value)(items)
    if isinstance(value, bytes) and name_in(text := value.decode("latin-1")):
        return redact_known(text).encode("latin-1", "replace")
    if shown and not isinstance(value, BaseException) and name_in(text := repr(value)):
        return redact_known(text)
    return value
