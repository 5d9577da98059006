// One page of the list of cases. It is one stop for the Tab key, and the arrow keys move within it.

const list = byId("list");
const placeName = ({ dataset, case: id }) => `${dataset} ${id}`;
const placeOf = (row) => ({ dataset: row.dataset, case: row.id });

function tallyMark(each, cells) {
  const result = tallyResult(each);
  const node = mark(result, `${cells[each.cell]}: ${each.outcomes > 1 ? tallyWords(each) : WORDS[result]}`);
  if (each.outcomes > 1 && each.passed + each.failed) node.textContent = `${each.passed}/${each.outcomes}`;
  return node;
}

/** `open` is called with a case's place, and whether the reader is only stepping through the list. */
function showRows(rows, cells, words, open) {
  redraw(list, rows.map((row) => {
    const marks = el("span", "marks", row.tallies.map((each) => tallyMark(each, cells)));
    const lines = [
      el("span", "line", el("b", "", highlighted(row.id, words)), marks),
      el("span", "preview", highlighted(row.preview, words)),
    ];
    return el("li", "", button(placeName(placeOf(row)), "", lines, (event) => open(placeOf(row), !event.isTrusted)));
  }));
}

function markOpenRow(place) {
  const rows = [...list.querySelectorAll("button")];
  const current = place && rows.find((row) => row.dataset.part === placeName(place));
  for (const row of rows) {
    row.setAttribute("aria-current", row === current);
    row.tabIndex = row === (current ?? rows[0]) ? 0 : -1;
  }
}

function scrollToOpenRow() {
  const row = list.querySelector("[aria-current=true]");
  list.scrollTop = row ? row.offsetTop + row.offsetHeight / 2 - list.clientHeight / 2 : 0;
}

list.addEventListener("keydown", (event) => {
  const row = event.target.closest("li");
  const next = {
    ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling,
    Home: list.firstElementChild, End: list.lastElementChild,
  }[event.key];
  if (!next) return;
  event.preventDefault();
  next.firstChild.focus();
  next.firstChild.click();
});
