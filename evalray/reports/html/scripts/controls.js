// The search box, the filters and the pager.

const TYPING_PAUSE_MS = 150;
const SELECTS = ["cell", "evaluator", "fails", "passes", "order"];
const kindButtons = [...document.querySelectorAll("#cases [data-kind]")];

/** `filter` is called with the fields that the reader changed. */
function watchControls(filter) {
  let typing;
  byId("search").addEventListener("input", ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => filter({ search: target.value }), TYPING_PAUSE_MS);
  });
  for (const name of SELECTS) {
    byId(`choose-${name}`).addEventListener("change", ({ target: { value } }) => {
      filter({ [name]: value === "" ? undefined : NUMBERS.includes(name) ? Number(value) : value });
    });
  }
  for (const each of kindButtons) each.addEventListener("click", () => filter({ kind: each.dataset.kind }));
}

function offerChoices({ cells, evaluators, source }) {
  byId("selection").textContent = source.note;
  const numbered = cells.map((name, cell) => [name, cell]);
  const choices = { cell: numbered, fails: numbered, passes: numbered, evaluator: evaluators.map((name) => [name, name]) };
  for (const [name, options] of Object.entries(choices)) {
    const select = byId(`choose-${name}`);
    select.closest(".choice").hidden = options.length < 2;
    // Replacing the options would close a menu that the reader has open.
    if (select.dataset.offered === JSON.stringify(options)) continue;
    select.dataset.offered = JSON.stringify(options);
    select.replaceChildren(select.options[0], ...options.map(([text, value]) => new Option(text, value)));
  }
}

function showFilters(state, filter) {
  for (const name of SELECTS) byId(`choose-${name}`).value = state[name] ?? "";
  for (const each of kindButtons) each.setAttribute("aria-pressed", each.dataset.kind === state.kind);
  const remover = (text, names) => withAttributes(
    button(names[0], "chip", [text, " ✕"], () => {
      filter(without(names));
      kindButtons[0].focus();
    }),
    { "aria-label": `Remove the filter: ${text}` },
  );
  redraw(byId("applied"), [
    isSet(state, "key") && remover(state.value === undefined ? `no ${state.key}` : `${state.key}: ${state.value}`, ["key", "value"]),
    isSet(state, "cause") && remover("one cause of errors", ["cause"]),
  ].filter(Boolean));
}

function showCounts({ counts, page, rows }, state, source, turnTo) {
  const words = (kind) => source.countWords(counts[kind], kind, state);
  for (const each of kindButtons) each.lastElementChild.textContent = words(each.dataset.kind);
  const [first, last] = [page * PAGE_SIZE + 1, page * PAGE_SIZE + rows.length];
  const isPaged = counts[state.kind] > PAGE_SIZE;
  byId("count").textContent = isPaged
    ? `${grouped(first)}–${grouped(last)} of ${grouped(counts[state.kind])}`
    : `${words(state.kind)} ${words(state.kind) === "1" ? "case" : "cases"}`;
  // A button that is `disabled` would drop the keyboard's focus on the last page.
  const turner = (label, sign, to, isPossible) => withAttributes(
    button(label, "", sign, () => isPossible && turnTo(to)),
    { "aria-label": label, "aria-disabled": !isPossible },
  );
  redraw(byId("pager"), isPaged
    ? [turner("Previous page", "‹", page - 1, page > 0), turner("Next page", "›", page + 1, last < counts[state.kind])]
    : []);
}
