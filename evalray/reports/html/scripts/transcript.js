// The turns of a conversation.

function turnRow({ role, text, number, breach }, words) {
  const side = /^(assistant|target)/.test(role) ? "reply" : role.startsWith("tool") ? "tool" : "";
  return el("div", `turn ${side} ${breach ? "breached" : ""}`,
    el("h5", "", number && `Turn ${number} · `, role.replace("_", " "), breach && el("span", "tag", "✕ breach")),
    block(text, side === "tool" ? "code" : "", words));
}

const transcript = (turns, words) => turns.map((turn) => turnRow(turn, words));
const hasBreach = (turns) => Boolean(turns?.some(({ breach }) => breach));

/** A text or a conversation, in a box that scrolls if it is long. */
function textWindow(name, className, value, words) {
  const content = Array.isArray(value) ? transcript(value, words) : block(value, "", words);
  return part(name, el("div", `window ${className}`, content));
}
