"""Tell which names and values are secret, and find keys and logins in a text by their shape."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

# Every secret-like name holds one of these, so a search can start from them.
STEM = "pass|psw|pwd|pw\\b|secret|token|key|auth|cred|cookie|sig|pat\\b"
STEM += "|senha|contrase|kennwort|wachtwoord"

_STAGE = r"(?:_(?:\d+|prod|production|dev|test|staging|live|old|new|hash|value|base|plain))*"
_ALWAYS = re.compile(
    r"(?:pass_?(?:words?|wort|wd?|phrase|code)|(?:^|_)(?:ps?wd?)|(?<!top_)(?<!trade_)secret"
    r"|(?:^|_)(?:senha|contrasena|kennwort|wachtwoord|mot_de_passe)"
    r"|(?:api|secret|access|private|account|signing|encryption|master|license|app|auth|client"
    r"|subscription|consumer|service|shared)_?keys?(?:_id|_data)?"
    r"|(?:api|access|refresh|auth|bearer|session|secret|private|bot|github|gitlab|slack)_?tokens?"
    r"|(?:db|database|sql|pg|postgres|redis|mongo|smtp|mail|ftp|ssh|proxy|admin|root|user|^my)"
    r"_?(?:pass|pwd?)"
    rf")(?:_v|_db)?{_STAGE}$"
)
_UNLESS_A_WORD = re.compile(
    rf"(?:token|(?:^|_)(?:pass|auth|authorization|credentials?|creds|secrets)){_STAGE}$"
)
_FACT = r"(?:file|path|dir|url|name|header|env|var|variable|id|policy|type|algo|algorithm|scheme)$"
# As in PASSWORD_READONLY. The last word may name a fact about it, so the value decides.
_IF_MIXED = re.compile(
    rf"(?:^|_)(?:password|passwd|api_?key|secret_key|access_token)_(?!{_FACT})[a-z]+$"
)
# As in SECRET_CRM or PASSWORD_EU_PROD, which are as often ordinary settings.
_IF_STRONG = re.compile(
    r"(?:^|_)(?:password|passwd|api_?key|secret|token)(?!_last_)(?:_[a-z]+|_\d+){0,3}_"
    rf"(?!{_FACT}|(?:by|arn|ref|address|contract|mint)$)[a-z]+$"
)
_IF_RANDOM = re.compile(rf"(?:^|_)(?:key|pat|sig|signature|cookie){_STAGE}$")
_NEVER = re.compile(
    r"(?:^|_)(?:has|have|is|use|needs?|requires?|show|num|n|max|min|per|public|page|next"
    r"|continuation|eos|bos|pad|unk|sep|cls|mask|stop|start|end|first|last|sort|primary|foreign"
    r"|partition|cache)_"
    r"(?:pass[a-z]*|secrets?|token|key)$"
)
_OFTEN_DATA = re.compile(
    r"(?:^|_)(?:(?:work|prior|pre)_auth(?:orization)?|(?:boarding|season)_pass)$"
)
_ROW_KEY = re.compile(
    r"(?:^|_)(?:row|record|hash|surrogate|unique|natural|business|join|group|dedup|idempotency"
    r"|customer|patient|member|employee|order|invoice|product|item|store|event|trip)_key$"
)
# With a number, these are the key of a row, a count or a flag.
_COUNT_OR_ROW_KEY = re.compile(
    r"(?:(?:account|client|service|subscription|consumer|app|master|license)_key|tokens"
    r"|(?:reset|changed?|forgot|forgotten|failed|wrong|invalid|expired|weak)_passwords?)$"
)
_NO_VALUE = re.compile(
    r"(?i:none|null|nil|nan|nat|n/a|<na>|true|false|undefined)|[\W_]*|[xX]{3,}"
    r"|u?int(?:8|16|32|64)|float(?:32|64)|:[a-z_]+|\$\d\d?"  # a column's type, or SQL's parameter
    r"|\$\{.*\}|\$\(.*\)|\$[A-Z_]+|\{\{.*\}\}|<[\w .-]*>|%s|%\(\w+\)s|%[A-Z_]+%"
    r"|\{(?!(?=.*[A-Z])(?=.*[a-z])(?=.*\d))[\w.]*\}"  # a template's field, not ODBC's quotes
    r"|(?:~|\.\.?)?(?:/[a-z_.-]+){2,}/?"  # where a key is kept, not the key
)
_WORD_OR_NUMBER = re.compile(
    r"\W*[^\W\d_]{1,15}(?:'[a-z]+)?\W*|[\d.,:%/+-]{1,11}|[\d.]+\.\d+|0x\w+|.*\s.*"
    r"|(?:[A-Za-z]{1,2}\.){2,4}|\d{1,3}-[a-z]{1,9}|[A-Z]{1,4}(?:-\d{1,8}){1,3}"  # M.D., 3-day, A-1
    r"|[A-Z]{2,6}[-/][A-Z]{2,6}"  # a pair of tickers
    r"|[\^~<>=]{1,2}\d[\d.x]{0,10}"  # a range of versions
    r"|-?\d{1,4}\.\d+(?:e[-+]?\d+|[a-zµ%]{1,3})|\de-\d+"  # 2.5e-06, 12.3ms
    r"|(?i:oauth[12]|saml2|ntlmv2)"  # ways to sign in
)
# One piece, with a letter, and with a digit or a symbol.
_DISTINCTIVE = re.compile(r"(?=.*?[A-Za-z])(?=.*?[^A-Za-z_.-])[^\s*]{6,200}(?<!\.\.\.)(?<!…)")
_STRONG = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[^\s(/.]{8,100}")
# Unlike a product or a tag, a password ends in a symbol, or has digits in several places.
_CHOSEN = re.compile(r"\d[!?$*#@]+$|(?:\d+[A-Za-z]+){2}\d.{2}")
_MEASURE_OR_DATE = re.compile(r"-?\d{1,3}(?:\.\d+(?:e-?\d+)?)?|\d{4}-\d\d-\d\d(?:[ T][\d:.]+)?")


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
    if _OFTEN_DATA.search(words):
        return _IF_STRONG
    kinds = (_ALWAYS, _UNLESS_A_WORD, _IF_RANDOM, _IF_MIXED, _IF_STRONG)
    return next((one for one in kinds if one.search(words)), None)


def _words(name: str) -> str:
    """Return the name in snake case."""
    return "_".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)).lower()


def always_holds_secret(name: str) -> bool:
    """Tell whether any value under this name is a secret, as under `password` but not `key`."""
    return name_kind(name) is _ALWAYS


def names_rows(name: str) -> bool:
    """Tell whether this is the usual name of a table's key, as `CUSTOMER_KEY` is."""
    return bool(_ROW_KEY.search(_words(name)))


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
    if found is _IF_STRONG:
        may_be_data = in_column or "_" not in name or ("token" in name and name.islower())
        return not may_be_data and is_strong(value)
    if found is _UNLESS_A_WORD and not in_column:
        is_setting = re.search(r".(?:[_-]token|Token|_TOKEN|_PASS)$", name) and value.isalpha()
        is_ticker = value.isupper() and len(value) <= 5
        return bool((is_setting and not is_ticker) or not _WORD_OR_NUMBER.fullmatch(value))
    if found is _UNLESS_A_WORD and _STRONG.fullmatch(value) and _CHOSEN.search(value):
        return True
    in_column = in_column or names_rows(name)
    is_variable = name.isupper() and name.endswith("_KEY") and not in_column
    if is_variable and re.fullmatch(r"(?=.*[a-z])(?=.*\d)[A-Za-z\d-]{6,}", value):
        return True
    # Hashes and UUIDs serve as the keys of rows.
    is_hex = re.fullmatch(r"[\da-f-]+|[\dA-F-]+", value.removesuffix("...") if in_column else value)
    is_row_key = name.lower().endswith("key") and is_hex
    if is_row_key and (in_column or "-" in value or (name.islower() and name != "key")):
        return False
    return is_random(value) and not re.search(r"/.*\.[a-z]{2,7}$", value[-100:])  # an object's path


