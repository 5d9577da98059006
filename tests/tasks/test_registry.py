import functools
import textwrap

import pytest

from evalray import UsageError
from evalray.tasks.registry import get_task, task_name


@pytest.fixture(autouse=True, scope="module")
def _tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    source = """
        LIMIT = 3
        def repeat(case, times=1): return case * times
        def needs_more(case, times): ...
        class Plain: ...
        class Costly:
            built = 0
            def __init__(self, size):
                Costly.built += 1
                self.size = size
            def __call__(self, case): return self.size
    """
    (folder / "named_tasks.py").write_text(textwrap.dedent(source))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield


def test_arguments_in_brackets_are_bound():
    assert get_task("named_tasks:repeat(times=3)")("a") == "aaa"


def test_a_class_stays_unbuilt_until_it_is_called():
    from named_tasks import Costly

    task = get_task("named_tasks:Costly(size=7)")
    assert Costly.built == 0
    assert task()("case") == 7


def test_the_name_is_the_same_however_the_task_is_given():
    from named_tasks import repeat

    specs = [repeat, functools.partial(repeat, times=2), "named_tasks:repeat", "named_tasks.repeat(times=2)"]
    assert {task_name(get_task(spec)) for spec in specs} == {"repeat"}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("genrate", 'Did you mean "generate"'),
        ("named_tasks:LIMIT", "of type int"),
        ("named_tasks:needs_more", "missing a required argument: 'times'"),
        ("named_tasks:repeat(tmes=2)", "unexpected keyword argument 'tmes'"),
        ("named_tasks:Costly", "cannot be built"),
        ("named_tasks:Plain", "__call__"),
    ],
)
def test_a_task_that_could_never_run_is_refused(spec, cause):
    with pytest.raises(UsageError, match=cause):
        get_task(spec)
