// The turns of a conversation.

/** `content` is what stands for the turn's text. */
function turnRow({ role, number, breach }, content) {
  const side = /^(assistant|target)/.test(role) ? "reply" : role.startsWith("tool") ? "tool" : "";
  return el("div", `turn ${side} ${breach ? "breached" : ""}`,
    el("h5", "", number && `Turn ${number} · `, role.replace("_", " "), breach && el("span", "tag", "✕ breach")),
    content);
}

/** A text or a conversation, in a box that scrolls if it is long. */
function textWindow(name, className, value, words) {
  const content = Array.isArray(value)
    ? value.map((turn) => turnRow(turn, block(turn.text, "", words)))
    : block(value, "", words);
  return part(name, el("div", `window ${className}`, content));
}

function transcript(name, turns, words) {
  return turns.map((turn, place) => turnRow(turn, textWindow(`${name} ${place}`, "", turn.text, words)));
}

const hasBreach = (turns) => Boolean(turns?.some(({ breach }) => breach));
