import pytest

from evalray.core.errors import UsageError
from evalray.sandbox.base import SandboxError, SandboxSpec
from evalray.sandbox.session import current_sandbox


def test_settings_may_be_written_as_in_yaml():
    given = {"kind": "docker", "memory": "1GiB", "max_output": "2kB", "env": {"N": 1}, "read_only": "/data"}
    expected = SandboxSpec("docker", memory=2**30, max_output=2000, env={"N": "1"}, read_only=("/data",))
    assert SandboxSpec.of(given) == expected


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("bublewrap", 'Did you mean "bubblewrap"'),
        (True, "a name or a mapping"),
        ({"memory": "1GiB"}, "`kind` is missing"),
        ({"kind": "local", "netwrok": True}, 'Did you mean "network"'),
        ({"kind": "local", "memory": 512}, "Give a unit"),
        ({"kind": "local", "processes": "many"}, "`processes` cannot be 'many'"),
        ({"kind": "local", "read_only": ["data"]}, "is relative"),
    ],
)
def test_bad_settings_are_explained(given, cause):
    with pytest.raises(UsageError, match=cause):
        SandboxSpec.of(given)


def test_a_case_without_a_sandbox_is_not_given_the_local_one():
    with pytest.raises(SandboxError, match="has no sandbox"):
        current_sandbox()
