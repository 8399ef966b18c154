"""Predict the effects of SQL, statement by statement."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from .._core.risk import Effect
from .paths import ANY_FILE, Action, PathContext, named_effect

_TOKEN = r"""--[^\n]*|/\*(?!!).*?(?:\*/|\Z)|{}|"[^"]*"|`[^`]*`|\w+|\S"""
# Dialects disagree on where a string ends, so text is read both ways.
_STANDARD = re.compile(_TOKEN.format(r"'(?:[^']|'')*'"), re.DOTALL)
_ESCAPING = re.compile(_TOKEN.format(r"'(?:[^'\\]|''|\\.)*'|\$\$.*?(?:\$\$|\Z)"), re.DOTALL)
_READS = "select from values table show describe desc explain summarize pivot unpivot begin start"
_WRITES = "insert update merge replace upsert create alter comment commit end rollback savepoint"
_WRITES += " release vacuum analyze reindex refresh checkpoint copy export import attach"
_VERBS = {
    **dict.fromkeys(_READS.split(), (0, "read", "reads a database")),
    **dict.fromkeys(_WRITES.split(), (2, "file_write", "changes a database")),
    **dict.fromkeys(("set", "reset", "use", "pragma", "detach"), (2, "session", "sets options")),
    **dict.fromkeys(("delete", "drop", "truncate"), (3, "file_delete", "deletes from a database")),
    **dict.fromkeys(("install", "load", "force"), (3, "install", "loads a database extension")),
}
_BEFORE_TARGET = {"attach": "attach", "vacuum": "into", "copy": "to", "export": "database"}
_NESTED = ("insert", "update", "delete", "merge")
_READ_PRAGMA = re.compile(r"\w+_(x?info|list|check)|show\w*|database_size")
# With no value after them, these only say how the database is set up.
_SETTINGS = {
    *("application_id", "data_version", "encoding", "foreign_keys", "freelist_count"),
    *("journal_mode", "page_count", "page_size", "schema_version", "user_version", "version"),
}
_HARMFUL = re.compile(
    r"load_extension|writefile|lo_(export|import|unlink)|xp_\w+|dblink\w*|setval|nextval|program"
    r"|set_config|sys_(exec|eval)|pg_(terminate|cancel|reload|drop|file|read)_\w+|getenv"
)
_EMPTIES_TABLE = re.compile(
    r"(?:drop (?:table|view)(?: if exists)?|create or replace (?:table|view)"
    r"|truncate(?: table)?|delete from(?!.* where )) ((?:\S+ \. )*(?:\"[^\"]*\"|\[ \S+|\S+))"
)


def sql_effects(text: str, path_context: PathContext) -> Iterator[Effect]:
    """Yield the effects of each statement in some SQL."""
    for words in _statements(text):
        yield from _statement(words, path_context)


def emptied_tables(text: str) -> set[str]:
    """Name the tables whose rows some SQL removes all of."""
    return set(filter(None, map(_emptied_table, _statements(text))))


def _statements(text: str) -> Iterator[list[str]]:
    """Yield the words of each statement, in lower case apart from strings."""
    for dialect in (_STANDARD, _ESCAPING) if "\\" in text or "$$" in text else (_STANDARD,):
        statement: list[str] = []
        for token in (*dialect.findall(text), ";"):
            if token == ";":
                yield statement
                statement = []
            elif not token.startswith(("--", "/*")):
                statement.append(token if token[0] == "'" else token.lower())


