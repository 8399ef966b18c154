"""A loopback OAuth server that checks PKCE, rotates refresh tokens and signs real id_tokens."""

import base64
import functools
import hashlib
import itertools
import json
import os
import time
import urllib.request
from urllib.parse import parse_qsl, urlencode

from peterlite._system import loopback

CHATGPT_SCOPE = "openid profile email offline_access resource.invoke chatgpt.tokens.use.direct"


def b64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


@functools.cache
def rsa_key(name, bits=2048):
    from cryptography.hazmat.primitives.asymmetric import rsa

    return rsa.generate_private_key(65537, bits)


def jwk(name, bits=2048):
    numbers = rsa_key(name, bits).public_key().public_numbers()
    modulus, exponent = numbers.n.to_bytes(bits // 8, "big"), numbers.e.to_bytes(3, "big")
    return {"kty": "RSA", "kid": name, "n": b64(modulus), "e": b64(exponent)}


def jwt(claims, key="first", bits=2048, **header):
    """Signed by the cryptography package, which shares no code with the verifier."""
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import padding

    parts = [{"alg": "RS256", "kid": key, **header}, claims]
    text = ".".join(b64(json.dumps(part).encode()) for part in parts)
    signature = rsa_key(key, bits).sign(text.encode(), padding.PKCS1v15(), hashes.SHA256())
    return f"{text}.{b64(signature)}"


def visit(url):
    """A browser whose person agrees at once."""
    with urllib.request.urlopen(url, timeout=30) as page:
        return page.read()


class Issuer:
    """`faults[path]` is a list of (status, body) to answer first; `routes` adds paths."""

    def __init__(self):
        self._server = loopback.Server(self._handle, authenticate=lambda request: True)
        self.url = self._server.url
        self.metadata = {
            "issuer": self.url,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "revocation_endpoint": f"{self.url}/revoke",
            "registration_endpoint": f"{self.url}/register",
            "jwks_uri": f"{self.url}/keys",
        }
        self.seen, self.faults, self.issued = [], {}, []
        self.callback, self.claims, self.reply, self.header = {}, {}, {}, {}
        self.access, self.refresh, self._codes = set(), set(), {}
        self._clients = itertools.count(1)
        self.routes = {
            "/.well-known/openid-configuration": lambda request, fields: self.metadata,
            "/keys": lambda request, fields: {"keys": [jwk("first")]},
            "/register": lambda request, fields: {"client_id": "registered", **self.reply},
            "/authorize": self._authorize,
            "/token": self._token,
            "/revoke": lambda request, fields: self.refresh.discard(fields["token"]) or {},
        }

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._server.close()

    def sent(self, path):
        return [fields for where, fields, headers in self.seen if where == path]

    def _handle(self, request):
        is_json = request.body.startswith(b"{")
        fields = request.json() if is_json else dict(parse_qsl(request.body.decode()))
        fields |= request.query
        self.seen.append((request.path, fields, request.headers))
        if self.faults.get(request.path):
            answer = self.faults[request.path].pop(0)
        else:
            answer = self.routes.get(request.path, lambda *_: (404, {}))(request, fields)
        if isinstance(answer, loopback.ServerResponse):
            return answer
        status, body = answer if isinstance(answer, tuple) else (200, answer)
        return loopback.json_response(body, status=status)

    def _authorize(self, request, fields):
        code = os.urandom(8).hex()
        back = {"code": code, "state": fields["state"]}
        if fields["client_id"] == "dynamic_agent_client":
            back["client_id"] = f"oaiapp_{next(self._clients)}"
        self._codes[code] = fields | back
        back = {name: value for name, value in (back | self.callback).items() if value}
        location = f"{fields['redirect_uri']}?{urlencode(back)}"
        return loopback.ServerResponse(status=302, headers={"Location": location})

    def _token(self, request, fields):
        if fields["grant_type"] == "refresh_token":
            if fields["refresh_token"] not in self.refresh:
                return 400, {"error": {"code": "refresh_token_reused", "message": "Used before."}}
            self.refresh.remove(fields["refresh_token"])
            return self._issue({})
        asked = self._codes.pop(fields["code"], {})
        challenge = b64(hashlib.sha256(fields["code_verifier"].encode()).digest())
        expected = fields | {"code_challenge": challenge, "code_challenge_method": "S256"}
        same = ("code_challenge", "code_challenge_method", "redirect_uri", "resource", "client_id")
        if any(asked.get(name) != expected.get(name) for name in same):
            return 400, {"error": "invalid_grant"}
        if "nonce" not in asked:
            return self._issue({})
        claims = {
            "iss": self.url,
            "aud": [asked["client_id"]],
            "exp": time.time() + 3600,
            "nonce": asked["nonce"],
            "sub": "user-1",
            "email": "user@example.com",
            "https://api.openai.com/auth": {"chatgpt_plan_type": "plus"},
        }
        token = jwt(claims | self.claims, **self.header)
        return self._issue({"id_token": token, "scope": asked["scope"]})

    def _issue(self, more):
        access, refresh = f"at-{os.urandom(16).hex()}", f"rt-{os.urandom(16).hex()}"
        self.access.add(access)
        self.refresh.add(refresh)
        self.issued += [access, refresh, *filter(None, [more.get("id_token")])]
        tokens = {"access_token": access, "refresh_token": refresh, "expires_in": 3600}
        return tokens | more | self.reply
