"""A check that a run makes over columns gives the rows that `evaluate` gives."""

import random
import sys
from dataclasses import dataclass

import pyarrow as pa
import pytest

from evalray.core.columns import stripped
from evalray.core.reasoning import ENDS, OPENED, STARTS
from evalray.core.values import encode, to_json
from evalray.engine.spec import Pickled, Scorer
from evalray.engine.stages import scoring
from evalray.engine.worker.work import to_table
from evalray.evaluators import Contains, Equals, Exact, StartsWith
from evalray.fingerprint.reads import Reader
from evalray.store.schema import OUTCOMES, SCORES

WORDS = ["a", "A", "ß", "SS", "İ", "i̇", "Σ", "ς", "é", "e\u0301", "\u212a", "k", "\0", ".*", "'", "ab" * 101]
SPACES = ["", " ", "\n", "\r\n", "\r", "\x1c", "\x85", "\xa0", "\u2000", "\u200b", "\u3000", "\ufeff"]
MARKERS = [*STARTS, *sorted(ENDS), "<THINK>", "<|return|>", "analysis", "analysisWe ", "assistantfinal"]
MARKERS += ["Here is my thought process:", "Here's my response:"]
NOT_TEXT = [None, 7, 7.0, True, ["a", "A"], {"a": 1}, "\ud800"]
CHECKS = [Equals(), Equals("a"), Equals("")]
for cased in (True, False):
    CHECKS += [Exact(cased), StartsWith("A", cased), StartsWith("İ", cased), StartsWith("", cased)]
    CHECKS += [Contains(value, cased) for value in (None, "A", " ", ["Σ", ".*", "\r\n"])]


def outcome(number, output, target, **columns):
    row = dict.fromkeys(scoring.EVIDENCE) | {"case_id": str(number), "status": "ok"}
    for name, value in {"input": columns.pop("asked", "?"), "output": output, "expected": target}.items():
        row[name], row[f"{name}_type"] = encode(value)
    return row | columns


@pytest.fixture(scope="module")
def outcomes():
    draw = random.Random(0)

    def value():
        kinds = draw.choices([WORDS, SPACES, MARKERS], [5, 4, 1], k=draw.randrange(5))
        return draw.choice(NOT_TEXT) if draw.random() < 0.05 else "".join(map(draw.choice, kinds))

    def near(text):
        change = draw.choice(
            [str, str.upper, str.casefold, str.strip, lambda each: each.replace("\r\n", "\n")]
        )
        return draw.choice(SPACES + MARKERS[:2]) + change(text) + draw.choice(SPACES + sorted(ENDS)[:1])

    odd = [{"asked": "Q <think>"}, {"output_metadata": to_json({OPENED: True})}, {"status": "error"}]
    rows = []
    for number in range(1200):
        target = value()
        output = draw.choice([target, value(), near(target) if isinstance(target, str) else "7"])
        rows.append(outcome(number, output, target, **draw.choice(odd + [{}] * 40)))
    return rows


def in_columns(check, rows):
    scorer = Scorer("check", "print", "maximize", False, None, Pickled(check), Reader("print", None))
    table = to_table(rows, OUTCOMES).select(scoring.EVIDENCE)
    return scorer, *scoring.column_scores(pa.concat_tables([table[:1], table[1:]]), scorer, 1)


@pytest.mark.parametrize("check", CHECKS, ids=ascii)
def test_columns_and_rows_agree(check, outcomes):
    scorer, scores, left = in_columns(check, outcomes)

    done = [outcomes[int(number)] for number in scores["case_id"].to_pylist()]
    verdicts = (check.entry_point()(scoring.evaluation_data(row)) for row in done)
    columns = (scoring.verdict_columns(each, scorer) for each in verdicts)
    rows = [scoring.score_row(row, scorer, 1, each) for row, each in zip(done, columns, strict=True)]
    assert scores.equals(to_table(rows, SCORES))
    assert all(row["status"] == "ok" for row in done)
    assert sorted(map(int, scores["case_id"].to_pylist() + left["case_id"].to_pylist())) == [*range(1200)]
    assert len(done) > 400
    assert scores["passed"].combine_chunks().true_count > 5


@dataclass(frozen=True)
class Never(Exact):
    def evaluate(self, data):
        return False


@pytest.mark.parametrize(
    "check",
    [Never(), Exact().with_options(reasoning_markers="a"), Equals(7), Contains([7]), StartsWith("\ud800")],
    ids=ascii,
)
def test_a_subclass_or_an_unusual_setting_leaves_every_row_to_evaluate(check):
    _, scores, left = in_columns(check, [outcome(0, "a", "a"), outcome(1, "7", "7")])
    assert (scores, len(left)) == (None, 2)


def test_a_column_loses_all_that_python_takes_for_white_space():
    spaces = "".join(filter(str.isspace, map(chr, range(sys.maxunicode + 1))))
    assert stripped(pa.array([f"{spaces}\u200b{spaces}"])).to_pylist() == ["\u200b"]
