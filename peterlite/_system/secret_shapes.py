"""Find undeclared secrets by their shape, by the name before them, or by their column's heading.

Every search starts from a literal, and looks a bounded way around it or moves on past what it has
read. So the time is linear in the text.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# Every secret-like name holds one of these, so a search can start from them.
STEM = "pass|pwd|pw\\b|secret|token|key|auth|cred|cookie|sig|pat\\b"

_STAGE = r"(?:_(?:\d+|prod|production|dev|test|staging|live|old|new|hash|value|base|plain))*"
_ALWAYS = re.compile(
    r"(?:pass_?(?:words?|wort|wd|phrase|code)|(?:^|_)(?:pwd|pw)|(?<!top_)(?<!trade_)secret"
    r"|(?:api|secret|access|private|account|signing|encryption|master|license|app|auth|client"
    r"|subscription|consumer|service|shared)_?keys?(?:_id|_data)?"
    r"|(?:api|access|refresh|auth|bearer|session|secret|private|bot|github|gitlab|slack)_?tokens?"
    r"|(?:db|database|sql|pg|postgres|redis|mongo|smtp|mail|ftp|ssh|proxy|admin|root|user)_?pass"
    rf"){_STAGE}$"
)
_UNLESS_A_WORD = re.compile(
    rf"(?:token|(?:^|_)(?:pass|auth|authorization|credentials?|creds|secrets)){_STAGE}$"
)
# As in PASSWORD_READONLY. The last word may name a fact about it, so the value decides.
_IF_MIXED = re.compile(
    r"(?:^|_)(?:password|passwd|api_?key|secret_key|access_token)_"
    r"(?!(?:file|path|dir|url|name|header|env|var|variable|id|policy|type|algo|algorithm|scheme)$)"
    r"[a-z]+$"
)
_IF_RANDOM = re.compile(rf"(?:^|_)(?:key|pat|sig|signature|cookie){_STAGE}$")
_NEVER = re.compile(
    r"(?:^|_)(?:has|have|is|use|needs?|requires?|show|num|n|max|min|public|page|next|continuation"
    r"|eos|bos|pad|unk|sep|cls|mask|stop|start|end|first|last|sort|primary|foreign|partition|cache)_"
    r"(?:pass[a-z]*|secrets?|token|key)$"
)
# With a number, these are the key of a row, a count or a flag.
_COUNT_OR_ROW_KEY = re.compile(
    r"(?:(?:account|client|service|subscription|consumer|app|master|license)_key|tokens"
    r"|(?:reset|changed?|forgot|forgotten|failed|wrong|invalid|expired|weak)_passwords?)$"
)
_NO_VALUE = re.compile(
    r"(?i:none|null|nil|nan|nat|n/a|<na>|true|false|undefined)|[\W_]*|[xX]{3,}"
    r"|\$\{.*\}|\$\(.*\)|\$[A-Z_]+|\{\{.*\}\}|\{[\w.]*\}|<[\w .-]*>|%s|%\(\w+\)s|%[A-Z_]+%"
    r"|(?:~|\.\.?)?(?:/[a-z_.-]+){2,}/?"  # where a key is kept, not the key
)
_WORD_OR_NUMBER = re.compile(
    r"\W*[^\W\d_]{1,15}(?:'[a-z]+)?\W*|[\d.,:%/+-]{1,11}|[\d.]+\.\d+|0x\w+|.*\s.*"
)


class SecretSpan(NamedTuple):
    """Where a secret is, and what to call it."""

    start: int
    end: int
    name: str
    is_single: bool = False  # one credential, rather than a cell among many
    needs_quotes: bool = False  # a number in JSON, which must stay JSON


def name_kind(name: str) -> re.Pattern[str] | None:
    """Return the pattern of secret-like names that `name` matches, if any."""
    return _kind(name[-60:])


@functools.lru_cache(maxsize=1024)
def _kind(name: str) -> re.Pattern[str] | None:
    words = _words(name)
    if _NEVER.search(words):
        return None
    kinds = (_ALWAYS, _UNLESS_A_WORD, _IF_RANDOM, _IF_MIXED)
    return next((one for one in kinds if one.search(words)), None)


def _words(name: str) -> str:
    """Return the name in snake case."""
    return "_".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)).lower()


def always_holds_secret(name: str) -> bool:
    """Tell whether any value under this name is a secret, as under `password` but not `key`."""
    return name_kind(name) is _ALWAYS


def is_secret(name: str, value: str, *, in_column: bool = False) -> bool:
    """Tell whether to hide `value`. A column named `token` or `key` is usually ordinary data."""
    found = name_kind(name)
    if found is None or is_placeholder(value):
        return False
    if found is _ALWAYS:
        return not _is_ordinary(name, value, in_column)
    if found is _IF_MIXED:
        is_mixed = re.fullmatch(r"(?=.*[A-Za-z])(?=.*\d)\S{6,}", value[:100])
        return bool(is_mixed and not re.match(r"\d{4}-\d\d-|u?int\d|float\d|datetime", value))
    if found is _UNLESS_A_WORD and not in_column:
        is_setting = re.search(r".(?:[_-]token|Token|_TOKEN|_PASS)$", name) and value.isalpha()
        return bool(is_setting or not _WORD_OR_NUMBER.fullmatch(value))
    is_variable = name.isupper() and name.endswith("_KEY") and not in_column
    if is_variable and re.fullmatch(r"(?=.*[a-z])(?=.*\d)[A-Za-z\d-]{6,}", value):
        return True
    # Hashes and UUIDs serve as the keys of rows.
    is_row_key = name.lower().endswith("key") and re.fullmatch(r"[\da-f-]+|[\dA-F-]+", value)
    if is_row_key and (in_column or "-" in value or (name.islower() and name != "key")):
        return False
    return is_random(value)


def _is_ordinary(name: str, value: str, in_column: bool) -> bool:
    """Tell whether this is data under a name that has a second meaning, as `AccountKey` has."""
    if name.lower() in ("pw", "pwd") and in_column:  # petal width; person with a disability
        return bool(re.fullmatch(r"(?i)-?\d*\.\d+|\d\d?|yes|no|[yn]", value))
    is_code = in_column and name.lower().endswith("key") and re.fullmatch(r"[A-Z\d_-]{1,12}", value)
    is_number = re.fullmatch(r"-?\d{1,10}(?:\.\d+)?", value)
    return bool((is_code or is_number) and _COUNT_OR_ROW_KEY.search(_words(name)))


def is_placeholder(value: str) -> bool:
    """Tell whether this stands for a value that is absent or elsewhere, as `${PASSWORD}` does."""
    return len(value) < 200 and bool(_NO_VALUE.fullmatch(value))


def is_random(value: str) -> bool:
    """Tell whether a value looks generated: long, and mixing digits and letter cases."""
    start = value[:100]
    if not re.fullmatch(r"(?!0x)[\w+/=.~%;-]{16,}", start, re.ASCII):
        return False
    switches = re.findall(r"\d(?=[A-Za-z])|[A-Za-z](?=\d)|[a-z](?=[A-Z][^a-z])", start)
    return len(switches) >= 4


_STEM = re.compile(STEM)
_DELIMITERS = ("\t", "┆", "│", "|", ";", ",")
_HEADING = re.compile(r"""[\s│|\ufeff]*["']?([\w .:#()/%-]{0,60}?)["']?[\s│|]*""")
_COLUMN_TYPE = re.compile(r"str|varchar|i64|int32|int64")
_ONLY_CELL = re.compile(r"(\S+)(?: {2,}\d+)?\r*(?:\n|\Z)")  # or a value and its count
_SERIES_END = re.compile(r"\nName: ([\w -]{1,60}), (?:Length: \d+, )?dtype: ")
_SERIES_ROW = re.compile(r"(?!Name: )\S.{0,200}? {3,}(\S.*)")
_VALUE_HEADING = re.compile(r"""(?m)[ ,;\t'"]value(?:["']?(?: \w+)?\r*$)""")
_NAME_AND_VALUE = re.compile(
    r"""(?m)(?<![\w.-])([\w.-]{2,60})["']?(?:, ?|[;\t]| {2,80})["']?([^\s,;"']{1,300})["']?\r*$"""
)

_PRINTED_CELL = re.compile(
    r"""b?'((?:[^'\\\n]|\\.)*)'|b?"([^"\n]*)"|[\w.]+\([^()\n]*\)|[^\s,'"]+"""
)
_PRINTED_ROW = re.compile(
    r"""[\s,]*[\[(]((?:'(?:[^'\\\n]|\\.)*'|"[^"\n]*"|\([^()\n]*\)|[^\[\]()'"])*)[\])]"""
)
_FIRST_ROW = re.compile(r"""(?m)(?:(?<![\])]\n)^|\[)([\[(]['"][^\[\]()\n]{0,1000}[\])])""")
_FIRST_LINE = re.compile(r"""(?:\[b?|\bb)['"]([^'"\r\n]{1,1000})""")
_BETWEEN_LINES = re.compile(r"""(?m)[\r\n]{0,4}['"](?:, b?['"]|\]|$)""")


def _in_tables(text: str, lower: str) -> Iterator[SecretSpan]:
    """Yield the cells below a secret-like heading, in delimited or aligned tables.

    `lower` is the text in lower case, with the same positions.
    """
    yield from _series(text)
    yield from _settings(text, lower)
    position = 0
    while stem := _STEM.search(lower, position):
        start, end = text.rfind("\n", 0, stem.start()) + 1, _line_end(text, stem.end())
        header = text[start:end].rstrip("\r")
        position = end
        delimiter = next((one for one in _DELIMITERS if one in header), None)
        above = text[max(start - 200, 0) : start].removesuffix("\n").rpartition("\n")[2]
        if above.count(",") == header.count(",") == 1 and always_holds_secret(header.split(",")[0]):
            continue  # a row in a table of names and values
        if delimiter:
            cells = _delimited(text, header, end + 1, delimiter)
        else:
            cells = _aligned(text, header, end + 1, is_first=start == 0)
        for cell in cells:
            position = max(position, cell.end)
            if is_secret(cell.name, text[cell.start : cell.end], in_column=True):
                yield cell


def _delimited(text: str, header: str, position: int, delimiter: str) -> Iterator[SecretSpan]:
    """Yield secret-like columns' cells in CSV, Markdown, or a table drawn by polars or DuckDB."""
    is_drawn = delimiter in "┆│|"
    headings = [_HEADING.fullmatch(cell[:100].strip()) for cell in header.split(delimiter)]
    names = [heading[1] for heading in headings if heading]
    is_code = delimiter == "," and re.search(r"^\s|^from |^import |\(.*, |, .*,$", header)
    wanted = {at: name for at, name in enumerate(names) if _is_heading(name)}
    if not wanted or len(names) < len(headings) or is_code:
        return
    cell = re.compile(
        rf' *(?:"((?:[^"]|""){{0,5000}})" *(?=[{delimiter}\r\n]|\Z)|([^{delimiter}\r\n]*))'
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
    return bool(re.fullmatch(r"[\w.-]+(?: [\w-]+){0,2}", name) and name_kind(name))


def _aligned(text: str, header: str, position: int, *, is_first: bool) -> Iterator[SecretSpan]:
    """Yield secret-like columns' cells as pandas prints them, right-aligned to their headings."""
    if is_first and header.isidentifier() and always_holds_secret(header):  # a file of one column
        while only := _ONLY_CELL.match(text, position):
            yield SecretSpan(*only.span(1), header)
            position = only.end()
        return
    header = header.removesuffix("\\").rstrip()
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
    """Yield the last cell of each row that names a secret, if the last column is `value`."""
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


def in_rows(text: str, position: int, names: Sequence[str]) -> Iterator[SecretSpan]:
    """Yield secret-like columns' cells in the printed tuples or lists that follow one another."""
    while row := _PRINTED_ROW.match(text, position):
        cells = list(_PRINTED_CELL.finditer(text, *row.span(1)))
        if len(cells) != len(names):
            return
        for name, cell in zip(names, cells, strict=True):
            if is_secret(name, cell[part := cell.lastindex or 0], in_column=True):
                yield SecretSpan(*cell.span(part), name)
        position = row.end()


def _in_listed_rows(text: str) -> Iterator[SecretSpan]:
    """Yield secret-like columns' cells in printed rows, of which the first has the headings."""
    done = 0
    for first in _FIRST_ROW.finditer(text):
        names = re.findall(r"""['"]([^'"]*)['"]""", first[1])
        if first.start() >= done and len(names) > 1 and any(map(_is_heading, names)):
            for cell in in_rows(text, first.end(), names):
                done = cell.end
                yield cell


def _in_listed_lines(lines: str) -> Iterator[SecretSpan]:
    """Yield secret-like columns' cells in a file that is printed as bytes, or a list of lines."""
    unlisted, done = "", 0
    for first in _FIRST_LINE.finditer(lines):
        delimiter = next((one for one in _DELIMITERS if one in first[1]), None)
        if first.start() >= done and delimiter and _STEM.search(first[1].lower()):
            unlisted = unlisted or _BETWEEN_LINES.sub(_line_break, lines)
            for cell in _delimited(
                unlisted, first[1], _line_end(unlisted, first.end()) + 1, delimiter
            ):
                done = cell.end
                if is_secret(cell.name, lines[cell.start : cell.end], in_column=True):
                    yield cell


def _line_break(found: re.Match[str]) -> str:
    return "\n".rjust(len(found[0]), "\r")


def _line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


MARK = re.compile(r"\[secret:[^][\n]{1,100}\]")

_CUT = r"(?:\.\.\.|…)"
# Each format's name, what it starts with, and the least number of characters that follow.
_FORMATS = (
    ("API key", r"sk-|gsk_|xai-|pplx-|csk-|r8_|nvapi-|tvly-", 20),
    ("Stripe key", r"sk_live_|sk_test_|rk_live_|rk_test_|whsec_", 16),
    ("GitHub token", r"ghp_|gho_|ghu_|ghs_|ghr_|github_pat_", 30),
    ("GitLab token", r"glpat-", 20),
    ("Slack token", r"xox[abeprs]-|xapp-", 10),
    ("Google key", r"AIza|GOCSPX-|ya29\.", 24),
    ("AWS key", r"AKIA|ASIA", 16),
    ("token", r"hf_|npm_|pypi-|dop_v1_|shpat_|dapi|hvs\.|AGE-SECRET-KEY-", 30),
    ("SendGrid key", r"SG\.[\w-]{22}\.", 30),
    ("JWT", r"eyJ[\w-]{10,400}\.(?=eyJ)", 10),
    ("webhook", r"hooks\.slack\.com/services/|discord\.com/api/webhooks/", 20),
)
_KEY_START = re.compile("|".join(start for _, start, _ in _FORMATS), re.ASCII)
_KEY_REST = re.compile(r"[\w-]*", re.ASCII)
_KEY_REST_IN_PARTS = re.compile(r"[\w-]*(?:[./][\w-]+)*", re.ASCII)
_UNLIKE_WORDS = re.compile(r"[a-zA-Z\d]{16}|\d{9}|\d[a-zA-Z]+\d|[a-z][A-Z][^a-z]")
_PEM = re.compile(r"-----(BEGIN|END) [A-Z\d ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_PEM_BODY = re.compile(
    r"""(?:[\s"',]{0,80}(?:(?:Proc-Type|DEK-Info|Version|Comment): [^\n]{0,80}|[\w+/=]{16,}"""
    rf"|[\w+/=]{{1,15}}(?=\s{{0,80}}(?:-----END|=|{_CUT}))))+",
    re.ASCII,
)
_PEM_BODY_BACKWARD = re.compile(r"\s*[\w+/=]+(?:\s+[\w+/=]{40,})+", re.ASCII)
_LOGIN = re.compile(
    r"""://(?:[^\s/:"'<>]{0,200}:(?!\d+[/?,])(?P<password>(?:(?!://)[^\s"<>]){1,300})@"""
    r"|(?P<token>[\w-]{20,200})@"
    rf"""|[\w.%+-]{{0,200}}:(?!\d+(?:/|{_CUT}))(?P<cut>[^\s@"'<>]{{1,200}}?)(?={_CUT}))"""
)
_SCHEME = re.compile(r"(?:Bearer|bearer|Basic|Token) ([^\s\"'\\,)}`]{3,})")
# Logins in .netrc, in commands, in SQL, and in the addresses of Oracle.
_OTHER_LOGINS = [
    re.compile(pattern)
    for pattern in (
        r"login \S{1,100}\s{1,20}password ([^\s\"']+)",
        r"curl [^\n]{0,200}?-u [\"']?[^\s:]{1,100}:([^\s\"']+)",
        r"mysql(?:dump|admin)? (?:[^\n|;&]{0,200}? )?-p[\"']?([^\s\"']+)",
        r"sshpass -p ?[\"']?([^\s\"']+)",
        r"(?:IDENTIFIED BY|identified by|PASSWORD|with password) '([^'\n]{1,200})'",
        r":([^\s:/\"']{1,200})@(?:tcp[46]?|unix)\(",  # Go's, for MySQL
        # A line of .pgpass: host:port:database:user:password
        r":(?:[56]4\d\d|\*):(?:\*|[A-Za-z_][\w-]{0,63}):"
        r"[A-Za-z_*][\w@.-]{0,63}:([^\s:\"'\\]+)(?![^\s\"'\\])",
        r"jdbc:oracle:\w{1,10}:\w{1,100}/([^\s@]{1,200})@",
    )
]
# Passwords in the files of Redis and Terraform, in XML properties, and in Markdown.
_IN_SETTINGS = re.compile(
    r"(?:requirepass|masterauth) +\"?([^\s\"]+)"
    r'|password" \{[^{}]{0,200}?default *= *"([^"\n]+)"'
    r"|(?:name=\"[\w.]{0,60}password\">|password</name>\s{0,80}<value>)([^<\n]+)<"
    r"|password(?::\*\*|\*\*:) +`?([^\s`]+)`?(?=\r*\n|\Z)"
)
# A call whose second argument is the value of its first, as in getenv("PASSWORD", "default").
_TAKES_NAME_AND_VALUE = re.compile(r"""(?:(?<!\w)|env|environ\.\w+|define|Property)\(["']$""")

# The rest of a name from its stem on, and what joins it to a value. This runs on lower-case text.
_NAME_END = re.compile(
    rf"(?:{STEM})(?P<rest>[\w-]{{0,30}})(?P<quote>\\{{0,3}}[\"'])?(?P<joint>"
    r"\s{1,40}value: | value=|, \"value\": |, 'value': "  # a list of names and values
    r"| \[\w+\]\n"  # a polars Series
    r"|: ?[\w\[\]| .]{1,30} = "  # an annotated assignment
    r"|\]?[ \t]{0,40}(?:=>|:=|=(?!=)|:(?!:)|<-)[ \t]{0,40}"
    r"|>|, ?(?=[\"'])|[ \t]{1,80}|,)"
)
_NAME_BACKWARD = re.compile(r"[\w-]*(?: (?i:ipa|ssecca|terces|etavirp)\b)?")
_OPENING = re.compile(r"(?:Secret(?:Str|Bytes)\()?[bru]?(\"{3}|'{3}|\\{0,3}[\"'])")
_LINE_START = re.compile(r"""(?:^|\n|["'])[ \t]*(?:[-#;] *|export |set |ENV )?[\w.-]*\Z""")
_TO_LINE_END = re.compile(r"(?:[ \t]{0,8}(?!(?<=[ \t])#)\S)*")
_IN_LINE = re.compile(r"""\{[^{}\n]{0,200}\}+|(?:(?![,&](?:\s|$|[\w.-]{1,40}=))[^\s;"'`])*""")
_IN_ELEMENT = re.compile(r"[^<\n]*(?=</)")
_IN_JSON = re.compile(r"[^\s,}\]{\[]*")
_BLOCK = re.compile(r"[|>][+-]?[ \t\r]*\n([ \t]+)(\S.*(?:\n\1.*)*)")
_BELOW = re.compile(r"""\r*\n {1,40}"?((?:- )?[^\s:"{\[]+(?:\r*\n +- [^\s:]+)*)"?,?(?=\r*\n|\Z)""")
_LIST_ITEM = re.compile(r"""(?:[{,]\s{0,80}"?\d+"?:|[\[(,\s])\s{0,80}(?=["'])""")
_CODE = re.compile(
    r"""(?:await |lambda\b|not |f["']|(?:self|cls|args|os|config|settings)\.[A-Za-z_])"""
    r"""|[A-Za-z_.]+(?:\w*\.[a-z_]+)?[(\[](?:[bf]?["')]|[A-Za-z_]+[],.):=( \[]|-?\d\]|\s|$)"""
    r"|[a-z_]\w*\.[a-z_]\w*\(|[A-Za-z_.]+ (?:[+%]|or|and|if) "
    r"|(?:str|bytes|string|String|bool|int|Any|SecretStr|SecretBytes)(?:$|[\s,;)])"
)
_SENTENCE = re.compile(r"(?:[A-Z][a-z]*|the|an?|your) [a-z']+ \w")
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


def find(text: str) -> list[SecretSpan]:
    """Return every secret that shows by its shape or place, in no order. They may overlap."""
    # The copies keep every position. Marks become placeholders, and a repr's line ends real ones.
    text = MARK.sub(lambda mark: "*" * len(mark[0]), text)
    lines = text.replace("\\r\\n", "\r\r\r\n").replace("\\n", "\r\n").replace("\\t", " \t")
    lower = lines.encode("ascii", "replace").lower().decode()
    found = [*_keys(lines), *_private_keys(lines), *_logins(text)]
    if re.search(STEM, lower):
        found += [*_named(text, lines, lower), *_in_tables(lines, lower), *_in_settings(lower)]
        found += [*_in_listed_rows(text), *_in_listed_lines(lines)]
    return found


def _keys(text: str) -> Iterator[SecretSpan]:
    """Yield keys in well-known formats, whole or cut short."""
    position = 0
    while start := _KEY_START.search(text, position):
        position = start.end()
        before = text[max(start.start() - 1, 0) : start.start()]
        if before.isascii() and before.isalnum():
            continue
        prefix = text[start.start() : position + 3]
        name, _, least = next(one for one in _FORMATS if re.match(one[1], prefix))
        pattern = _KEY_REST_IN_PARTS if name in ("JWT", "webhook") else _KEY_REST
        rest = _matched(pattern, text, position)
        position += len(rest)
        is_cut = len(rest) >= 4 and text.startswith(("...", "…"), position)
        if name == "AWS key":
            is_key = rest.isalnum() and rest.isupper() and (is_cut or len(rest) == least)
        elif is_cut:
            is_key = bool(re.search(r"[A-Z\d]", rest))
        else:
            is_key = len(rest) >= least and bool(_UNLIKE_WORDS.search(rest[:100]))
        if is_key:
            yield SecretSpan(start.start(), position, name)


def _private_keys(text: str) -> Iterator[SecretSpan]:
    """Yield the body of each PEM key, of which the start or the end may be missing."""
    done = 0
    for edge in _PEM.finditer(text):
        if edge[1] == "BEGIN":
            start, body = edge.end(), _matched(_PEM_BODY, text, edge.end())
        else:
            body = _matched(_PEM_BODY_BACKWARD, text[done : edge.start()][::-1], 0)[::-1]
            start = edge.start() - len(body)
        if body:
            yield SecretSpan(
                start + len(body) - len(body.lstrip()), start + len(body.rstrip()), "private key"
            )
        done = max(edge.end(), start + len(body))


def _logins(text: str) -> Iterator[SecretSpan]:
    """Yield credentials in URLs, in HTTP headers and in commands."""
    for login in _LOGIN.finditer(text):
        part = login.lastgroup or ""
        if part == "token":
            if re.search(r"\d", login[part]):
                yield SecretSpan(*login.span(part), "token", is_single=True)
            continue
        # A password may hold @ and /, but an @ after the host belongs to the path or what follows.
        password = re.split(r"@[\w.-]+(?::\d+)?[/,?]", login[part])[0]
        if not is_placeholder(password):
            start = login.start(part)
            yield SecretSpan(start, start + len(password), "password", is_single=part == "password")
    for header in _SCHEME.finditer(text):
        is_named = "authorization" in text[max(header.start() - 20, 0) : header.start()].lower()
        if (is_named and header[1][0] not in "{$<*") or is_random(header[1]):
            yield SecretSpan(*header.span(1), "token", is_single=True)
    for pattern in _OTHER_LOGINS:
        for login in pattern.finditer(text):
            if not is_placeholder(login[1]):
                yield SecretSpan(*login.span(1), "password", is_single=True)


def _in_settings(lower: str) -> Iterator[SecretSpan]:
    """Yield passwords in the notations that have no name and value side by side."""
    for found in _IN_SETTINGS.finditer(lower):
        if not is_placeholder(found[part := found.lastindex or 0]):
            yield SecretSpan(*found.span(part), "password", is_single=True)


def _named(text: str, lines: str, lower: str) -> Iterator[SecretSpan]:
    """Yield the values that follow a secret-like name, in any notation."""
    position = 0
    while joined := _NAME_END.search(lower, position):
        position, end = joined.end(), joined.end("rest")
        name = _matched(_NAME_BACKWARD, lines[max(end - 60, 0) : end][::-1], 0)[::-1]
        if not name_kind(name):
            continue
        before = lines[max(end - len(name) - 100, 0) : end - len(name)]
        label = _Label(before, name, joined["quote"] or "", joined["joint"])
        values = _values(text, lines, position, label) if _takes_value(label) else []
        in_column = len(values) > 1 and not re.search(r"(?i)auth|cred", name)
        for start, stop in values:
            if is_secret(name, text[start:stop], in_column=in_column):
                is_json_number = label.quote == '"' and start == joined.end()
                yield SecretSpan(start, stop, name.lstrip("-"), len(values) == 1, is_json_number)
                position = max(position, stop)


def _values(text: str, lines: str, position: int, label: _Label) -> list[tuple[int, int]]:
    """Return the span of the value at `position`; for a list, the span of each string."""
    if opening := _OPENING.match(text, position):
        return _string(text, opening, label)
    if items := list(_items(text, position)):
        return items
    if block := _BLOCK.match(lines, position):
        return [block.span(2)]
    if (label.starts_line or label.quote) and (below := _BELOW.match(lines, position)):
        return [below.span(1)]
    pattern = _bare_pattern(label)
    ahead = lines[position : position + _LOOKED_AT]
    value = _matched(pattern, ahead, 0)
    if len(value) > _LOOKED_AT - 10 and is_secret(label.name, value):
        return [(position, position + len(_matched(pattern, lines, position)))]
    if pattern is _IN_LINE and not value.startswith("{"):
        value = value.rstrip(")]}>:")
    elif others := re.search(r"[; ] ?[A-Za-z][\w ]{0,30}=[^=]|;$", value):
        value = value[: others.start()]  # a connection string goes on
    if _is_code(label, value, ahead) or _is_prose(label, value, ahead):
        return []
    return [(position, position + len(value))]


def _takes_value(label: _Label) -> bool:
    """Whether a value follows. After a space or a comma, one does only in a few places."""
    before, name, quote, joint = label
    if joint == ">":
        return before.endswith("<")
    if joint == ", " or (joint == "," and quote):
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
    if label.quote and label.joint.startswith(","):  # a name and its value, or two columns' names
        is_pair = text.startswith(")", end + 1)
        if not is_pair or text[start:end].replace("_", "").isalpha():
            return []
    return [(start, end)]


def _string_end(text: str, start: int, quote: str) -> int:
    """Return where a string ends. One that was cut short ends at its ellipsis or its line."""
    closing = re.escape(quote)
    if quote in ('"""', "'''"):
        inside = rf"(?s:(?!{closing}).)*"
    else:
        inside = rf"(?:(?!{closing}(?!')|{_CUT}(?:, |[)\]}}]))(?:''|\\.|.))*"
    return start + len(_matched(re.compile(inside), text, start))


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
    if label.joint.startswith("]") or label.before.endswith("self."):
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
    if ":" not in label.joint or label.quote:
        return False
    goes_on = label.joint == ":" or re.match(r" \w", ahead[len(value) :])
    return bool(_SENTENCE.match(value) or (goes_on and value.isalpha() and not label.starts_line))


def _matched(pattern: re.Pattern[str], text: str, position: int) -> str:
    match = pattern.match(text, position)
    return match[0] if match else ""
