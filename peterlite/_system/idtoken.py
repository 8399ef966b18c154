"""Checks an OpenID Connect id_token. RS256 only, which needs no more than `pow`."""

from __future__ import annotations

import base64
import hashlib
import time
from typing import Any

from .._core.depth import read_json
from .._core.errors import is_number
from . import oauth
from .oauth import Json, OAuthError

_LEEWAY = 60  # seconds that our clock may be ahead
_SHORTEST_KEY = 256  # bytes
_SHA256_PREFIX = bytes.fromhex("3031300d060960864801650304020105000420")  # RFC 8017, 9.2


def verify(token: Any, server: Json, client_id: str, nonce: str) -> Json:
    """Return an id_token's claims, if `server` signed it with RS256 for this client and nonce."""
    keys = oauth.fetch(server.get("jwks_uri", ""))  # afresh, so a new key is never missed
    try:
        head, body, signature = token.split(".")
        header, claims = read_json(_decode(head)), read_json(_decode(body))
        audience = claims.get("aud")
        checks = {
            "algorithm": header.get("alg") == "RS256",
            "signature": any(
                _signed(key, f"{head}.{body}".encode(), _decode(signature))
                for key in keys["keys"]
                if key.get("kty") == "RSA" and key.get("kid") == header.get("kid")
            ),
            "issuer": claims.get("iss") == server["issuer"],
            "audience": client_id in (audience if isinstance(audience, list) else [audience]),
            "expiry": is_number(claims.get("exp")) and claims["exp"] > time.time() - _LEEWAY,
            "nonce": claims.get("nonce") == nonce,
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        checks = {"form": False}
    for what, passed in checks.items():
        if not passed:
            advice = "Check this machine's clock" if what == "expiry" else "Try again"
            raise OAuthError(f"The sign-in's id_token has a wrong {what}. {advice}.")
    return dict(claims)


def _signed(key: Json, data: bytes, signature: bytes) -> bool:
    """Check an RSA signature by building the padded digest, since parsing one admits forgeries."""
    modulus, exponent = (int.from_bytes(_decode(key[name]), "big") for name in "ne")
    size, number = (modulus.bit_length() + 7) // 8, int.from_bytes(signature, "big")
    if size < _SHORTEST_KEY or len(signature) != size or number >= modulus:
        return False
    digest = b"\0" + _SHA256_PREFIX + hashlib.sha256(data).digest()
    expected = b"\0\1" + digest.rjust(size - 2, b"\xff")
    return pow(number, exponent, modulus).to_bytes(size, "big") == expected


def _decode(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "=" * (-len(text) % 4))
