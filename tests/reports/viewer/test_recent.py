import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from evalray.reports.viewer.recent import Recent


def test_what_was_used_longest_ago_goes_first_and_the_last_stays_whatever_it_weighs():
    recent, made = Recent(5, len), []
    for word in ["aa", "bb", "aa", "cc", "aa", "bb", "too heavy", "too heavy", "aa"]:
        assert recent.get(word, lambda word=word: made.append(word) or word) == word
    assert made == ["aa", "bb", "cc", "bb", "too heavy", "aa"]


def test_a_failure_is_not_kept():
    recent = Recent(1)
    with pytest.raises(ZeroDivisionError):
        recent.get("key", lambda: 1 / 0)
    assert recent.get("key", lambda: 2) == 2


def test_a_value_that_is_being_made_is_made_once_and_holds_up_no_other():
    recent, started, released = Recent(2), threading.Event(), threading.Event()
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(recent.get, "slow", lambda: started.set() or (released.wait() and "first"))
        started.wait()
        second = pool.submit(recent.get, "slow", lambda: "second")
        quick = recent.get("quick", lambda: "quick")
        released.set()
    assert (first.result(), second.result(), quick) == ("first", "first", "quick")
