import shutil

import pytest

from tests.builtin.harness import Suite
from tests.support.parts import require


@pytest.fixture
def suite(serve):
    require(shutil.which("bwrap"), "bubblewrap is not installed")
    suite = Suite()
    suite.server = serve(suite.respond)
    return suite
