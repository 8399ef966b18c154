"""Find undeclared secrets by their place: after a telling name, or below a telling heading.

Every search starts from a literal, and looks a bounded way around it or moves on past what it has
read. So the time is linear in the text.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from .secret_shapes import (
    CUT,
    STEM,
    SecretSpan,
    always_holds_secret,
    is_placeholder,
    is_secret,
    matched,
    name_kind,
    names_rows,
)


def find(text: str, lines: str, lower: str) -> list[SecretSpan]:
    """Return the secrets that their place gives away.

    `lines` is the text with real line ends for a repr's, and `lower` that in lower case. All three
    have the same positions.
    """
    return [
        *_named(text, lines, lower),
        *_in_tables(lines, lower),
        *_in_settings(lower),
        *_in_sections(lower),
        *_in_rows(lower),
        *_in_dumps(text, lower),
        *_in_defaults(lines),
    ]


_STEM = re.compile(STEM)
_LOOKED_BACK = 4000  # characters, for the start of a table
_DELIMITERS = ("\t", "┆", "│", "|", ";", ",")
_HEADING = re.compile(r"""[\s│|\ufeff]*["']?([\w .:#()/%-]{0,60}?)["']?[\s│|]*""")
# What a ticket or a log says of a password, which it seldom gives.
_TROUBLE = re.compile(r"(?i)\b(?:forgot(?:ten)?|reset|invalid|wrong|expired|lost|change) password")
_PLAIN_TEXT = re.compile(r"[A-Za-z][a-z]*|[A-Z]{1,6}|.* .*")
_STRING_START = re.compile(r"""(?:[\[(]|[,:=] )b?(\\{0,3}["'])(?=[^"']{1,500}\Z)""")
_COLUMN_TYPE = re.compile(r"str|varchar|i64|int32|int64")
_ONLY_CELL = re.compile(r"(\S+)(?: {2,}\d+)?\r*(?:\n|\Z)")  # or a value and its count
_SERIES_END = re.compile(r"\nName: ([\w -]{1,60}), (?:Length: \d+, )?dtype: ")
_SERIES_ROW = re.compile(r"(?!Name: )\S.{0,200}? {3,}(\S.*)")
_VALUE_HEADING = re.compile(r"""(?m)[ ,;\t'"]value["']?(?:(?: \w+)?|(?:[,;\t]"?\w+"?){1,9})\r*$""")
_NAME_AND_VALUE = re.compile(
    r"""(?m)(?<![\w.-])([\w.-]{2,60})["']?(?:, ?|[;\t]| {2,80})["']?([^\s,;"']{1,300})["']?"""
    r"(?=\r*$|[,;\t])"
)


def _in_tables(text: str, lower: str) -> Iterator[SecretSpan]:
    """Yield the cells below a secret-like heading, in delimited or aligned tables.

    `lower` is the text in lower case, with the same positions.
    """
    yield from _series(text)
    yield from _settings(text, lower)
    position = 0
    while stem := _STEM.search(lower, position):
        start, end = text.rfind("\n", 0, stem.start()) + 1, _line_end(text, stem.end())
        if text.endswith("\r", start, end) and (opened := _STRING_START.search(text, start, end)):
            closing = re.compile(rf"(?<!\\){re.escape(opened[1])}|\Z").search(text, opened.end())
            assert closing
            start, position = opened.end(), max(closing.start(), stem.end())
            for one in _in_tables(text[start:position], lower[start:position]):  # in the string
                yield one._replace(start=start + one.start, end=start + one.end)
            continue
        header = text[start:end].rstrip("\r")
        position = end
        delimiter = next((one for one in _DELIMITERS if one in header), None)
        above = text[max(start - 200, 0) : start].removesuffix("\n").rpartition("\n")[2]
        if above.count(",") == header.count(",") == 1 and always_holds_secret(header.split(",")[0]):
            continue  # a row in a table of names and values
        if _continues_table(text, start, header, delimiter):
            continue
        if delimiter:
            cells = list(_delimited(text, header, end + 1, delimiter))
        else:
            cells = list(_aligned(text, header, end + 1, is_first=start == 0))
        if not cells:
            continue
        may_be_row = _may_be_row(header, text[max(start - _LOOKED_BACK, 0) : start], delimiter)
        for cell in cells:
            position, value = max(position, cell.end), text[cell.start : cell.end]
            is_doubtful = may_be_row or _TROUBLE.search(cell.name if delimiter else header)
            if is_doubtful and _PLAIN_TEXT.fullmatch(value):
                continue
            if is_secret(cell.name, value, in_column=True):
                yield cell


def _may_be_row(line: str, earlier: str, delimiter: str | None) -> bool:
    """Tell whether a line that could be a header is as likely a row, such as a ticket's."""
    has_number = bool(re.search(r"\d", line))
    if not has_number and re.search(r"(?i)\b(?:user(?:_?name)?|login)[ ,;\t|]+pass", line):
        return False
    rest, _, above = earlier.replace("\r", "").removesuffix("\n").rpartition("\n")
    two_above = rest.rpartition("\n")[2]
    if delimiter is None:  # pandas indents its header, and not its rows
        return len(above) == len(line) and not line.startswith(" ")
    if above.count(delimiter) != line.count(delimiter):
        return False
    return two_above.count(delimiter) == line.count(delimiter) or has_number


def _continues_table(text: str, start: int, line: str, delimiter: str | None) -> bool:
    """Tell whether a line is surely a row of the table above it, and so no header."""
    earlier = text[max(start - _LOOKED_BACK, 0) : start]
    if delimiter in ("┆", "│"):
        return max(earlier.rfind("╞"), earlier.rfind("├")) > earlier.rfind("┌")
    above = earlier.removesuffix("\n").rpartition("\n")[2].rstrip("\r")
    if delimiter is None:  # pandas starts each row with its label
        return len(above) == len(line) and bool(re.match(r"\d[\d-]* ", line))
    has_number = any(re.fullmatch(r" *-?\d+(\.\d+)? *", cell) for cell in line.split(delimiter))
    return has_number and above.count(delimiter) == line.count(delimiter)


def _delimited(text: str, header: str, position: int, delimiter: str) -> Iterator[SecretSpan]:
    """Yield secret-like columns' cells in CSV, Markdown, or a table drawn by polars or DuckDB."""
    is_drawn = delimiter in "┆│|"
    headings = [_HEADING.fullmatch(cell[:100].strip()) for cell in header.split(delimiter)]
    names = [heading[1] for heading in headings if heading]
    wanted = {at: name for at, name in enumerate(names) if _is_heading(name)}
    if not wanted or len(names) < len(headings):
        return
    if delimiter == "," and re.search(r"^\s|^from |^import |\(.*, |, .*,$", header):  # it is code
        return
    cell = re.compile(
        rf' *(?:\\{{0,3}}"((?:[^"]|""){{0,5000}}?)\\{{0,3}}" *(?=[{delimiter}\r\n]|\Z)'
        rf"|([^{delimiter}\r\n]*))"
    )
    follows_gap = False
    while position < len(text):
        row: list[tuple[int, int]] = []
        while not row or text.startswith(delimiter, position - 1):
            match = cell.match(text, position)
            assert match  # it matches the empty string too
            start, end = match.span(match.lastindex or 0)
            row.append((start, start + len(text[start:end].rstrip(" │"))))
            position = match.end() + 1
        position = _line_end(text, position - 1) + 1
        values = [text[start:end] for start, end in row]
        if is_drawn and values[0].startswith(("╞", "├", "-", "+")) and len(row) == 1:
            continue
        if len(row) != len(names):
            if values == [""] and not follows_gap:  # some writers end each row twice
                follows_gap = True
                continue
            is_header = any(map(always_holds_secret, filter(_is_heading, values)))
            if len(row) == 1 or is_header or follows_gap:
                return
        follows_gap = False
        for at, name in wanted.items():
            if at < len(row) and not (is_drawn and _COLUMN_TYPE.fullmatch(values[at])):
                start, end = row[at]
                yield SecretSpan(end - len(values[at].lstrip("│ ")), end, name)


def _is_heading(name: str) -> bool:
    """Whether this could head a column of secrets. A phrase or a setting cannot."""
    return bool(re.fullmatch(r"[\w.-]+(?: [\w()-]+){0,2}", name) and name_kind(name))


def _aligned(text: str, header: str, position: int, *, is_first: bool) -> Iterator[SecretSpan]:
    """Yield secret-like columns' cells as pandas prints them, right-aligned to their headings."""
    if is_first and header.isidentifier() and always_holds_secret(header):  # a file of one column
        while only := _ONLY_CELL.match(text, position):
            yield SecretSpan(*only.span(1), header)
            position = only.end()
        return
    header = header.removesuffix("\\").rstrip()
    width = len(text[position : _line_end(text, position)].rstrip("\r"))
    if header[-width:].startswith("  "):  # the table may have begun after other words on this line
        header = header[-width:]
    if len(header) > 2000 or re.search(r"[=\"']|[a-z][.:] |[.:]$", header):
        return
    words = list(re.finditer(r"\S+(?: (?i:key|token)\b)?", header))
    wanted = [at for at, word in enumerate(words) if _is_heading(word[0])]
    while wanted and position < len(text):
        end = _line_end(text, position)
        row = text[position:end].rstrip("\r").removesuffix("\\")
        if (
            not len(header) <= len(row) <= len(header) + 3
            or row[len(header) :].strip()
            or row.startswith("Name: ")
        ):
            return
        edges = [
            word.end()
            for word in words
            if re.fullmatch(r"\S ?", row[word.end() - 1 : word.end() + 1])
        ]
        if len(edges) < len(words) and "  " not in header:  # prose whose lines happen to be even
            return
        for word in (words[at] for at in wanted if words[at].end() in edges):
            start = max((edge for edge in edges if edge < word.end()), default=0)
            if not start and (label := re.match(r"\S+ {2,}|.*\S {2,}", row[: word.end()])):
                start = label.end()
            value = row[start : word.end()].lstrip()
            yield SecretSpan(position + word.end() - len(value), position + word.end(), word[0])
        position = end + 1


def _settings(text: str, lower: str) -> Iterator[SecretSpan]:
    """Yield the cell after each name of a secret, in a table with a column `value`."""
    if heading := _VALUE_HEADING.search(lower):
        for row in _NAME_AND_VALUE.finditer(text, heading.end()):
            if always_holds_secret(row[1]) and is_secret(row[1], row[2]):
                yield SecretSpan(*row.span(2), row[1], is_single=True)


def _series(text: str) -> Iterator[SecretSpan]:
    """Yield the secret values of a pandas Series, whose name is printed below them."""
    for footer in _SERIES_END.finditer(text):
        end = footer.start()
        while end > 0 and name_kind(footer[1]):
            start = text.rfind("\n", 0, end) + 1
            if not (row := _SERIES_ROW.match(text, start, end)):
                break
            if is_secret(footer[1], row[1], in_column=True):
                yield SecretSpan(*row.span(1), footer[1])
            end = start - 1


def _line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


# A value that is unlike any word, number or type: a digit comes before a letter or a symbol.
_MIXED = r"(?=[^\s\"'`,;|(]{8})(?=[\d!@#$%^&*+-]{0,40}[a-z])[\w!@#$%^&*+-]{0,80}?\d[a-z!@#$%^&*-]"
_MIXED += r"[\w!@#$%^&*+-]{0,80}"
_NO_CIPHER = r"(?!(?:sha|aes|argon|base|bcrypt|pbkdf|latin|oauth)-?\d)"
_REST = r"""(?:[^\s,;"'`]{0,80}[\w!@#$%^&*+-])?"""  # of a value, without a sentence's full stop
_WORD_AND_NUMBER = rf"{_NO_CIPHER}(?=\S{{6}})[a-z]{{3,40}}\d{_REST}"  # as people choose a password
_WHOSE = r"(?: \((?!str|bytes|optional)[\w ]{1,20}\)| for [\w .-]{1,40}?)?"
_PASSWORD_IS = rf"(?<!failed )(?<!reset )(?<!changing )password{_WHOSE}(?::| is)"
# Passwords in the files of Redis and Terraform, in XML properties, Markdown, SQL and sentences.
_IN_SETTINGS = re.compile(
    r"(?:requirepass|masterauth) +\"?([^\s\"]+)"
    r'|password" \{[^{}]{0,200}?default *= *"([^"\n]+)"'
    r"|(?:name=\"[\w.]{0,60}password\">|password</name>\s{0,80}<value>)([^<\n]+)<"
    r"|password(?::\*\*|\*\*:) +`?([^\s`]+)`?(?=\r*\n|\Z)"
    r"""|(?:password(?: is)?|\bsecret|secret_access_key) ["'](\w[^\s"']{0,200})["']"""
    rf"|(?:password(?: is| +\|)?|(?:api key|token|secret) is) +[`\"']?({_MIXED})"
    rf"|(?:{_PASSWORD_IS}|(?:, | and | with )password) +({_WORD_AND_NUMBER})"
    rf"|{_PASSWORD_IS} +({_NO_CIPHER}{_MIXED}{_REST})"
    rf"|api key{_WHOSE}(?::| is) +(?![a-z]+\d-[a-z]+\b)({_MIXED})"  # unless it is like a name
    r"|(?:api key|\bmy (?:\w{1,20} )?(?:key|token) is|\buse token) +"
    r"(?!0x)(?=[a-z]*\d)([a-z\d]{20,200})\b"
    rf"|\bpassword\(({_MIXED})\)"  # Stata's options
    r"|(?:pwd|password)%3d((?:(?!%3b)[\w%.+~-]){1,200})"  # in a quoted connection string
)
# A block of YAML, a section of TOML or a dict that holds several secrets, and each value in it.
_SECTION = re.compile(
    r"(?:passwords|api_?keys|secrets|tokens|credentials)"
    r"(?::\r*((?:\n[ \t]+[^\n]{0,300}){1,200})|\]\r*((?:\n(?!\[)[^\n]{0,300}){1,200})"
    r"""|["']? ?[:=] ?\{([^{}]{1,20000})\})"""
)
# The same under a singular name, which is too common in code to go by the name alone.
_ONE_SECRETS_SECTION = re.compile(
    r"(?m)^( {0,40})[\w-]{0,40}(?:password|api_?key):\r*((?:\n\1 [^\n]{0,300}){1,200})"
    r"""|(?:password|api_?key)["']: ?\{([^{}]{1,2000})\}"""
)
_NO_MODEL = r"""(?<!model)(?<!model["'])"""  # beside a count of tokens
_IN_SECTION = re.compile(rf"""(?m){_NO_MODEL}[:=] *["']?({_MIXED})(?:["'](?=,)|["']?\s*$)""")
# Names, and then rows of values in the same order: SQL's INSERT, and Python's `a, b = 1, 2`.
_NAMES_THEN_VALUES = re.compile(
    r"""(?m)\(([\w\s,"`]{1,500})\)\s{0,80}values(?=\s{0,80}\()"""
    r"""|^ {0,40}(\w{1,60}(?:, ?\w{1,60}){1,9}) ?= ?(?=["'])"""
)
_COPY = re.compile(r"""\(([\w ,"]{1,2000})\) from stdin;\r*\n""")
_LITERAL = r"""(?:'(?:[^'\n]|''){0,500}'|"[^"\n]{0,500}"|[^\s,()'"]{1,100}(?:\(\))?)"""
_CELL = re.compile(_LITERAL)
_CELLS = rf"({_LITERAL}(?:,\s{{0,80}}{_LITERAL})*)"
_ROW = re.compile(rf"(?:,?\s{{0,80}}\(\s{{0,80}})?{_CELLS}\s{{0,80}}\)?")
# A call whose second argument is the value of its first, as in getenv("PASSWORD", "default").
_TAKES_NAME_AND_VALUE = re.compile(
    r"""(?:(?<!\w)|env|environ\.\w+|define|Property|\.(?:option|config|set))\(["']$"""
    r"""|(?:env|environ\.\w+|define)\(\s+["']$"""
)

# What code uses when a setting is absent, and the names before it on its line.
_DEFAULT = re.compile(r"""(?:default ?= ?|\) or )(["'])([^"'\n]{1,200})\1""")
_OWN_NAMES = re.compile(r"""^\s*(\w+) ?[:=]|\(["']-{0,2}([\w-]+)""")
# A shell's or Spring's default, perhaps after that of other variables: ${A:-${B:-default}}
_EXPANSION = re.compile(
    r"\$\{([\w.-]{1,60}):-?(?:\$\{[\w.-]{1,60}:-?){0,3}([^\s{}?][^\s{}]{0,200})\}"
)

# The rest of a name from its stem on, and what joins it to a value. This runs on lower-case text.
_NAME_END = re.compile(
    rf"(?:{STEM})(?P<rest>[\w-]{{0,30}})(?P<quote>\\{{0,3}}[\"'])?(?P<joint>"
    r"\s{1,40}value: | value="  # a list of names and values, perhaps with a type between
    r"""|,\s{1,40}(?:"type": "\w{1,20}",\s{1,40})?["'](?:parameter)?value["']: """
    r"| \[\w+\]\n"  # a polars Series
    r"|: ?[\w\[\]| .]{1,30} = "  # an annotated assignment
    r"|\]?[ \t]{0,40}(?:=>|:=|=(?!=)|:(?!:)|<-)[ \t]{0,40}"
    r"|>|,(?: ?|\r*\n {1,40})(?=[\"'])|[ \t]{1,80}|,)"
)
_NAME_BACKWARD = re.compile(r"[\w-]*(?: (?i:ipa|ssecca|terces|etavirp)\b)?")
_OPENING = re.compile(r"(?:Secret(?:Str|Bytes)\()?[bruN]?(\"{3}|'{3}|\\{0,3}[\"'])")
_LINE_START = re.compile(r"""(?:^|\n|["'])[ \t]*(?:[-#;] *|export |set |ENV )?[\w.-]*\Z""")
_TO_LINE_END = re.compile(r"(?:[ \t]{0,8}(?!(?<=[ \t])#)\S)*")
_STILL_OPEN = re.compile(r"""(?<![^\s\[({,:=])b?(\\{0,3}["'])(?=(?:(?!(?<!\\)\1).)*\Z)""")
_AFTER_STRING = r"""(?=[,:;)\]}\t\r\n]| ["']|\Z)"""
_IN_LINE = re.compile(r"""\{[^{}\n]{0,200}\}+|(?:(?![,&](?:\s|$|[\w.-]{1,40}=))[^\s;"'`])*""")
_IN_ELEMENT = re.compile(r"[^<\n]*(?=</)")
_IN_JSON = re.compile(r"[^\s,}\]{\[]*")
_CALL_END = re.compile(r",?\s{0,80}\)")
_BLOCK = re.compile(r"[|>][+-]?[ \t\r]*\n([ \t]+)(\S.*(?:\n\1.*)*)")
_BELOW = re.compile(r"""\r*\n {1,40}"?((?:- )?[^\s:"{\[]+(?:\r*\n +- [^\s:]+)*)"?,?(?=\r*\n|\Z)""")
_LIST_ITEM = re.compile(r"""(?:[{,]\s{0,80}"?\d+"?:|[\[(,\s])\s{0,80}(?=["'])""")
_CODE = re.compile(
    r"""(?:await |lambda\b|not |f["']|(?:self|cls|args|os|config|settings)\.[A-Za-z_])"""
    r"""|[A-Za-z_.]+(?:\w*\.[a-z_]+)?[(\[](?:[bf]?["')]|[A-Za-z_]+[],.):=( \[]|-?\d\]|\s|$)"""
    r"|[a-z_]\w*\.[a-z_]\w*\(|[A-Za-z_.]+ (?:[+%]|or|and|if) "
    r"|(?:str|bytes|string|String|bool|int|Any|SecretStr|SecretBytes)(?:$|[\s,;)])"
)
_SENTENCE = re.compile(
    r"(?:[A-Z][a-z]*|the|an?|your) [a-z']+ \w|(?:[a-z']+ ){1,9}(?:and|but|when|I|my|the) \w+ \w"
)
_STATUS = re.compile(  # of a password, in a ticket or a log
    r"(?i)(?=.*\b(?:reset|expired|forgot(?:ten)?|invalid|incorrect|required|missing|locked)\b)"
    r"[a-z]+(?: [a-z]+){0,2}"
)
# A passphrase seldom has one of these, and the description of a parameter seldom lacks one.
_SMALL_WORD = re.compile(rf"(?i)\b(?:the|an?|your|to|for|of|if|when|is|by|with|or)\b|\b(?:{STEM})")
_UUID = re.compile(r"(?:\d+:)?[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")
_HYPHENATED = re.compile(r"[A-Za-z]{1,15}-(?:[a-z]{1,15}|\d{1,3})")
_HEX_KEY = re.compile(r"[\da-f]{32,}")
_COUNT = re.compile(r"\d{1,3}(?:,\d{3})*(?:\.\d+)?|\d+\.\d+")
_OWNER = re.compile(r"(?i)\b(?:my|our|your|admin|root|db|database) \Z")
# A dict with several values, all of them numbers, as value_counts().to_dict() gives.
_NUMBERS_BEFORE = re.compile(r"""(?:\{|\d, ?)["']\Z""")
_NUMBERS_AFTER = re.compile(
    r"""[\d.]+(?:, ?["'][^"'\n]*["']: ?-?[\d.]+)*(?:\}|,[^{}:]{0,60}:? ?\Z)"""
)
_LOGIN_BEFORE = re.compile(r"""(?i)\b(?:user(?:name)?|login|host)["']? ?[:=] ?\D""")
_SUMMARY = re.compile(r"object|str|string|category|bool|u?int\d+|float\d+|[\d.]{1,5}")
_LOOKED_AT = 300  # characters of a value that decide whether it is hidden


class _Label(NamedTuple):
    """A secret-like name as it stands in a text."""

    before: str  # the text that leads up to it
    name: str
    quote: str  # that closes it, if any
    joint: str  # between it and its value, such as " = "

    @property
    def starts_line(self) -> bool:
        """Whether it stands as a setting does in a YAML, INI or env file."""
        return not self.quote and bool(_LINE_START.search(self.before))


def _in_settings(lower: str) -> Iterator[SecretSpan]:
    """Yield passwords in the notations that have no name and value side by side."""
    for found in _IN_SETTINGS.finditer(lower):
        if not is_placeholder(found[part := found.lastindex or 0]):
            yield SecretSpan(*found.span(part), "password", is_single=True)


def _in_sections(lower: str) -> Iterator[SecretSpan]:
    """Yield the values below a heading such as `api_keys:`, which have names of their own."""
    for section in (*_SECTION.finditer(lower), *_ONE_SECRETS_SECTION.finditer(lower)):
        for value in _IN_SECTION.finditer(lower, *section.span(section.lastindex or 0)):
            yield SecretSpan(*value.span(1), "password", is_single=True)


def _in_rows(lower: str) -> Iterator[SecretSpan]:
    """Yield the strings whose position in a row of values is that of a secret's name."""
    for heading in _NAMES_THEN_VALUES.finditer(lower):
        names = re.findall(r"\w+", heading[1] or heading[2])
        if not any(map(always_holds_secret, names)):
            continue
        position = heading.end()
        while row := _ROW.match(lower, position):
            cells = _CELL.finditer(lower, *row.span(1))
            for name, cell in zip(names, cells, strict=False):
                is_text = cell[0][0] in "'\"" and not cell[0].startswith("'\" +")  # joined code
                if is_text and always_holds_secret(name) and is_secret(name, cell[0][1:-1]):
                    yield SecretSpan(cell.start() + 1, cell.end() - 1, name)
            position = row.end()
            if not lower.startswith(",", position):
                break


def _in_dumps(text: str, lower: str) -> Iterator[SecretSpan]:
    """Yield the secret cells of the tab-separated rows that follow PostgreSQL's COPY."""
    for copy in _COPY.finditer(lower):
        header = "\t".join(re.findall(r"\w+", copy[1]))
        cells = _delimited(text, header, copy.end(), "\t")
        yield from (c for c in cells if is_secret(c.name, text[c.start : c.end], in_column=True))


def _in_defaults(text: str) -> Iterator[SecretSpan]:
    """Yield the default values of settings with a secret's name."""
    for default in _DEFAULT.finditer(text):
        line = text[max(default.start() - _LOOKED_AT, 0) : default.start()].rpartition("\n")[2]
        names = _OWN_NAMES.findall(line)
        name = "".join(names[-1]) if names else ""
        is_setting = "env" in line.lower() or not default[0].startswith(")")
        if is_setting and is_secret(name, default[2]):
            yield SecretSpan(*default.span(2), name, is_single=True)
    for expansion in _EXPANSION.finditer(text):
        if is_secret(expansion[1], expansion[2]):
            yield SecretSpan(*expansion.span(2), expansion[1], is_single=True)


def _named(text: str, lines: str, lower: str) -> Iterator[SecretSpan]:
    """Yield the values that follow a secret-like name, in any notation."""
    position = 0
    while joined := _NAME_END.search(lower, position):
        position, end = joined.end(), joined.end("rest")
        name = matched(_NAME_BACKWARD, lines[max(end - 60, 0) : end][::-1], 0)[::-1]
        if not name_kind(name):
            continue
        before = lines[max(end - len(name) - 100, 0) : end - len(name)]
        label = _Label(before, name, joined["quote"] or "", joined["joint"])
        values = _values(text, lines, position, label) if _takes_value(label) else []
        in_column = len(values) > 1 and not re.search(r"(?i)auth|cred", name)
        for start, stop in values:
            is_here = _is_secret_here(label, text[start:stop], in_column=in_column)
            is_here = is_here and not _is_among_words(label, text, start, stop)
            if is_here or _is_lone_hex_key(name, text, start, stop):
                is_json_number = label.quote == '"' and start == joined.end()
                is_single = len(values) == 1 and not _TROUBLE.search(before[-12:] + name)
                yield SecretSpan(start, stop, name.lstrip("-"), is_single, is_json_number)
                position = max(position, stop)


def _is_secret_here(label: _Label, value: str, *, in_column: bool) -> bool:
    """Whether to hide a value, given what stands around its name."""
    # After a user's name or a host, a word under `pass` is no grade.
    is_word = value.isalpha() and value.lower() not in ("yes", "no", "ok", "passed", "failed")
    if label.name.lower() == "pass" and is_word and _LOGIN_BEFORE.search(label.before):
        return is_secret("password", value)
    if label.name == "key" and label.starts_line and _UUID.fullmatch(value):
        return "url:" in label.before  # of the service that it opens
    return is_secret(label.name, value, in_column=in_column)


def _is_among_words(label: _Label, text: str, start: int, stop: int) -> bool:
    """Whether this is a word such as `e-mail`, in one of many records of a text's tokens."""
    if label.name != "token" or not _HYPHENATED.fullmatch(text, start, stop):
        return False
    nearby = text[max(start - _LOOKED_BACK, 0) : stop + _LOOKED_BACK]
    return len(re.findall(r"""["']token["']: ?["'][A-Za-z]+["']""", nearby)) > 1


def _is_lone_hex_key(name: str, text: str, start: int, stop: int) -> bool:
    """Whether this is a setting such as `fred_key`. The key of a row has others like it nearby."""
    if not (name.endswith("_key") and _HEX_KEY.fullmatch(text, start, stop)):
        return False
    nearby = text[max(start - _LOOKED_BACK, 0) : stop + _LOOKED_BACK]
    alike = re.findall(rf"{re.escape(name)}\W+({_HEX_KEY.pattern})", nearby)
    return len(set(alike)) == 1 and not names_rows(name)


def _values(text: str, lines: str, position: int, label: _Label) -> list[tuple[int, int]]:
    """Return the span of the value at `position`; for a list, the span of each string."""
    if _is_unpacked(label, text[position : position + _LOOKED_AT]):
        return []
    if opening := _OPENING.match(text, position):
        return _string(text, opening, label)
    if items := list(_items(text, position)):
        return items
    if block := _BLOCK.match(lines, position):
        end = block.start(2) + len(block[2].rstrip("\r"))
        return [(block.start(2), _end_within_string(text, position, end))]
    if (label.starts_line or label.quote) and (below := _BELOW.match(lines, position)):
        return [below.span(1)]
    pattern = _bare_pattern(label)
    ahead = lines[position : position + _LOOKED_AT]
    value = matched(pattern, ahead, 0)
    if pattern is _TO_LINE_END:
        value = lines[position : _end_within_string(text, position, position + len(value))]
    if len(value) > _LOOKED_AT - 10 and is_secret(label.name, value):
        end = position + len(matched(pattern, lines, position))
        return [(position, _end_within_string(text, position, end))]
    if pattern is _IN_LINE and not value.startswith("{"):
        value = value.rstrip(")]}>:")
    elif others := re.search(r"[; ] ?[A-Za-z][\w ]{0,30}=[^=]|;$", value):
        value = value[: others.start()]  # a connection string goes on
    if (
        is_placeholder(value.removesuffix(","))
        or _is_code(label, value, ahead)
        or _is_prose(label, value, ahead)
    ):
        return []
    return [(position, position + len(value))]


def _end_within_string(text: str, start: int, end: int) -> int:
    """Return where a value ends. If its name is inside a string, that is with the string."""
    line = text[max(start - _LOOKED_AT, 0) : start].rpartition("\n")[2]
    if still_open := _STILL_OPEN.findall(line):
        quote = re.escape(still_open[-1])
    elif "\\n" in line:  # a repr that began further back
        quote = "[\"']"
    else:
        return end
    closing = re.compile(rf"(?<!\\){quote}{_AFTER_STRING}").search(text, start, end + 2)
    return min(closing.start(), end) if closing else end


def _is_unpacked(label: _Label, ahead: str) -> bool:
    """Whether the name is the last of several, whose values `_in_rows` finds: a, b = "1", "2"."""
    if label.joint.strip() != "=" or ahead[:1] not in "'\"":
        return False
    names = re.search(r"(?m)^ {0,40}(?:\w+, ?)+\Z", label.before)
    if not (names and (row := _ROW.match(ahead))):
        return False
    cells = _CELL.findall(row[1])
    return len(cells) == names[0].count(",") + 1 and cells[-1][0] in "'\""


def _takes_value(label: _Label) -> bool:
    """Whether a value follows. After a space or a comma, one does only in a few places."""
    before, name, quote, joint = label
    if joint == ">":
        return before.endswith("<")
    if joint == ":" and before.endswith("${"):  # `_in_defaults` finds what follows
        return False
    if joint[0] == "," and not joint.strip(", \r\n") and (quote or joint != ","):
        return bool(quote and _TAKES_NAME_AND_VALUE.search(before))
    if joint.isspace() or joint == ",":
        is_row = before[-1:] in ("", "\n") and joint != " " and always_holds_secret(name)
        return not quote and (is_row or name.startswith("--") or before.endswith("ENV "))
    return joint != "= " or label.starts_line


def _string(text: str, opening: re.Match[str], label: _Label) -> list[tuple[int, int]]:
    """Return a quoted value's span, unless its quote closes a string: input("Password: ")."""
    quote, start = opening[1], opening.end()
    is_inside = not label.quote and label.before.rpartition("\n")[2].count(quote) % 2
    if is_inside and text[start : start + 1] in "),]} +\n":
        return []
    end = _string_end(text, start, quote)
    if label.quote and label.joint.strip() == ",":  # a name and its value, or two columns' names
        is_pair = _CALL_END.match(text, end + 1)
        if not is_pair or text[start:end].replace("_", "").isalpha():
            return []
    return [(start, end)]


def _string_end(text: str, start: int, quote: str) -> int:
    """Return where a string ends. One that was cut short ends at its ellipsis or its line."""
    closing = re.escape(quote)
    if quote in ('"""', "'''"):
        inside = rf"(?s:(?!{closing}).)*"
    else:
        unless_doubled = "(?!')" if quote == "'" else ""
        inside = rf"(?:(?!{closing}{unless_doubled}|{CUT}(?:, |[)\]}}]))(?:''|\\.|.))*"
    end = start + len(matched(re.compile(inside), text, start))
    if text.startswith(quote, end):
        return end
    return max(start, _end_within_string(text, start - len(quote), end))


def _items(text: str, position: int) -> Iterator[tuple[int, int]]:
    """Yield the spans of the strings in a list, or in a dict by row number."""
    if not text.startswith(("[", "(", "{"), position):
        return
    while item := _LIST_ITEM.match(text, position):
        start = item.end() + 1
        end = _string_end(text, start, text[item.end()])
        yield start, end
        position = end + 1


def _bare_pattern(label: _Label) -> re.Pattern[str]:
    """Return the pattern that matches an unquoted value after this label."""
    if label.joint == ">":
        return _IN_ELEMENT
    if label.quote and ":" in label.joint:
        return _IN_JSON
    return _TO_LINE_END if label.starts_line and not label.name.startswith("--") else _IN_LINE


def _is_code(label: _Label, value: str, ahead: str) -> bool:
    """Whether a value without quotes is an expression, a type or a variable."""
    if label.name == "PWD" and re.match(r"/|[A-Z]:\\", value):  # the working folder
        return True
    if label.joint == "=" and label.before[-1:] in ("", "\n") and not value.startswith("os."):
        return False  # a line of an env file
    if _CODE.match(ahead) or (label.joint == " = " and ahead.startswith("(")):
        return True
    variable = value.removesuffix(",")
    if not re.fullmatch(r"[A-Za-z_.]+", variable):
        return False
    is_join = re.search(r"(?i)\b(?:on|and|where) \w+\.\Z", label.before)  # of two tables in SQL
    if label.joint.startswith("]") or label.before.endswith("self.") or is_join:
        return True
    if ahead.startswith((",", ")", "}"), len(variable)):  # an argument, or an entry of a dict
        return bool(label.quote or name_kind(variable))
    is_indented = label.before.endswith("    ")
    return label.joint == " = " and is_indented and bool(name_kind(variable))


def _is_prose(label: _Label, value: str, ahead: str) -> bool:
    """Whether a value without quotes is the rest of a sentence, or of a row of column names."""
    if label.name.startswith("--"):
        return value.startswith("-")
    if label.before.endswith("ENV "):  # in a Dockerfile
        return False
    if label.joint.isspace() or label.joint == ",":
        above = label.before.removesuffix("\n").rpartition("\n")[2]
        may_be_header = above.count(",") != 1 if label.joint == "," else not above
        is_heading = may_be_header and value.replace("_", "").isalpha()
        return is_heading or bool(_SUMMARY.fullmatch(value) or re.search(r"[\s,]", value))
    if _is_count(label, value, ahead):
        return True
    if ":" not in label.joint or label.quote:
        return False
    goes_on = label.joint == ":" or re.match(r" \w", ahead[len(value) :])
    is_setting = label.starts_line and not label.name.istitle()
    if _STATUS.fullmatch(value) and not is_setting:
        return True
    if _SENTENCE.match(value):
        return not is_setting or bool(_SMALL_WORD.search(value)) or len(value.split()) > 4
    if re.fullmatch(rf"[a-z]*{CUT}", value):  # the rest of a sentence was cut off
        return bool(re.search(r"[A-Za-z] \Z", label.before))
    return bool(goes_on and value.isalpha() and not label.starts_line)


def _is_count(label: _Label, value: str, ahead: str) -> bool:
    """Whether a number after a colon counts something, as in "Users without a password: 12"."""
    if ":" not in label.joint:
        return False
    if re.fullmatch(r"\d{1,3}(?:,\d{3})* [a-z]+s", value):  # 12 tickets
        return True
    ends_phrase = re.search(r"[A-Za-z] \Z", label.before) and not _OWNER.search(label.before)
    if _COUNT.fullmatch(value) and (ends_phrase or (label.quote and value == "0")):
        return True
    if not (_NUMBERS_AFTER.match(ahead) and _NUMBERS_BEFORE.search(label.before)):
        return False
    is_alone = label.before[-2:-1] == "{" and ahead.startswith("}", len(value))
    is_login = _LOGIN_BEFORE.search(label.before) or re.search(r"\bport\b", label.before + ahead)
    return not (is_alone or is_login or re.fullmatch(r"\d{6,}", value))
