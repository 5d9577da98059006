// The parts that the browser is built from. Text from the run enters the page only as text nodes.

const MARKS = { pass: "✓", fail: "✕", error: "!", none: "–" };
const WORDS = { pass: "passed", fail: "failed", error: "error", none: "no verdict" };

const byId = (id) => document.getElementById(id);
const grouped = (count) => count.toLocaleString("en");
const duration = (ms) => (ms >= 1000 ? `${(ms / 1000).toFixed(2)} s` : `${Number(ms.toPrecision(3))} ms`);

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

function withAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

/** `data-part` names an element, so that `redraw` knows it again. */
const part = (name, node) => withAttributes(node, { "data-part": name });

function button(name, className, children, action) {
  const node = part(name, el("button", className, children));
  node.addEventListener("click", action);
  return node;
}

function mark(result, label = WORDS[result]) {
  return withAttributes(el("span", `mark ${result}`, MARKS[result]), { role: "img", "aria-label": label, title: label });
}

/** `words` is a pattern from `anyWord`, or nothing. */
function highlighted(text, words) {
  return words ? text.split(words).map((piece, place) => (place % 2 ? el("mark", "", piece) : piece)) : text;
}

function block(text, className = "", words = null) {
  return el("div", `text ${className}`, text === "" ? el("i", "", "empty") : highlighted(text, words));
}

function folded(name, title, content, open = false) {
  const node = part(name, el("details", "", part(`${name} title`, el("summary", "", title)), content));
  node.open = open;
  return node;
}

/** Fills `parent` anew. Parts that are there again keep the focus, their fold and their scroll. */
function redraw(parent, children) {
  const parts = () => [...parent.querySelectorAll("[data-part]")];
  const kept = new Map(parts().map((node) => [node.dataset.part, {
    open: node.open, top: node.scrollTop, focused: node === document.activeElement,
  }]));
  parent.replaceChildren(...children);
  for (const node of parts()) {
    const before = kept.get(node.dataset.part);
    if (node.matches("details") && before) node.open = before.open;
    if (node.matches(".window")) node.scrollTop = before?.top ?? firstScroll(node);
    if (before?.focused) node.focus({ preventScroll: true });
  }
}

/** A long answer opens at its end, where the result tends to be, unless a search found something in it. */
function firstScroll(node) {
  const found = node.querySelector("mark");
  if (found) return found.offsetTop - node.clientHeight / 2;
  return node.matches(".output") ? node.scrollHeight : 0;
}
