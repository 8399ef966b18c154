"""Signature Version 4, with credentials from the environment or the profile files only."""

from __future__ import annotations

import configparser
import hashlib
import hmac
import os
import posixpath
import re
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from .._core.errors import ConfigError
from .._system import files, secrets

_ALGORITHM = "AWS4-HMAC-SHA256"
_FIELDS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}


class Credentials(NamedTuple):
    """An AWS access key, with its session token if it has one."""

    key_id: str
    secret: str
    token: str = ""


def credentials(profile: str | None) -> Credentials | None:
    """Find AWS credentials. As in Amazon's tools, a named profile outranks the variables."""
    found = Credentials(*(os.environ.get(name.upper(), "").strip() for name in _FIELDS))
    if profile or not (found.key_id or found.secret):
        name, section = _profile(profile)
        found = Credentials(*(section.get(field, "") for field in _FIELDS))
        # Keys beside a role are only for assuming it: using them would act as someone else.
        if "role_arn" in section or (name != "default" and not found.key_id):
            raise ConfigError(
                f"The AWS profile {name!r} is missing or holds no keys to use directly. For SSO "
                "or a role, set the variables that `aws configure export-credentials --format env` "
                "prints."
            )
    if bool(found.key_id) != bool(found.secret):
        raise ConfigError(
            "AWS needs both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; one is missing."
        )
    for field, value in zip(_FIELDS, found, strict=True):
        secrets.remember(field.upper(), value)
    return found if found.key_id else None


def region(given: str | None, profile: str | None, url: str = "") -> str:
    """Return the region: the given one, else the address's, a variable's or the profile's."""
    in_host = re.search(r"\.([a-z]{2}(?:-[a-z]+)+-\d+)\.", urlsplit(url).hostname or "")
    if in_host and not given:
        given = in_host[1]
    found = given or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    found = (found or _profile(profile)[1].get("region") or "us-east-1").strip()
    if not re.fullmatch("[a-z0-9-]+", found):  # it becomes part of a host's name
        raise ConfigError(f"{found!r} is not an AWS region. Set AWS_REGION to one like us-east-1.")
    return found


def _profile(name: str | None) -> tuple[str, dict[str, str]]:
    name = name or os.environ.get("AWS_PROFILE") or "default"
    found: dict[str, str] = {}
    for variable, usual in _FILES.items():
        path = Path(os.path.expanduser(os.environ.get(variable) or usual))
        parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
        try:
            parser.read_string(files.decode(path.read_bytes(), path))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, configparser.Error) as error:  # its text could quote a key
            raise ConfigError(f"{path} cannot be read ({type(error).__name__}).") from None
        for section in parser.sections():
            if section.split() in (name.split(), ["profile", *name.split()]):
                found |= {key: value.strip("\"'") for key, value in parser[section].items()}
    return name, found


def signed(
    url: str, headers: Mapping[str, str], body: bytes, who: Credentials, region: str
) -> dict[str, str]:
    """Return `headers` with the signature of a POST to Bedrock."""
    parts = urlsplit(url)
    added = {"host": parts.netloc, "x-amz-date": time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())}
    if who.token:
        added["x-amz-security-token"] = who.token
    covered = {**added, **{k: v for k, v in headers.items() if k.startswith(("x-amz", "content"))}}
    request = canonical("POST", parts.path, parts.query, covered.items(), body)
    scope = added["x-amz-date"], region, "bedrock"
    return {**headers, **added, "authorization": authorization(request, who, *scope)}


def canonical(
    method: str, path: str, query: str, headers: Iterable[tuple[str, str]], body: bytes
) -> str:
    """Return the canonical request. `path` is as sent, so its escapes are encoded again."""
    tidy = posixpath.normpath("/" + path.lstrip("/"))
    if path.endswith("/") and tidy != "/":
        tidy += "/"
    pairs = sorted(
        tuple(quote(unquote(side), safe="") for side in pair.partition("=")[::2])
        for pair in query.split("&")
        if pair
    )
    values: dict[str, list[str]] = {}
    for name, value in headers:
        values.setdefault(name.lower(), []).append(" ".join(value.split()))
    lines = [method, quote(tidy), "&".join(map("=".join, pairs))]
    lines += [f"{name}:{','.join(values[name])}" for name in sorted(values)]
    return "\n".join([*lines, "", ";".join(sorted(values)), hashlib.sha256(body).hexdigest()])


def authorization(request: str, who: Credentials, moment: str, region: str, service: str) -> str:
    """Return the Signature Version 4 header for a canonical request."""
    scope = (moment[:8], region, service, "aws4_request")
    text = [_ALGORITHM, moment, "/".join(scope), hashlib.sha256(request.encode()).hexdigest()]
    key = f"AWS4{who.secret}".encode()
    for part in (*scope, "\n".join(text)):
        key = hmac.digest(key, part.encode(), "sha256")
    names = request.split("\n")[-2]
    return (
        f"{_ALGORITHM} Credential={who.key_id}/{'/'.join(scope)}, "
        f"SignedHeaders={names}, Signature={key.hex()}"
    )
