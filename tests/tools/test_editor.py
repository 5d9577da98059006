import pytest

from evalray import tools
from tests.support.tool_calls import ask, in_sandbox


def edit(content, *calls):
    """The replies, and what the file holds afterwards."""

    async def scenario(box):
        if content is not None:
            await box.write_file("src/a.txt", content)
        replies = [await ask(tools.text_editor(), **{"path": "src/a.txt"} | call) for call in calls]
        return replies, (await box.files()).get("src/a.txt")

    return in_sandbox(scenario)


def replace(old, new):
    return {"command": "str_replace", "old_str": old, "new_str": new}


def insert(line, new):
    return {"command": "insert", "insert_line": line, "new_str": new}


def create(text):
    return {"command": "create", "file_text": text}


VIEW, UNDO = {"command": "view"}, {"command": "undo"}


def test_view_numbers_lines_and_lists_folders():
    replies, _ = edit(b"a\r\nb\x0cb\r\nc", VIEW, VIEW | {"view_range": [2, -1]}, VIEW | {"path": "."})
    assert replies == ["1\ta\n2\tb\x0cb\n3\tc", "2\tb\x0cb\n3\tc", "src\nsrc/a.txt"]


@pytest.mark.parametrize(
    ("before", "call", "after"),
    [
        (b"a\n\tb\nc\n", replace("b", r"\1 $x"), b"a\n\t\\1 $x\nc\n"),
        (b"a\r\nb\r\nc\r\n", replace("a\nb", "x\ny\nz"), b"x\r\ny\r\nz\r\nc\r\n"),
        (b"a\r\nb\r\n", replace("\nb", ""), b"a\r\n"),
        (b"a\r\nb\nc\n", replace("c", "d"), b"a\r\nb\nd\n"),
        (b"\xef\xbb\xbfa\r\n", insert(0, "x"), b"\xef\xbb\xbfx\r\na\r\n"),
        (b"a\nb\n", insert(1, "x\n"), b"a\nx\nb\n"),
        (b"a\nb", insert(2, "x"), b"a\nb\nx"),
        (b"", insert(0, "x"), b"x\n"),
        (b"a\r\n", create("x\ny\n"), b"x\r\ny\r\n"),
        (None, create("é\n"), "é\n".encode()),
    ],
)
def test_an_edit_changes_nothing_else_and_can_be_undone(before, call, after):
    assert edit(before, call)[1] == after
    assert edit(before, call, UNDO)[1] == before


def test_undo_goes_back_one_edit_at_a_time_under_any_spelling_of_the_path():
    assert edit(b"a", replace("a", "b"), replace("b", "c"), UNDO | {"path": "./src/a.txt"})[1] == b"b"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (replace("z", "y"), "old_str is not in src/a.txt"),
        (replace("a", "y"), "lines 1 and 3"),
        (replace("bb", "y"), "lines 2 and 2"),
        (replace("", "y"), "old_str is empty"),
        (replace("bbb", None), "str_replace needs new_str"),
        (insert(4, "y"), "Give 0 to 3"),
        (VIEW | {"view_range": [3, 2]}, "has 3 lines"),
        (VIEW | {"path": "missing.txt"}, "missing.txt"),
        (VIEW | {"path": ".."}, "outside"),
        (create("y") | {"path": "../a.txt"}, "outside"),
        (create("y") | {"path": "src"}, "src"),
        (UNDO, "no edit"),
        ({"command": "delete"}, "'str_replace'"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_the_file(call, cause):
    [reply], content = edit(b"a\nbbb\na\n", call)
    assert reply.startswith("Error: ") and cause in reply
    assert content == b"a\nbbb\na\n"


def test_a_file_that_is_not_utf8_is_left_alone():
    [reply], content = edit(b"caf\xe9", replace("caf", "x"))
    assert "not UTF-8" in reply and content == b"caf\xe9"
