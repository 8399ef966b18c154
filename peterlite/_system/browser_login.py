"""The browser step of an OAuth sign-in, which returns to a loopback address."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import os
import queue
import sys
import webbrowser
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from . import loopback, oauth, terminal
from .oauth import Json, OAuthError

LIFETIME = 600.0  # seconds that a person has to sign in


def random_text() -> str:
    """Return 256 random bits as URL-safe text."""
    return _base64(os.urandom(32))


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Attempt:
    """One sign-in with PKCE, as a context manager: `authorize`, then `exchange`.

    It listens at `redirect_uri` from the start, so that a client can be registered for it.
    """

    def __init__(self, path: str = "/callback", *, port: int = 0) -> None:
        self._path, self._state, self._verifier = path, random_text(), random_text()
        self._answers: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
        self._answer: dict[str, str] = {}
        self._server = loopback.Server(self._handle, port=port, authenticate=lambda request: True)
        self.redirect_uri = self._server.url + path

    def __enter__(self) -> Attempt:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.close()

    def authorize(
        self, server: Json, *, browse: Callable[[str], object] | None = None, **query: Any
    ) -> dict[str, str]:
        """Send the user to the server, and return the query of the redirect back.

        `query` holds `client_id` and perhaps `scope` and `resource`; a None is left out.
        `browse(url)` replaces opening the user's browser.
        """
        endpoint = oauth.require_private(server.get("authorization_endpoint"))
        fields = {name: value for name, value in query.items() if value is not None} | {
            "response_type": "code",
            "redirect_uri": self.redirect_uri,
            "state": self._state,
            "code_challenge": _base64(hashlib.sha256(self._verifier.encode()).digest()),
            "code_challenge_method": "S256",
        }
        (browse or self._invite)(endpoint + ("&" if "?" in endpoint else "?") + urlencode(fields))
        try:
            answer = self._answer = self._answers.get(timeout=LIFETIME)
        except queue.Empty:
            message = f"Nobody signed in within {LIFETIME / 60:g} minutes. Start again."
            raise OAuthError(message, "expired") from None
        if "iss" in answer and answer["iss"] != server.get("issuer", answer["iss"]):
            raise OAuthError(f"The sign-in came back from another server, {answer['iss']!r}.")
        if "error" in answer or not answer.get("code"):
            code = answer.get("error", "")
            why = answer.get("error_description") or code or "no code came back"
            raise OAuthError(terminal.printable(f"The sign-in was refused: {why}."), code)
        return answer

    def exchange(self, server: Json, client: Json, resource: str | None = None) -> Json:
        """Exchange the authorization code for tokens, ready for `save`."""
        proof = {"code": self._answer["code"], "code_verifier": self._verifier}
        grant = {"grant_type": "authorization_code", "redirect_uri": self.redirect_uri}
        return oauth.request_tokens(server, client, resource, **grant, **proof)

    def _take(self, query: dict[str, str]) -> bool:
        is_ours = loopback.same_secret(query.get("state", ""), self._state)
        if is_ours:
            self._answers.put(query)
        return is_ours

    def _handle(self, request: loopback.Request) -> loopback.Response:
        if request.path == self._path and self._take(request.query):
            return loopback.Response(b"You can close this page and go back to peterlite.")
        return loopback.Response(b"This is not the sign-in that peterlite awaits.", status=400)

    def _invite(self, url: str) -> None:
        print(terminal.printable(f"Sign in at:\n\n  {url}\n"), file=sys.stderr, flush=True)
        with contextlib.suppress(webbrowser.Error, OSError):
            if webbrowser.open(url):
                return
        # Over SSH the browser is on another machine, where our loopback address leads nowhere.
        question = "If the last page does not load, paste its address; if it does, press Enter: "
        while (
            self._answers.empty() and terminal.is_present() and (pasted := terminal.ask(question))
        ):
            with contextlib.suppress(ValueError):
                self._take(dict(parse_qsl(urlsplit(pasted).query)))
            question = f"That is not it. Paste the address that starts with {self.redirect_uri}: "
