"""Small apps, and a client for the artifacts that a test has started."""

import http.client
from urllib.parse import urlsplit

import pytest

from peterlite._features.artifacts import publishing, versions

PAGE = {"index.html": "<h1>Café</h1>"}
TOTAL = """\
def app(environ, start_response):
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [str(sum(xs)).encode()]
"""


@pytest.fixture(autouse=True)
def no_apps_left():
    yield
    publishing.stop_all()
    if versions._temporary.cache_info().currsize:
        versions._temporary().cleanup()
    versions._temporary.cache_clear()


def token(url):
    return url.partition("token=")[2]


def fetch(url, path="/", *, method="GET", body=None, signed=True, **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=20)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    try:
        bearer = {"Authorization": f"Bearer {token(url)}"} if signed else {}
        connection.request(method, path, body, bearer | headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        return response
    finally:
        connection.close()


def is_served(url):
    try:
        return fetch(url).status == 200  # another test's server may have got the port
    except (OSError, http.client.HTTPException):
        return False
