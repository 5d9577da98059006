import base64
import pickle
import traceback

import pytest

from evalray import ModelError, UsageError, get_model
from evalray.core import secrets
from tests.support.endpoint import Endpoint, Response, failure, in_turn

KEY = "sk-test-0123456789abcdef"


@pytest.fixture(autouse=True)
def _no_known_secrets(monkeypatch):
    monkeypatch.setattr(secrets, "_registered", {})


def test_only_the_hosted_service_needs_a_key():
    with pytest.raises(UsageError, match="Set OPENAI_API_KEY"):
        get_model("openai/x").check()
    with Endpoint() as server:
        model = get_model("openai/x", base_url=server.url)
        model.check()
        model.generate_sync("a")
    assert "Authorization" not in server.headers[0]


def test_a_key_from_the_environment_is_sent_but_never_pickled(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\r\n")
    with Endpoint() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        model = get_model("openai/x")
        model.generate_sync("a")
    assert server.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert KEY.encode() not in pickle.dumps(model)


def test_a_named_variable_is_the_only_one_read(scope, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another-host")
    with Endpoint() as server:
        model = get_model("openai/x", base_url=server.url, api_key_env="GATEWAY_LOGIN")
        with pytest.raises(ModelError, match="not set"):
            model.generate_sync("a")
        monkeypatch.setenv("GATEWAY_LOGIN", KEY)
        model.generate_sync("a")
    assert [kind for kind, _ in scope.stops] == ["usage"]
    assert [headers["Authorization"] for headers in server.headers] == [f"Bearer {KEY}"]
    assert secrets.redact(KEY) == "[redacted]"


def test_a_given_key_is_hidden_also_in_the_process_that_unpickles_it():
    model = get_model("openai/x", api_key=KEY)
    assert KEY not in f"{model!r} {vars(model)} {model.identity()} {model.endpoint}"
    shipped = pickle.dumps(model)
    secrets._registered.clear()
    pickle.loads(shipped).check()
    assert secrets.redact(KEY) == "[redacted]"


@pytest.mark.parametrize("key", [KEY, "hunter2"])
@pytest.mark.parametrize("status", [400, 401, 500])
def test_a_key_that_the_server_echoes_is_in_no_error(key, status):
    echoing = in_turn(failure(status, f"Bad: {key}.\x1b[2J"))
    with Endpoint(echoing) as server, pytest.raises(ModelError) as caught:
        get_model("openai/x", base_url=server.url, api_key=key).generate_sync("a")
    shown = "".join(traceback.format_exception(caught.value))
    assert "Bad: [redacted]" in shown
    assert key not in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": f"{KEY}\nX-Other: 1"},
        {"api_key": [KEY]},
        {"api_key_env": KEY},
        {"apikey": KEY},
        {"base_url": f"me:{KEY}@host"},
    ],
)
def test_a_key_given_wrongly_is_refused_without_being_shown(options):
    with pytest.raises(UsageError) as caught:
        get_model("openai/x", **options).check()
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_a_password_and_a_query_in_the_url_are_sent_but_not_shown(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with Endpoint() as server:
        model = get_model("openai/x", base_url=server.url.replace("://", "://me:pw@") + "?code=abc")
        model.generate_sync("a")
    assert server.headers[0]["Authorization"] == "Basic " + base64.b64encode(b"me:pw").decode()
    assert server.targets == ["/v1/chat/completions?code=abc"]
    assert model.endpoint.url == server.url


def test_a_redirect_is_reported_and_not_followed():
    with Endpoint() as elsewhere:
        moved = Response(307, headers={"Location": f"{elsewhere.url}/chat/completions"})
        with Endpoint(in_turn(moved)) as server, pytest.raises(ModelError, match="redirects to"):
            get_model("openai/x", base_url=server.url, api_key=KEY).generate_sync("a")
    assert elsewhere.requests == []


def test_the_environment_s_proxy_is_used_except_for_localhost(monkeypatch):
    monkeypatch.setenv("no_proxy", "unrelated.invalid")
    with Endpoint() as proxy, Endpoint() as local:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        get_model("openai/x", base_url="http://model.invalid/v1").generate_sync("far")
        get_model("openai/x", base_url=local.url).generate_sync("near")
    assert [headers["Host"] for headers in proxy.headers] == ["model.invalid"]
    assert len(local.requests) == 1
