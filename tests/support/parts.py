"""Parts that a test needs and a user's machine may lack."""

import os

import pytest


def require(present, reason):
    """Skip the test if the part is missing. In CI, which installs every part, fail it."""
    if present:
        return
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)
