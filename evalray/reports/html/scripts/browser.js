// Keeps the list, the open case and the page's address in step.

let run = readRun();
let state = readAddress(isCasesAddress(location.hash) ? location.hash : "");
/** The query that the list shows, its first row, the case that is open, and the data of the last drawing. */
const shown = { query: undefined, first: undefined, place: undefined, data: {} };
let latest = 0;
let isDrawing = false;
/** Whether the run has changed since the newest drawing began. */
let isStale = false;

/** Drawing the same again would cost the reader a selection of text, or a click that is under way. */
function hasChanged(name, ...values) {
  const before = shown.data[name];
  shown.data[name] = JSON.stringify([values, run.cells]);
  return shown.data[name] !== before;
}

function drawList(page, words) {
  if (!hasChanged("list", page, parameters(state, QUERY))) return;
  showCounts(page, state, run.source, (number) => filter({ page: number }));
  showRows(page.rows, run.cells, words, open);
}

function drawCase(item, place, words) {
  if (!hasChanged("case", item, addressOf(state))) return;
  if (item) showCase(item, { state, words, cells: run.cells, go: (changes) => go({ ...place, ...changes }) });
  else showNote(place ? `There is no case ${place.case} ${run.source.where}.` : `No case matches ${run.source.where}.`);
}

async function draw({ isRefresh = false, then }) {
  const turn = ++latest;
  isDrawing = true;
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
    if (page) drawList(page, words);
    Object.assign(shown, { query, first, place });
    markOpenRow(place);
    if (isNewQuery) scrollToOpenRow();
    drawCase(item, place, words);
    then?.();
  } catch (error) {
    if (turn !== latest) return;
    // What is on show stays through a refresh that fails. Another query's rows would mislead.
    if (!isRefresh || isNewQuery) showFailure(error);
  }
  isDrawing = false;
  byId("cases").setAttribute("aria-busy", false);
  if (isStale) refresh();
}

function refresh() {
  isStale = false;
  run = readRun();
  offerChoices(run);
  draw({ isRefresh: true });
}

function showFailure(error) {
  Object.assign(shown, { query: undefined, data: {} });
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
  draw({ then });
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
  draw({ then });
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
  // An answer can take longer than the time between refreshes, which would then overtake each other for ever.
  isStale = true;
  if (!isDrawing) refresh();
});

detail.addEventListener("keydown", ({ key }) => key === "Escape" && list.querySelector("[tabindex='0']")?.focus());
watchControls(filter);
offerChoices(run);
restore(state, isCasesAddress(location.hash) ? reveal : undefined);
