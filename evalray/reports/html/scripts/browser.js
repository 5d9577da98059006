// Keeps the list, the open case and the page's address in step.

let run = readRun();
let state = readAddress(isCasesAddress(location.hash) ? location.hash : "");
/** The query that the list shows, its first row, and the case that is open. */
const shown = { query: undefined, first: undefined, place: undefined };
let latest = 0;
/** What to do once the newest state is drawn. A refresh that overtakes a link must not lose its focus. */
let afterwards;

async function draw({ isRefresh = false } = {}) {
  const turn = ++latest;
  const query = parameters(state, QUERY);
  const isNewQuery = query !== shown.query;
  const words = anyWord(state.search);
  showFilters(state, filter);
  byId("cases").setAttribute("aria-busy", !isRefresh);
  try {
    const page = isNewQuery || isRefresh ? await run.source.page(state) : undefined;
    if (turn !== latest) return;
    const first = page ? page.rows.map(placeOf)[0] : shown.first;
    const unnamed = isRefresh && !isNewQuery ? shown.place ?? first : first;
    const place = state.case === undefined ? unnamed : { dataset: state.dataset, case: state.case };
    const item = place && (await run.source.case(place));
    if (turn !== latest) return;
    if (page) {
      showCounts(page, state, run.source, (number) => filter({ page: number }));
      showRows(page.rows, run.cells, words, open);
    }
    Object.assign(shown, { query, first, place });
    markOpenRow(place);
    if (isNewQuery) scrollToOpenRow();
    if (item) showCase(item, { state, words, cells: run.cells, go: (changes) => go({ ...place, ...changes }) });
    else showNote(place ? `There is no case ${place.case} ${run.source.where}.` : `No case matches ${run.source.where}.`);
    afterwards?.();
  } catch (error) {
    if (turn !== latest) return;
    // What is on show stays through a refresh that fails. Another query's rows would mislead.
    if (!isRefresh) showFailure(error);
  }
  afterwards = undefined;
  byId("cases").setAttribute("aria-busy", false);
}

function showFailure(error) {
  shown.query = undefined;
  for (const each of [list, byId("pager"), byId("count"), ...kindButtons.map((kind) => kind.lastElementChild)]) {
    each.replaceChildren();
  }
  showNote(`The cases could not be read. ${error.message}`);
}

function go(changes, { replace = false, then } = {}) {
  // An entry whose address is another section's still has filters to come back to.
  history.replaceState({ cases: addressOf(state) }, "");
  state = { ...state, ...changes };
  const address = addressOf(state);
  history[replace || address === location.hash ? "replaceState" : "pushState"]({ cases: address }, "", address);
  afterwards = then;
  draw();
}

function filter(changes) {
  const isStillTyping = Boolean(changes.search && state.search);
  go({ ...without([...PLACE, "page"]), ...changes }, { replace: isStillTyping });
}

function open(place, isStepping) {
  go({ ...without(PLACE), ...place }, { replace: isStepping, then: isStepping ? undefined : focusCase });
}

/** Shows what a link or a pasted address names. */
function reveal() {
  byId("cases").scrollIntoView();
  if (state.case !== undefined) focusCase(state.outcome);
  else (list.querySelector("[tabindex='0']") ?? byId("search")).focus({ preventScroll: true });
}

function restore(next, then) {
  state = next;
  byId("search").value = state.search;
  afterwards = then;
  draw();
}

document.addEventListener("click", (event) => {
  const address = event.target.closest("a")?.getAttribute("href") ?? "";
  if (!isCasesAddress(address) || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const changes = address === "#cases" ? {} : { ...without([...QUERY, ...PLACE]), ...readAddress(address) };
  go(changes, { then: reveal });
  byId("search").value = state.search;
});

addEventListener("popstate", (event) => {
  if (event.state?.cases) restore(readAddress(event.state.cases));
  else if (isCasesAddress(location.hash)) restore(readAddress(location.hash), reveal);
});

document.addEventListener("evalray:refresh", () => {
  run = readRun();
  offerChoices(run);
  draw({ isRefresh: true });
});

detail.addEventListener("keydown", ({ key }) => key === "Escape" && list.querySelector("[tabindex='0']")?.focus());
watchControls(filter);
offerChoices(run);
restore(state, isCasesAddress(location.hash) ? reveal : undefined);