def _statement(words: list[str], path_context: PathContext) -> Iterator[Effect]:
    first = next((word for word in words if word != "("), None)
    if first is None:
        return
    if first in ("explain", "prepare") and "copy" in words:
        yield from _statement(words[words.index("copy") :], path_context)
    triples = list(zip(["", *words], words, [*words[1:], ""], strict=False))
    verbs = ["select" if first in ("with", "from") else first]
    # Changes can hide in a WITH clause, or behind EXPLAIN ANALYZE.
    is_analyzed = first == "explain" and "analyze" in words
    verbs += [
        word
        for before, word, after in triples
        if after not in ("(", ")", ",")
        and (
            (word in _NESTED and before in ("(", ")") and first != "create")
            or (is_analyzed and word in (*_NESTED, "create"))
            or (first == "alter" and word == "drop")
            # SQL Server needs no semicolon between statements.
            or (word in ("drop", "truncate", "alter") and after in ("table", "database", "view"))
            or (word, after) in (("delete", "from"), ("insert", "into"))
        )
    ]
    if verbs[0] == "select" and "into" in words:
        verbs.append("insert")
    emptied = _emptied_table(words)
    for verb in dict.fromkeys(verbs):
        level, category, text = _VERBS.get(verb, (3, "dynamic", "runs SQL of unknown effect"))
        is_queried = words[-1] in _SETTINGS or any(map(_READ_PRAGMA.fullmatch, words))
        if verb == "pragma" and "=" not in words and is_queried:
            level, category, text = _VERBS["select"]
        native = category.startswith("file")
        text = f"{text} ({verb.upper()[:30]})"
        yield Effect(level, category, text, sql=verb, emptied=emptied, native=native)
    yield from map(implied_effect, _implied_verbs(words))
    list_start = 0  # of the latest run of strings with commas between them
    for index, (before, word, after) in enumerate(triples):
        if not (before == "," and index > 1 and words[index - 2][0] == "'") and word[0] == "'":
            list_start = index
        if _HARMFUL.fullmatch(word) and (after[:1] == "'" or (after == "(" and word != "program")):
            yield Effect(3, "dynamic", f"calls {word} in SQL", sql=verbs[0], native=True)
        elif word[0] == "'" and len(word) > 2:
            action = _file_action(first, *_words_before(words, index, list_start))
            if action and first == "attach" and _only_reads(words[index : index + 20]):
                action = "read"
            if action and "://" in word:
                yield Effect(2, "network", f"contacts {word[1:-1][:80]}", sql=verbs[0])
            elif action and word != "':memory:'":
                path = word[1:-1].replace("''", "'")
                if first in ("attach", "vacuum"):
                    path = re.sub(r"^(?:file|sqlite|duckdb):([^?]*).*", r"\1", path)
                effect = named_effect(action, path, path_context)
                yield effect._replace(sql=verbs[0], native=action == "write")
    if _hides_its_target(words):
        yield ANY_FILE._replace(sql=verbs[0])


def _emptied_table(words: list[str]) -> str:
    """Name the table whose rows a statement removes all of, or return ""."""
    found = _EMPTIES_TABLE.match(" ".join(words))
    return re.sub(r'^main \. |["`[]| (?=\.)|(?<=[.[]) ', "", found[1]) if found else ""


def implied_effect(verb: str) -> Effect:
    """Return an effect by which a rule on this verb covers a call. It raises no level."""
    return Effect(0, "file_write", f"changes a database (as {verb.upper()} does)", sql=verb)


def _implied_verbs(words: list[str]) -> list[str]:
    """List the verbs whose work a statement does under another name."""
    pairs = set(pairwise(words))
    if words[:4] == ["create", "or", "replace", "table"]:
        return ["drop"]
    if ("replace", "into") in pairs:
        return ["insert", "update", "delete"]
    if words[0] == "merge":
        return [verb for verb in _NESTED if ("then", verb) in pairs]
    if words[0] == "copy" and "to" not in words:
        return ["insert"]
    return ["update"] if pairs & {("do", "update"), ("key", "update")} else []


def _words_before(words: list[str], index: int, list_start: int) -> tuple[str, str]:
    """Return the two words before a string, or before the list in brackets that it is in."""
    if list_start and words[list_start - 1] == "[":
        index = list_start - 1
    return words[index - 1] if index else "", words[max(index - 2, 0)]


def _only_reads(attached: list[str]) -> bool:
    return "mode=ro" in attached[0] or ("read_only" in attached and "false" not in attached)


def _hides_its_target(words: list[str]) -> bool:
    """Tell whether a statement writes to a file named by a parameter or an expression."""
    verb, depth = words[0], 0
    if verb not in _BEFORE_TARGET or words[1:3] == ["from", "database"]:
        return False
    for at, word in enumerate(words):
        depth += (word == "(") - (word == ")")
        if not depth and word == _BEFORE_TARGET[verb]:
            rest = (
                one for one in words[at + 1 :] if one not in ("database", "if", "not", "exists")
            )
            target, after = next(rest, "stdout"), next(rest, "(")
            is_plain = target[0] == "'" and (after == "(" or after.isalpha())
            return not (is_plain or target == "stdout")
    return False


def _file_action(verb: str, before: str, earlier: str) -> Action | None:
    """Return what is done to a string that follows these two words, if it names a file."""
    if before in ("outfile", "dumpfile", "into", "attach", "database"):
        return "write"
    if (verb, before) in (("copy", "to"), ("attach", "exists")):
        return "write"
    takes_files = earlier == "glob" or earlier.startswith("read_") or earlier.endswith("_scan")
    reader = before == "(" and takes_files
    return "read" if reader or before in ("from", "join") else None
