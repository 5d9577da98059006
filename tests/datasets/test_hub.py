"""hf:// through the real client, kept offline, over a cache that is laid out as it would have left it."""

import pytest
from huggingface_hub import constants

from evalray.core.errors import DatasetError
from evalray.core.source import Source
from evalray.datasets.hub import locate
from evalray.datasets.readers import read_records
from tests.support.projects import hub_card, run_job, write

OLD, NEW = "a" * 40, "b" * 40


def rows(*inputs):
    return [{"input": text, "target": text} for text in inputs]


def inputs(data):
    return [row["input"] for _, _, row in read_records(Source(data))]


@pytest.fixture(autouse=True)
def _cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    repo = tmp_path / "cache/datasets--lab--quiz"
    write({"refs/main": NEW, "refs/v1": OLD}, repo)
    for commit, age in ((OLD, "old"), (NEW, "new")):
        files = {
            "README.md": hub_card({"easy": ["train", "test"], "hard": ["test"]}),
            "easy/train-00000-of-00001.parquet": rows(f"{age} train"),
            "easy/test-00000-of-00002.parquet": rows(f"{age} 1"),
            "easy/test-00001-of-00002.parquet": rows(f"{age} 2"),
            "hard/test-00000-of-00001.parquet": rows(f"{age} hard"),
        }
        write(files, repo / "snapshots" / commit)
    # As in a real cache, a snapshot's files are links to blobs with no ending.
    (repo / "blobs").mkdir()
    for number, path in enumerate(list(repo.glob("snapshots/**/*.parquet"))):
        path.symlink_to(path.rename(repo / "blobs" / str(number)))


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("hf://datasets/lab/quiz?subset=easy&split=test", ["new 1", "new 2"]),
        ("hf://lab/quiz?subset=hard", ["new hard"]),
        (f"hf://datasets/lab/quiz@{OLD}?subset=easy&split=train", ["old train"]),
        ("hf://datasets/lab/quiz@v1/hard", ["old hard"]),
        ("hf://datasets/lab/quiz/*/test-00000-*.parquet", ["new 1", "new hard"]),
    ],
)
def test_a_location_picks_its_revision_and_files(location, expected):
    assert inputs(location) == expected


def test_a_job_reads_its_cases_and_its_examples_at_the_pinned_revision(serve):
    serve()
    job = f"""
        models: [openai/m]
        tasks:
          inline:
            quiz:
              evaluators: [exact]
              dataset:
                path: hf://datasets/lab/quiz
                subset: easy
                split: test
                revision: {OLD}
                few_shot: {{split: train, count: 1, template: "Like {{{{ input }}}}."}}
    """
    write({"job.yaml": job})
    outputs = sorted(result.output for result in run_job("job.yaml").results())
    assert outputs == ["Like old train.\n\nold 1", "Like old train.\n\nold 2"]


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("hf://datasets/lab/quiz", "choose a subset. It has: easy, hard"),
        ("hf://datasets/lab/quiz?subset=easy", "choose a split. It has: train, test"),
        ("hf://datasets/lab/quiz?subset=eazy", 'Did you mean "easy"'),
        ("hf://datasets/lab/quiz@v2?subset=hard", "cannot be fetched at revision v2"),
        ("hf://datasets/lab/quiz/hard?split=test", "one or the other"),
        ("hf://datasets/lab/quiz/none.csv", "no dataset file matches"),
        ("hf://datasets/quiz", "not of the form"),
        ("hf://datasets/lab/quiz?config=easy", "not of the form"),
    ],
)
def test_a_location_that_names_nothing_says_what_there_is(location, message):
    with pytest.raises(DatasetError, match=message):
        inputs(location)


def test_without_configs_a_split_is_found_by_the_names_of_files():
    names = ["data/train-0.jsonl", "data/contest.jsonl", "test/part.jsonl", "dev.jsonl", "val.jsonl"]
    write({name: rows(name) for name in names}, "copy")
    assert inputs(locate("copy", split="test")) == ["test/part.jsonl"]
    assert inputs(locate("copy", split="dev")) == ["dev.jsonl"]
    assert inputs(locate("copy", split="train")) == ["data/train-0.jsonl"]
    with pytest.raises(DatasetError, match='no dataset file for split "extra"'):
        locate("copy", split="extra")


def test_a_card_cannot_name_files_outside_its_folder():
    card = "---\nconfigs: [{config_name: default, data_files: ../private.jsonl}]\n---\n"
    write({"copy/README.md": card, "private.jsonl": rows("private")})
    with pytest.raises(DatasetError, match="no dataset file"):
        locate("copy", split="train")
