"""Where Bedrock's credentials and region come from."""

from pathlib import Path

import pytest

from peterlite import ConfigError, Provider, complete
from peterlite._models import endpoints

CREDENTIALS = """
[default]
aws_access_key_id = AKIDDEFAULT
aws_secret_access_key = default%secret/0123
[work]
AWS_ACCESS_KEY_ID="AKIDWORK"
aws_secret_access_key=work-secret-0123
aws_session_token=work-token-0123
"""
CONFIG = """
[default]
s3 =
    max_concurrent_requests = 3
[profile work]
region = eu-west-1  # Ireland
[profile sso]
sso_session = corp
"""


@pytest.fixture
def signed(server, monkeypatch):
    (Path.home() / ".aws").mkdir()
    (Path.home() / ".aws/credentials").write_text(CREDENTIALS, "utf-8-sig", newline="\r\n")
    (Path.home() / ".aws/config").write_text(CONFIG, "utf-8-sig")
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.url)
    server.script = lambda seen: "ok"

    def headers(environment, **options):
        for name, value in environment.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        complete("Hi", model=Provider("bedrock", **options).model("a:0"))
        assert server.requests[-1].path == "/model/a%3A0/converse-stream"
        return server.requests[-1].headers

    return headers


KEYS = {"ACCESS_KEY_ID": "AKIDVARIABLE", "SECRET_ACCESS_KEY": "variable-secret-0123"}


@pytest.mark.parametrize(
    ("environment", "options", "key_id", "region"),
    [
        ({}, {}, "AKIDDEFAULT", "us-east-1"),
        ({"PROFILE": "work"}, {}, "AKIDWORK", "eu-west-1"),
        ({**KEYS, "REGION": "ap-south-1"}, {}, "AKIDVARIABLE", "ap-south-1"),
        (KEYS, {"profile": "work", "region": "us-west-2"}, "AKIDWORK", "us-west-2"),
    ],
)
def test_who_signs_and_where(signed, environment, options, key_id, region):
    headers = signed(environment, **options)
    assert headers["authorization"].startswith(f"AWS4-HMAC-SHA256 Credential={key_id}/")
    assert f"/{region}/bedrock/aws4_request" in headers["authorization"]
    assert headers["x-amz-security-token"] == ("work-token-0123" if key_id == "AKIDWORK" else None)


def test_a_bearer_token_comes_first(signed):
    headers = signed({**KEYS, "BEARER_TOKEN_BEDROCK": "bearer-0123456"})
    assert headers["authorization"] == "Bearer bearer-0123456"


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"PROFILE": "sso"}, "export-credentials"),
        ({"ACCESS_KEY_ID": "AKIDALONE"}, "one is missing"),
        ({"REGION": "example.test/"}, "not an AWS region"),
        ({"CONFIG_FILE": __file__}, "cannot be read"),
    ],
)
def test_what_is_wrong_is_named(signed, environment, message):
    with pytest.raises(ConfigError, match=message):
        signed(environment)


def test_the_region_makes_the_address():
    address = endpoints.base_url(Provider("bedrock", region="eu-west-3"))
    assert address == "https://bedrock-runtime.eu-west-3.amazonaws.com"
