"""Comparisons for a pull request or a job summary."""

from collections.abc import Iterator

from evalray.reports import comparison_words as words
from evalray.reports.files.markdown_text import code, table
from evalray.results.comparison import Comparison, Comparisons

_FIGURES = ("Pairs", "Difference", "95% interval", "Wins", "Losses", "p (Holm)")
_LONGEST_INPUT = 80


def render_comparisons(result: Comparisons, *, full: bool = False) -> str:
    header = ("Task", "Evaluator", "Candidate", "Baseline", "Verdict", *_FIGURES)
    first, rest = words.leading(result), words.following(result, full=full)
    rows = [*first, *rest]
    detailed = [*first, *(each for each in rest if full or not first or any(words.caveats(each)))]
    blocks = [
        "## Comparison",
        "\n".join(f"- {code(line)}" for line in (*words.preamble(result), *words.warnings(result))),
        table(header, map(_row, rows), right=_FIGURES) if rows else "",
        "\n".join(f"- {code(note)}" for note in result.suite_notes),
        *(block for found in detailed for block in _details(found)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _row(found: Comparison) -> tuple[str, ...]:
    return (
        *map(code, (found.task, words.evaluator(found), found.candidate, found.baseline)),
        found.verdict if found.verdict == "inconclusive" else f"**{found.verdict}**",
        f"{found.pairs:,}",
        "-" if found.delta is None else words.signed(found.delta),
        words.interval(found),
        f"{found.wins:,}",
        f"{found.losses:,}",
        words.probability(found.p_adjusted),
    )


def _details(found: Comparison) -> Iterator[str]:
    yield f"### {code(words.title(found))}"
    lines = [
        *words.figures(found),
        *map(code if found.covers else str, words.caveats(found)),
        *map(code, words.settings(found)),
    ]
    yield "\n".join(f"- {line}" for line in lines)
    if found.flips:
        rows = [
            (code(flip.case_id), flip.result, *words.flip_values(flip), code(flip.input, _LONGEST_INPUT))
            for flip in found.flips
        ]
        yield f"<details><summary>{words.flips_heading(found)}</summary>"
        yield table(("Case", "Result", "Baseline", "Candidate", "Input"), rows, ("Baseline", "Candidate"))
        yield "</details>"
