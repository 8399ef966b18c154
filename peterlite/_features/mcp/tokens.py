"""The OAuth token that goes with a server's requests, once its user has signed in."""

from __future__ import annotations

import re

from ..._system import credentials, oauth
from .address import is_private


def stored_as(url: str) -> str:
    """Return the key of a URL's token. It is not the name, which could move to another server."""
    return "mcp:" + re.sub(r"[?#].*", "", url)


def challenge(header: str) -> dict[str, str]:
    """Parse the parameters of a WWW-Authenticate header."""
    pairs = re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]*))', header)
    return {name.lower(): quoted or bare for name, quoted, bare in pairs}


class Tokens:
    """Supplies and renews the OAuth token of one server."""

    def __init__(self, url: str, name: str) -> None:
        self._key, self._name, self._is_private = stored_as(url), name, is_private(url)

    def current(self) -> str:
        """Return the token, or "" if there is none or it cannot be sent safely."""
        return (oauth.access_token(self._key) or "") if self._is_private else ""

    def renew(self, rejected: str) -> bool:
        """Replace a rejected token, and tell whether that worked."""
        return bool(rejected and oauth.access_token(self._key, rejected=rejected))

    def advice(self, status: int, header: str) -> str:
        """Return advice for a refusal, and note any missing scope for the next sign-in."""
        asked = challenge(header)
        if status != 401 and asked.get("error") != "insufficient_scope":
            return ""
        if asked.get("scope") and credentials.read(self._key):
            with credentials.editing(self._key) as entry:
                wanted = f"{entry.get('wanted_scope', '')} {asked['scope']}".split()
                entry["wanted_scope"] = " ".join(dict.fromkeys(wanted))
        return (
            f". Give it a token, or sign in: `peterlite login {self._name}` for a configured "
            "server, login(server) for one made in code"
        )
