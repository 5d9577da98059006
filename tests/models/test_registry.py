import pickle

import pytest

from evalray import UsageError, get_model
from evalray.core.scope import Endpoint as Limits
from tests.support.endpoint import Endpoint


def test_without_a_name_the_cell_s_model_comes_before_the_environment_s(scope, monkeypatch):
    with pytest.raises(UsageError, match="--model"):
        get_model()
    monkeypatch.setenv("EVALRAY_MODEL", "openai/fallback")
    assert get_model().name == "openai/fallback"
    scope.model = get_model("openai/cell", top_p=0.5)
    assert get_model() is scope.model
    assert get_model(temperature=0).identity()["settings"] == {"top_p": 0.5, "temperature": 0}
    assert scope.model.identity()["settings"] == {"top_p": 0.5}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("gpt-4o", "write 'openai/gpt-4o'"),
        ("Qwen/Qwen3-8B", "no provider 'Qwen'.*write 'openai/Qwen/Qwen3-8B'"),
        ("openai/", "provider/name"),
        ("", "provider/name"),
        (7, "int"),
    ],
)
def test_a_bad_name_says_how_to_write_it(name, words):
    with pytest.raises(UsageError, match=words):
        get_model(name)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"temprature": 0}, 'Did you mean "temperature"'),
        ({"top_k": 5}, "extra_body"),
        ({"max_tokens": 0}, "max_tokens is 0"),
        ({"temperature": float("nan")}, "temperature is nan"),
        ({"extra_body": {"stream": True}}, '"stream"'),
        ({"base_url": "localhost:8000/v1"}, "http://localhost:8000/v1"),
        ({"base_url": "http://localhost:port"}, "not an HTTP address"),
    ],
)
def test_a_bad_option_is_refused_with_the_way_out(options, words):
    with pytest.raises(UsageError, match=words):
        get_model("openai/x", **options)


def test_identity_holds_what_changes_answers_and_nothing_else():
    plain = get_model("openai/x", temperature=0)
    moved = get_model(plain, base_url="http://127.0.0.1:1", api_key="k", max_concurrency=2, label="b")
    assert moved.identity() == {"name": "openai/x", "revision": None, "settings": {"temperature": 0.0}}
    assert (plain.label, moved.label) == ("openai/x", "b")
    for change in ({"temperature": 1}, {"revision": 2}, {"extra_body": {"top_k": 1}}):
        assert get_model(plain, **change).identity() != plain.identity()


def test_limits_and_prices_reach_the_engine():
    given = {"max_concurrency": 1, "requests_per_minute": 2, "tokens_per_minute": 3}
    given |= {"input_price": 4, "output_price": 5}
    assert get_model("openai/x", **given).endpoint == Limits("openai/x", "https://api.openai.com/v1", **given)


@pytest.mark.parametrize("typed", ["{}", "{}/", " {}\n", "{}/chat/completions"])
def test_the_base_url_is_taken_as_people_type_it(monkeypatch, typed):
    with Endpoint() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", typed.format(server.url))
        model = get_model("openai/x")
        assert model.endpoint.url == server.url
        assert model.generate_sync("a").text == "a"


def test_the_base_url_travels_with_the_model_or_else_comes_from_the_worker(monkeypatch):
    undecided = get_model("openai/x")
    assert undecided.endpoint.url == "https://api.openai.com/v1"
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/driver")
    shipped = pickle.dumps([get_model("openai/x"), undecided])
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/worker")
    urls = [model.endpoint.url for model in pickle.loads(shipped)]
    assert urls == ["http://127.0.0.1:1/driver", "http://127.0.0.1:1/worker"]
