"""Comparisons for a terminal."""

from collections.abc import Iterator
from typing import IO

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from evalray.core.values import grouped
from evalray.reports import comparison_words as words
from evalray.reports.rows import aligned
from evalray.reports.text import one_line, plain_console
from evalray.results.comparison import Comparison, Comparisons

_VERDICTS = {
    "better": ("The candidate is better.", "bold green"),
    "worse": ("The candidate is worse.", "bold red"),
    "inconclusive": ("Inconclusive.", "bold"),
}
_SHORTEST_INPUT = 20


def print_comparisons(result: Comparisons, file: IO[str], *, full: bool = False) -> None:
    console = plain_console(file)
    head = [Text(one_line(line), "dim") for line in words.preamble(result)]
    head += [Text(one_line(line), "yellow") for line in words.warnings(result)]
    width = console.width if console.is_terminal else 100
    first, rest = words.leading(result), words.following(result, full=full)
    blocks = [head, *(list(_lines(found, width)) for found in first)]
    blocks.append([Text(one_line(note)) for note in result.suite_notes])
    if full or not first:
        blocks += [list(_lines(found, width)) for found in rest]
    else:
        blocks += _by_task(rest)
        blocks.append([Text("--full shows every task and evaluator, and the cases that flipped.", "dim")])
    console.print(Text("\n\n").join(Text("\n").join(block) for block in blocks if block))


def _by_task(comparisons: list[Comparison]) -> Iterator[list[Text]]:
    for some in grouped(comparisons, lambda each: (each.baseline_cell[1:], each.candidate_cell[1:])).values():
        rows = [
            (
                one_line(each.task),
                one_line(words.evaluator(each)) + " (lower is better)" * (each.direction == "minimize"),
                "-" if each.delta is None else words.signed(each.delta),
                words.interval(each),
                words.probability(each.p_adjusted),
                each.verdict,
            )
            for each in some
        ]
        header, *lines = aligned(
            [("task", "evaluator", "difference", "95% interval", "p (Holm)", ""), *rows], (2, 3, 4)
        )
        is_named = (
            some[0].baseline_cell[1:] != some[0].candidate_cell[1:] or some[0].candidate != some[0].task
        )
        block = [Text(one_line(words.sides(some[0])), "bold")] if is_named else []
        block.append(Text(f"  {header}", "dim"))
        for each, line in zip(some, lines, strict=True):
            block.append(Text(f"  {line}"))
            block += (Text(f"    {one_line(caveat)}", "yellow") for caveat in words.caveats(each))
        differing = dict.fromkeys(line for each in some for line in words.settings(each))
        yield block + [Text(f"  {one_line(line)}") for line in differing]


def _lines(found: Comparison, width: int) -> Iterator[Text]:
    yield Text(one_line(words.title(found)), "bold")
    verdict, style = _VERDICTS[found.verdict]
    yield Text(f"  {verdict}", style)
    yield from (Text(f"  {line}") for line in words.figures(found))
    yield from (Text(f"  {one_line(line)}", "yellow") for line in words.caveats(found))
    yield from (Text(f"  {one_line(line)}") for line in words.settings(found))
    if not found.flips:
        return
    yield Text(f"  {words.flips_heading(found)}", "dim")
    rows = [
        (flip.result, one_line(flip.case_id), " -> ".join(words.flip_values(flip))) for flip in found.flips
    ]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row, flip in zip(rows, found.flips, strict=True):
        start = "    " + "  ".join(map(set_cell_size, row, widths))
        room = max(width - cell_len(start) - 2, _SHORTEST_INPUT)
        yield Text.assemble(start, (f"  {one_line(flip.input, room)}".rstrip(), "dim"))
