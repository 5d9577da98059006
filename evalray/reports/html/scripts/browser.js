// The case browser. Text from the run enters the page only as text nodes.
"use strict";

const { cells, cases } = JSON.parse(document.getElementById("data").textContent);
const [search, cellChoice, evaluatorChoice, list, detail, count, more] = [
  "search", "cell", "evaluator", "list", "detail", "count", "more",
].map((id) => document.getElementById(id));
const kindButtons = [...document.querySelectorAll("[data-kind]")];

const PAGE = 100;
const MARKS = { pass: "✓", fail: "✕", error: "!", none: "–" };
const WORDS = { pass: "passed", fail: "failed", error: "error", none: "no verdict" };
const view = { kind: "all", matches: [], open: null };

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

function scoreState(score) {
  if (score.status === "error") return "error";
  return score.passed === undefined ? "none" : score.passed ? "pass" : "fail";
}

function states(outcome, evaluator) {
  if (outcome.error !== undefined) return ["error"];
  return outcome.scores.filter((score) => !evaluator || score.evaluator === evaluator).map(scoreState);
}

const worst = (found) => ["error", "fail", "pass"].find((state) => found.includes(state)) ?? "none";

function strings(value) {
  if (typeof value === "string") return [value];
  return typeof value === "object" && value ? Object.values(value).flatMap(strings) : [];
}

const haystacks = new Map();
function mentions(item, words) {
  if (words.length && !haystacks.has(item)) haystacks.set(item, strings(item).join("\n").toLowerCase());
  return words.every((word) => haystacks.get(item).includes(word));
}

/** The filters that a case falls under, for the chosen cell and evaluator. */
function kindsOf(item) {
  const own = item.outcomes.filter(({ cell }) => !cellChoice.value || cell === Number(cellChoice.value));
  if (!own.length) return [];
  const found = own.flatMap((outcome) => states(outcome, evaluatorChoice.value));
  if (evaluatorChoice.value && !found.length) return [];
  const kinds = { all: true, fail: found.includes("fail"), flip: item.flip, error: found.includes("error"),
    pass: worst(found) === "pass" };
  return Object.keys(kinds).filter((kind) => kinds[kind]);
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = cases.filter((item) => mentions(item, words)).map((item) => [item, kindsOf(item)]);
  const ofKind = (kind) => found.filter(([, kinds]) => kinds.includes(kind)).map(([item]) => item);
  for (const button of kindButtons) {
    button.setAttribute("aria-pressed", button.dataset.kind === view.kind);
    button.lastElementChild.textContent = ofKind(button.dataset.kind).length.toLocaleString("en");
  }
  view.matches = ofKind(view.kind);
  count.textContent = `${view.matches.length.toLocaleString("en")} of ${cases.length.toLocaleString("en")}`;
  list.replaceChildren();
  list.parentElement.scrollTop = 0;
  if (!view.matches.includes(view.open)) show(view.matches[0]);
  extend();
}

function extend() {
  list.append(...view.matches.slice(list.children.length, list.children.length + PAGE).map(listRow));
  more.hidden = list.children.length === view.matches.length;
}

function mark(state, name) {
  const node = el("span", `mark ${state}`, MARKS[state]);
  node.title = name ? `${name}: ${WORDS[state]}` : WORDS[state];
  node.setAttribute("role", "img");
  node.setAttribute("aria-label", node.title);
  return node;
}

function listRow(item) {
  const marks = [...new Set(item.outcomes.map(({ cell }) => cell))].map((cell) => {
    const own = item.outcomes.filter((outcome) => outcome.cell === cell);
    return mark(worst(own.flatMap((outcome) => states(outcome, evaluatorChoice.value))), cells[cell]);
  });
  const button = el("button", "", el("span", "line", el("b", "", item.id), el("span", "marks", marks)),
    el("span", "preview", item.input?.slice(0, 200)));
  button.setAttribute("aria-current", item === view.open);
  button.addEventListener("click", () => {
    list.querySelector("[aria-current=true]")?.setAttribute("aria-current", false);
    button.setAttribute("aria-current", true);
    show(item);
    if (detail.offsetTop > list.parentElement.offsetTop) detail.scrollIntoView();
  });
  return el("li", "", button);
}

const block = (text, className = "") => el("div", `text ${className}`, text === "" ? el("i", "", "empty") : text);
const field = (name, text) => text !== undefined && el("div", "field", el("h4", "", name), block(text));

