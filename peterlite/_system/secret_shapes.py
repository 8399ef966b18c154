"""Find secrets that nobody has declared, by their shape or by their place in a text.

Every search starts from a literal, and looks a bounded way around it or moves on past what it has
read. So the time is linear in the text.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from . import secret_names, secret_tables
from .secret_names import STEM, Found, always_holds_secret, is_placeholder, is_secret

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
        r"jdbc:oracle:\w{1,10}:\w{1,100}/([^\s@]{1,200})@",
    )
]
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


def find(text: str) -> list[Found]:
    """Return every secret that shows by its shape or place, in no order. They may overlap."""
    # The copies keep every position. Marks become placeholders, and a repr's line ends real ones.
    text = MARK.sub(lambda mark: "*" * len(mark[0]), text)
    lines = text.replace("\\r\\n", "\r\r\r\n").replace("\\n", "\r\n").replace("\\t", " \t")
    lower = lines.encode("ascii", "replace").lower().decode()
    found = [*_keys(lines), *_private_keys(lines), *_logins(text)]
    if re.search(STEM, lower):
        found += [*_named(text, lines, lower), *secret_tables.find(lines, lower)]
    return found


def _keys(text: str) -> Iterator[Found]:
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
            yield Found(start.start(), position, name)


def _private_keys(text: str) -> Iterator[Found]:
    """Yield the body of each PEM key, of which the start or the end may be missing."""
    done = 0
    for edge in _PEM.finditer(text):
        if edge[1] == "BEGIN":
            start, body = edge.end(), _matched(_PEM_BODY, text, edge.end())
        else:
            body = _matched(_PEM_BODY_BACKWARD, text[done : edge.start()][::-1], 0)[::-1]
            start = edge.start() - len(body)
        if body:
            yield Found(
                start + len(body) - len(body.lstrip()), start + len(body.rstrip()), "private key"
            )
        done = max(edge.end(), start + len(body))


def _logins(text: str) -> Iterator[Found]:
    """Yield credentials in URLs, in HTTP headers and in commands."""
    for login in _LOGIN.finditer(text):
        part = login.lastgroup or ""
        if part == "token":
            if re.search(r"\d", login[part]):
                yield Found(*login.span(part), "token", is_single=True)
            continue
        # A password may hold @ and /, but an @ after the host belongs to the path or what follows.
        password = re.split(r"@[\w.-]+(?::\d+)?[/,?]", login[part])[0]
        if not is_placeholder(password):
            start = login.start(part)
            yield Found(start, start + len(password), "password", is_single=part == "password")
    for header in _SCHEME.finditer(text):
        is_named = "authorization" in text[max(header.start() - 20, 0) : header.start()].lower()
        if (is_named and header[1][0] not in "{$<*") or secret_names.is_random(header[1]):
            yield Found(*header.span(1), "token", is_single=True)
    for pattern in _OTHER_LOGINS:
        for login in pattern.finditer(text):
            if not is_placeholder(login[1]):
                yield Found(*login.span(1), "password", is_single=True)


def _named(text: str, lines: str, lower: str) -> Iterator[Found]:
    """Yield the values that follow a secret-like name, in any notation."""
    position = 0
    while joined := _NAME_END.search(lower, position):
        position, end = joined.end(), joined.end("rest")
        name = _matched(_NAME_BACKWARD, lines[max(end - 60, 0) : end][::-1], 0)[::-1]
        if not secret_names.kind(name):
            continue
        before = lines[max(end - len(name) - 100, 0) : end - len(name)]
        label = _Label(before, name, joined["quote"] or "", joined["joint"])
        values = _values(text, lines, position, label) if _takes_value(label) else []
        in_column = len(values) > 1 and not re.search(r"(?i)auth|cred", name)
        for start, stop in values:
            if is_secret(name, text[start:stop], in_column=in_column):
                is_json_number = label.quote == '"' and start == joined.end()
                yield Found(start, stop, name.lstrip("-"), len(values) == 1, is_json_number)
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
        return not quote and (is_row or name.startswith("--"))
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
        return bool(label.quote or secret_names.kind(variable))
    is_indented = label.before.endswith("    ")
    return label.joint == " = " and is_indented and bool(secret_names.kind(variable))


def _is_prose(label: _Label, value: str, ahead: str) -> bool:
    """Whether a value without quotes is the rest of a sentence, or of a row of column names."""
    if label.name.startswith("--"):
        return value.startswith("-")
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