def _is_ordinary(name: str, value: str, in_column: bool) -> bool:
    """Tell whether this is data under a name that has a second meaning, as `AccountKey` has."""
    if name.lower() in ("pw", "pwd", "psw"):  # such as petal width, or a weight
        is_small = in_column and re.fullmatch(r"(?i)\d\d?|[yn]", value)
        return bool(is_small or re.fullmatch(r"(?i)-?\d*\.\d+|yes|no", value))
    if in_column and (value.lower() in ("yes", "no") or _MEASURE_OR_DATE.fullmatch(value)):
        return True  # as under reuse_password, or in a table of words' counts
    is_in_keys = in_column and name.lower().endswith("key")
    is_code = is_in_keys and re.fullmatch(r"[A-Z\d_-]{1,12}|[A-Z]{1,5}(?:[-_]\d{1,8}){1,3}", value)
    is_number = re.fullmatch(r"-?\d{1,10}(?:\.\d+)?", value)
    label = (
        r"[A-Za-z ]{1,12}|(?:[A-Z][a-z]+ ){1,4}[A-Z][a-z]+"
        if in_column
        else r"[a-z_]+_(?:id|key|name|code)"
    )
    is_label = re.fullmatch(label, value)
    return bool((is_code or is_number or is_label) and _COUNT_OR_ROW_KEY.search(_words(name)))


