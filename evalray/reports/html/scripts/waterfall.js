// An outcome's spans against time.

const DEEPEST_INDENT = 8;

function waterfall(name, spans) {
  const whole = Math.max(...spans.map(({ start, length }) => start + length)) || 1;
  return spans.map((span, place) => {
    const label = el("span", "label",
      span.tool && el("span", "note", "tool "), el("span", "name", span.name), span.error && el("span", "tag", "✕ failed"));
    label.style.paddingLeft = `${Math.min(span.depth, DEEPEST_INDENT) * 10}px`;
    const bar = el("span", "bar");
    bar.style.left = `${(100 * span.start) / whole}%`;
    bar.style.width = `${(100 * span.length) / whole}%`;
    const row = folded(`${name} ${place}`,
      [label, el("span", "track", bar), el("span", "note time", duration(span.length))],
      [span.error && block(span.error, "code problem"), block(span.attributes ?? "", "code")]);
    row.className = span.error ? "span problem" : "span";
    return row;
  });
}
