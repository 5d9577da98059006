// The open case.

const LONGEST_CHIP = 60;
const detail = byId("detail");

function metadata(fields, { state }) {
  const isShort = ([, value]) => value.length <= LONGEST_CHIP;
  const link = ([key, value]) => withAttributes(
    part(`field ${key}`, el("a", "chip", el("span", "note", `${key} `), value || '""')),
    { href: addressOf({ ...state, ...without([...PLACE, "page"]), key, value }), title: "List the cases with this value" },
  );
  const long = fields.filter((field) => !isShort(field));
  return [
    el("p", "chips", fields.filter(isShort).map(link)),
    long.length > 0 && folded("metadata", "More metadata", long.map(([key, value]) => block(`${key}: ${value}`, "code"))),
  ];
}

/** The two cells that differ come first, side by side. Otherwise the cells that the reader chose do. */
function cards(item, context) {
  const { state } = context;
  const cells = cellsOf(item.outcomes);
  const pair = pairOf(state) ?? flipOf(item, state.evaluator);
  const chosen = state.cell === undefined || pair?.includes(state.cell) ? pair : [state.cell];
  const leading = [...new Set(chosen)].filter((cell) => cells.includes(cell));
  const grid = (className, some) => some.length > 0
    && el("div", className, some.map((cell) => outcomeCard(ofCell(item.outcomes, cell), context)));
  return [
    grid(leading.length === 2 ? "outcomes pair" : "outcomes", leading),
    grid("outcomes", cells.filter((cell) => !leading.includes(cell))),
  ];
}

function showCase(item, context) {
  const { state, words } = context;
  const name = placeName(placeOf(item));
  if (detail.dataset.shown !== `${name} ${state.search}`) detail.replaceChildren();
  detail.dataset.shown = `${name} ${state.search}`;
  const field = (title, value) => value !== undefined
    && el("div", "field", el("h4", "", title), textWindow(title, "", value, words));
  const heading = el("h3", "", "Case ", highlighted(item.id, words), flipOf(item, state.evaluator) && el("span", "tag", "flip"));
  redraw(detail, [el("div", "",
    part("heading", withAttributes(heading, { tabindex: -1 })),
    item.metadata && metadata(item.metadata, context),
    field("Input", item.input),
    field("Expected", item.expected),
    cards(item, context))]);
}

const showNote = (text) => detail.replaceChildren(el("p", "note", text));

/** Brings the open case into view and focus, or one cell's outcome if `cell` is given. */
function focusCase(cell) {
  const card = detail.querySelector(`[data-part="outcome ${cell}"]`);
  const target = card ?? detail.querySelector("h3");
  const isBeside = detail.offsetLeft > list.parentElement.offsetLeft;
  (isBeside ? byId("cases") : detail).scrollIntoView({ block: isBeside ? "nearest" : "start" });
  if (card) {
    card.scrollIntoView({ block: isBeside ? "nearest" : "start" });
    card.querySelector(".breached")?.scrollIntoView({ block: "nearest" });
  }
  target?.focus({ preventScroll: true });
}