def is_placeholder(value: str) -> bool:
    """Tell whether this stands for a value that is absent or elsewhere, as `${PASSWORD}` does."""
    return len(value) < 200 and bool(_NO_VALUE.fullmatch(value))


def is_distinctive(value: str) -> bool:
    """Tell whether a value is unlike any word, name or number, and so means the secret anywhere."""
    return bool(_DISTINCTIVE.fullmatch(value))


def is_strong(value: str) -> bool:
    """Tell whether a value looks generated, or has 8 characters that mix cases and digits."""
    return is_random(value) or bool(_STRONG.fullmatch(value))


def is_random(value: str) -> bool:
    """Tell whether a value looks generated: long, and mixing digits and letter cases."""
    start = value[:100]
    if not re.fullmatch(r"(?!0x)[\w+/=.~%;-]{16,}", start, re.ASCII):
        return False
    switches = re.findall(r"\d(?=[A-Za-z])|[A-Za-z](?=\d)|[a-z](?=[A-Z][^a-z])", start)
    return len(switches) >= 4


MARK = re.compile(r"\[secret:[^][\n]{1,100}\]")

CUT = r"(?:\.\.\.|…)"
_KEY_REST = re.compile(r"[\w-]*", re.ASCII)
_KEY_REST_IN_PARTS = re.compile(r"[\w-]*(?:[./][\w-]+)*", re.ASCII)


class _KeyFormat(NamedTuple):
    """A well-known kind of key: what it starts with, and what follows."""

    name: str
    start: str
    least: int  # characters of the rest
    rest: re.Pattern[str] = _KEY_REST
    is_in_capitals: bool = False  # and digits, exactly `least` of them


