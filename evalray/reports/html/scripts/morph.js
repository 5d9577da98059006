// Makes what is on show the same as a fresh copy. Nodes that stay keep their focus, scroll and selection.

const keyOf = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;
const topOf = (node) => node.getBoundingClientRect().top;
const isInView = (node) => node !== document.body && topOf(node) >= 0 && topOf(node) < innerHeight;

function morph(shown, fresh) {
  const focused = document.activeElement;
  const anchor = isInView(focused) ? focused : scrollY && document.elementFromPoint(innerWidth / 2, innerHeight / 2);
  const top = anchor && topOf(anchor);
  morphChildren(shown, fresh);
  // What the reader is looking at stays where it is, whatever has grown above it.
  if (anchor?.isConnected) scrollBy({ top: topOf(anchor) - top, behavior: "instant" });
  // A node loses the focus when it is moved.
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

function morphChildren(shown, fresh) {
  const spare = Map.groupBy(shown.childNodes, keyOf);
  const wanted = [...fresh.childNodes].map((node) => {
    const kept = spare.get(keyOf(node))?.shift();
    if (kept) morphNode(kept, node);
    return kept ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = shown.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else shown.insertBefore(node, next);
  }
}

function morphNode(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.localName === "lazy-part") return;
  // What is unfolded and what is chosen are the reader's.
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "selected" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  const chosen = shown.value;
  morphChildren(shown, fresh);
  if (shown.localName === "select" && [...shown.options].some(({ value }) => value === chosen)) shown.value = chosen;
}