function folded(name, content, open = false) {
  const node = el("details", "", el("summary", "", name), content);
  node.open = open;
  return node;
}

const duration = (ms) => (ms >= 1000 ? `${(ms / 1000).toFixed(2)} s` : `${Number(ms.toPrecision(3))} ms`);

function show(item) {
  view.open = item;
  detail.scrollTop = 0;
  if (!item) return detail.replaceChildren(el("p", "note", "No case in this page matches."));
  const repeated = item.outcomes.some(({ epoch }) => epoch > 0);
  detail.replaceChildren(el("div", "",
    el("h3", "", `Case ${item.id}`, item.flip && el("span", "tag", "flip")),
    field("Input", item.input),
    field("Expected", item.expected),
    item.metadata && folded("Metadata", block(item.metadata, "code")),
    el("div", "outcomes", item.outcomes.map((outcome) => outcomeCard(outcome, repeated)))));
}

function outcomeCard(outcome, repeated) {
  const { output, error, turns, spans, tokens, cost, seconds, finish } = outcome;
  const state = worst(states(outcome));
  const facts = [
    repeated && `epoch ${outcome.epoch}`,
    seconds && duration(seconds * 1000),
    tokens && `${tokens.toLocaleString("en")} tokens`,
    cost && `cost ${Number(cost.toPrecision(3))}`,
    finish && finish !== "stop" && `ended by ${finish}`,
  ];
  const spanCount = spans && (spans.length < outcome.spanCount ? `first ${spans.length} of ` : "") + outcome.spanCount;
  return el("article", `outcome ${state}`,
    el("h4", "", mark(state), el("bdi", "", cells[outcome.cell])),
    el("p", "note", facts.filter(Boolean).join(" · ")),
    output !== undefined && block(output, "output"),
    error && block(error, "code problem"),
    outcome.scores.map(scoreRow),
    outcome.traceback && folded("Traceback", block(outcome.traceback, "code")),
    outcome.reasoning && folded("Reasoning", block(outcome.reasoning)),
    turns && folded(`Transcript (${turns.length})`, turns.map(turnRow), output === undefined),
    spans && folded(`Spans (${spanCount})`, waterfall(spans), true));
}

function scoreRow(score) {
  const verdict = [score.value, score.label, score.status !== "scored" && score.status.replace("_", " ")];
  return el("div", "score",
    el("div", "line", el("span", "", mark(scoreState(score)), el("bdi", "", score.evaluator)),
      el("b", "", verdict.filter(Boolean).join(" · "))),
    score.reason && block(score.reason, "reason"));
}

function turnRow([role, text]) {
  const side = /^(assistant|target)/.test(role) ? "reply" : role.startsWith("tool") ? "tool" : "";
  return el("div", `turn ${side}`, el("h5", "", role), block(text, side === "tool" ? "code" : ""));
}

function waterfall(spans) {
  const whole = Math.max(...spans.map(({ start, length }) => start + length)) || 1;
  return spans.map((span) => {
    const name = el("span", "name", span.name);
    name.style.paddingLeft = `${Math.min(span.depth, 8) * 8}px`;
    name.title = span.name ?? "";
    const bar = el("span", span.error ? "bar problem" : "bar");
    bar.style.left = `${(100 * span.start) / whole}%`;
    bar.style.width = `${(100 * span.length) / whole}%`;
    return el("details", "span",
      el("summary", "", name, el("span", "track", bar), el("span", "note", duration(span.length))),
      span.error && block(span.error, "code problem"),
      block(span.attributes ?? "", "code"));
  });
}

/** Opens the case that a link elsewhere in the page names. */
function reveal(link) {
  const item = cases[Number(link.dataset.case)];
  search.value = cellChoice.value = evaluatorChoice.value = "";
  view.kind = "all";
  show(item);
  filter();
}

for (const control of [search, cellChoice, evaluatorChoice]) control.addEventListener("input", filter);
for (const button of kindButtons) {
  button.addEventListener("click", () => {
    view.kind = button.dataset.kind;
    filter();
  });
}
for (const link of document.querySelectorAll("[data-case]")) link.addEventListener("click", () => reveal(link));
more.addEventListener("click", extend);
list.addEventListener("keydown", (event) => {
  const row = event.target.closest("li");
  const next = { ArrowDown: row.nextElementSibling, ArrowUp: row.previousElementSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.firstChild.focus();
  next.firstChild.click();
});
filter();