_FORMATS = (
    _KeyFormat("API key", r"sk-|gsk_|xai-|pplx-|csk-|r8_|nvapi-|tvly-", 20),
    _KeyFormat("API key", r"lsv2_pt_|lsv2_sk_|pcsk_|sb_secret_|ntn_|ATATT3|dckr_pat_", 24),
    _KeyFormat("Stripe key", r"sk_live_|sk_test_|rk_live_|rk_test_|whsec_", 16),
    _KeyFormat("GitHub token", r"ghp_|gho_|ghu_|ghs_|ghr_|github_pat_", 30),
    _KeyFormat("GitLab token", r"glpat-", 20),
    _KeyFormat("Slack token", r"xox[abeprs]-|xapp-", 10),
    _KeyFormat("Google key", r"AIza|GOCSPX-|ya29\.", 24),
    _KeyFormat("AWS key", r"AKIA|ASIA", 16, is_in_capitals=True),
    _KeyFormat("token", r"hf_|npm_|pypi-|dop_v1_|shpat_|dapi|hvs\.|AGE-SECRET-KEY-", 30),
    _KeyFormat("SendGrid key", r"SG\.[\w-]{22}\.", 30),
    _KeyFormat("Airtable token", r"pat[A-Za-z\d]{14}\.", 64),
    _KeyFormat("Mapbox token", r"sk\.(?=eyJ)", 30, _KEY_REST_IN_PARTS),
    _KeyFormat("JWT", r"eyJ[\w-]{10,400}\.(?=eyJ)", 10, _KEY_REST_IN_PARTS),
    _KeyFormat("webhook", r"hooks\.slack\.com/services/", 20, _KEY_REST_IN_PARTS),
    _KeyFormat("webhook", r"discord\.com/api/webhooks/", 20, _KEY_REST_IN_PARTS),
    _KeyFormat("webhook", r"/IncomingWebhook/", 32, _KEY_REST_IN_PARTS),
)
_KEY_START = re.compile("|".join(one.start for one in _FORMATS), re.ASCII)
_UNLIKE_WORDS = re.compile(r"[a-zA-Z\d]{16}|\d{9}|\d[a-zA-Z]+\d|[a-z][A-Z][^a-z]")
_PEM = re.compile(r"-----(BEGIN|END) [A-Z\d ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_PEM_BODY = re.compile(
    r"""(?:[\s"',]{0,80}(?:(?:Proc-Type|DEK-Info|Version|Comment): [^\n]{0,80}|[\w+/=]{16,}"""
    rf"|[\w+/=]{{1,15}}(?=\s{{0,80}}(?:-----END|=|{CUT}))))+",
    re.ASCII,
)
_PEM_BODY_BACKWARD = re.compile(r"\s*[\w+/=]+(?:\s+[\w+/=]{40,})+", re.ASCII)
# The start of a key whose lines may each follow something else, such as a line number.
_KEY_HEADER = re.compile(r"-----BEGIN [A-Z\d ]{0,20}PRIVATE KEY[A-Z -]{5,11}|Private-Lines: \d+")
_KEY_LINE = re.compile(
    r"""[\r"',)\]]{0,9}\n[^\n]{0,120}?(?<![A-Za-z\d+/])"""
    r"""([A-Za-z\d+/=]{40,100}|[A-Za-z\d+/=]{4,39}(?=[\r"',)\]]{0,9}\n.{0,120}(?:-----END|-MAC:)))"""
    r"""(?=[\r\n"']|\Z)"""
)
_LOGIN = re.compile(
    r"""://(?:[^\s/:"'<>]{0,200}:(?!\d+[/?,])(?P<password>(?:(?!://)[^\s"<>]){1,300})@"""
    r"|(?P<token>[\w-]{20,200})@"
    rf"""|[\w.%+-]{{0,200}}:(?!\d+(?:/|{CUT}))(?P<cut>[^\s@"'<>]{{1,200}}?)(?={CUT}))"""
)
_SCHEME = re.compile(r"(?:Bearer|bearer|Basic|Token) ([^\s\"'\\,)}`]{3,})")
# A command's argument, which in quotes may hold spaces.
_ARGUMENT = r"""["']?((?<=["'])\w[^"'\n]{0,200}(?=["'])|[^\s"']+)"""
_SECOND_ARGUMENT = r"""[^,()\n]{1,100}, ?["']([^"'\n]{1,200})["']"""  # of a call, if it is a string
# Logins in .netrc, in commands, in SQL, and in the addresses of Oracle. Each is compiled and
# searched for only in a text that has one of its cues, in any letter case.
_OTHER_LOGINS = {
    ("login ",): r"login \S{1,100}\s{1,20}password ([^\s\"']+)",
    ("curl ",): r"curl (?:[^\n]|\\\r*\n){0,200}?(?:-u|--user) [\"']?[^\s:]{1,100}:([^\s\"']+)",
    ("mysql",): r"mysql(?:dump|admin)? (?:[^\n|;&]{0,200}? )?-p" + _ARGUMENT,
    ("sshpass",): r"sshpass -p ?" + _ARGUMENT,
    ("docker", "mongosh"): r"(?:docker login|mongosh) (?:[^\n|;&]{0,200}? )?-p " + _ARGUMENT,
    ("redis-cli",): r"redis-cli (?:[^\n|;&]{0,200}? )?-a " + _ARGUMENT,
    ("sqlcmd", "bcp"): r"(?:sqlcmd|bcp) [^\n|;&]{0,200}?-P ?" + _ARGUMENT,
    ("auth(",): r"(?:Basic|Digest|Ntlm)Auth\(" + _SECOND_ARGUMENT,
    (".login(",): r'\.login\((?!(?:self\.)?request,|"Login")' + _SECOND_ARGUMENT,
    ("oracle", "sqlplus"): (
        r"""(?:[Oo]racle(?:db)?\.connect\(["']|sqlplus )\w{1,100}/([^\s@"']{1,200})@"""
    ),
    # These drivers take the password by position, after the user or after the host and user.
    (".connect(", "ftp", "getconnection("): (
        r"(?:[Oo]racle(?:db)?\.connect\("
        r"|(?:(?:m[sy]sql|MySQLdb)\.connect|FTP(?:_TLS|Host)?|DriverManager\.getConnection)"
        r"\([^,()\n]{1,200},)" + _SECOND_ARGUMENT
    ),
    ("azure.",): (
        r"""azure\.account\.key[\w.-]{0,200}["'\s,=:]{1,20}([A-Za-z\d+/]{40,200}={0,2})"""
    ),
    ("identified by", "password '"): (
        r"(?:IDENTIFIED BY|identified by|PASSWORD|with password) '([^'\n]{1,200})'"
    ),
    ("auth",): r"""auth ?= ?\(["'][^"'\n]{1,100}["'], ?["']([^"'\n]{1,200})["']\)""",
    ("securestring",): (
        r"""ConvertTo-SecureString (?:-String )?["']([^"'$\n][^"'\n]{0,200})["']"""
    ),
    ("aws configure",): (
        r"""aws configure set aws_(?:secret_access_key|session_token) ["']?([\w/+=]{20,2000})"""
    ),
    ("_key(",): r"""(?:api|set)_key\(["']([\da-f]{32,64})["']""",
    ("@tcp", "@unix"): r":([^\s:/\"']{1,200})@(?:tcp[46]?|unix)\(",  # Go's, for MySQL
    # A line of .pgpass: host:port:database:user:password
    (":54", ":64", ":*:"): (
        r":(?:[56]4\d\d|\*):(?:\*|[A-Za-z_][\w-]{0,63}):"
        r"[A-Za-z_*][\w@.-]{0,63}:([^\s:\"'\\]+)(?![^\s\"'\\])"
    ),
    ("id=",): r"[?&](?:appid|APPID|app_id)=([\da-f]{32})\b",  # the key of several weather services
    (":aa",): r":(?<=\d{8}:)(AA[\w-]{33})(?![\w-])",  # a Telegram bot's token
    ("cookie",): (
        r"""(?i)cookie(?::|s ?= ?\{)[^\n]{0,500}?sess(?:ion)?_?(?:id)?(?:=|["']: ?["'])"""
        r"(?=[a-z%._-]{0,50}\d)([\w%.-]{16,500})"
    ),
    ("jdbc:",): r"jdbc:oracle:\w{1,10}:\w{1,100}/([^\s@]{1,200})@",
}


