"""Who may see an artifact: the address carries a token, which a cookie then stands in for."""

from __future__ import annotations

from ..._system.loopback import Refusal, Request, Response, same_secret

_PREFIX = "peterlite_"


class Entrance:
    """Checks each request for the token, which comes in the address and then in a cookie."""

    def __init__(self, token: str) -> None:
        self._token = token
        self._cookie = ""

    def listens_on(self, port: int) -> None:
        """Name the cookie after the server's port."""
        self._cookie = f"{_PREFIX}{port}"  # a browser shares cookies among ports

    def admit(self, request: Request) -> bool:
        """Raise Refusal unless the request has the token, and hide our cookies from the app."""
        request.require_local()
        headers = request.headers
        cookies = [part.strip() for part in headers.get("cookie", "").split(";") if part.strip()]
        headers["cookie"] = "; ".join(x for x in cookies if not x.startswith(_PREFIX))
        given = [request.bearer, request.query.get("token", "")]
        # A page on another port counts as the same site, and may only link here.
        is_own = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        if is_own or headers.get("sec-fetch-dest") == "document":
            given += [x.partition("=")[2] for x in cookies if x.startswith(f"{self._cookie}=")]
        if not any(same_secret(token, self._token) for token in given):
            raise Refusal(401, "unauthorized", "Use the whole address, as artifacts() gives it.")
        return True

    def redirect(self, request: Request) -> Response | None:
        """If the address has the token, return a redirect that moves it to a cookie."""
        if not same_secret(request.query.get("token", ""), self._token):
            return None
        query = "&".join(x for x in request.raw_query.split("&") if not x.startswith("token="))
        place = "/" + request.path.lstrip("/\\")
        if query:
            place += f"?{query}"
        response = Response(status=307, headers={"Location": place})
        response.cookies.append(f"{self._cookie}={self._token}; Path=/; HttpOnly; SameSite=Lax")
        return response