def find(text: str, lines: str) -> list[SecretSpan]:
    """Return the secrets that their shape gives away. `lines` has real line ends for a repr's."""
    return [*_keys(lines), *_private_keys(lines), *_key_lines(lines), *_logins(text)]


def _keys(text: str) -> Iterator[SecretSpan]:
    """Yield keys in well-known formats, whole or cut short."""
    position = 0
    while start := _KEY_START.search(text, position):
        position = start.end()
        before = text[max(start.start() - 1, 0) : start.start()]
        if before.isascii() and before.isalnum():
            continue
        prefix = text[start.start() : position + 3]
        kind = next(one for one in _FORMATS if re.match(one.start, prefix))
        rest = matched(kind.rest, text, position)
        position += len(rest)
        is_cut = len(rest) >= 4 and text.startswith(("...", "…"), position)
        if kind.is_in_capitals:
            is_key = rest.isalnum() and rest.isupper() and (is_cut or len(rest) == kind.least)
        elif is_cut:
            is_key = bool(re.search(r"[A-Z\d]", rest))
        else:
            is_key = len(rest) >= kind.least and bool(_UNLIKE_WORDS.search(rest[:100]))
        if is_key:
            yield SecretSpan(start.start(), position, kind.name)


def _private_keys(text: str) -> Iterator[SecretSpan]:
    """Yield the body of each PEM key, of which the start or the end may be missing."""
    done = 0
    for edge in _PEM.finditer(text):
        if edge[1] == "BEGIN":
            start, body = edge.end(), matched(_PEM_BODY, text, edge.end())
        else:
            body = matched(_PEM_BODY_BACKWARD, text[done : edge.start()][::-1], 0)[::-1]
            start = edge.start() - len(body)
        if body:
            yield SecretSpan(
                start + len(body) - len(body.lstrip()), start + len(body.rstrip()), "private key"
            )
        done = max(edge.end(), start + len(body))


def _key_lines(text: str) -> Iterator[SecretSpan]:
    """Yield the lines of a PuTTY key, or of a PEM key that is shown with something before each."""
    for header in _KEY_HEADER.finditer(text):
        position = header.end()
        while line := _KEY_LINE.match(text, position):
            yield SecretSpan(*line.span(1), "private key")
            position = line.end()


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
    lower = text.lower()
    for pattern in {_OTHER_LOGINS[cues] for cues in _OTHER_LOGINS for cue in cues if cue in lower}:
        for login in re.finditer(pattern, text):
            if not is_placeholder(login[1]):
                yield SecretSpan(*login.span(1), "password", is_single=True)


def matched(pattern: re.Pattern[str], text: str, position: int) -> str:
    """Return what the pattern matches at `position`, or ""."""
    match = pattern.match(text, position)
    return match[0] if match else ""
