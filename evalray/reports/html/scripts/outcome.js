// One cell's card in an open case: the tally of its epochs, and the outcome of one of them.

/** The epoch that the address names, or else the one that best shows why the case is listed. */
function shownEpoch(outcomes, state, words) {
  const named = outcomes.find(({ cell, epoch }) => cell === state.outcome && epoch === state.epoch);
  const wanted = state.passes === outcomes[0].cell ? ["pass", ...RESULTS] : RESULTS;
  const preferences = [
    (outcome) => state.cause && hasCause(outcome, state),
    (outcome) => !outcome.brief,
    (outcome) => words && searchedTexts(outcome).some((text) => words.test(text)),
    (outcome) => state.kind === "fail" && results(outcome, state.evaluator).includes("fail"),
    ...wanted.map((result) => (outcome) => resultOf(outcome, state.evaluator) === result),
  ];
  return named ?? preferences.reduce((left, prefers) => (left.some(prefers) ? left.filter(prefers) : left), outcomes)[0];
}

function epochPicker(outcomes, shown, { state, go }) {
  const buttons = outcomes.map((outcome) => {
    const { cell, epoch } = outcome;
    const result = resultOf(outcome, state.evaluator);
    const label = `Epoch ${epoch}: ${WORDS[result]}`;
    const node = button(`${cell} epoch ${epoch}`, `mark ${result}`, MARKS[result], () => go({ outcome: cell, epoch }));
    return withAttributes(node, { "aria-label": label, title: label, "aria-pressed": outcome === shown });
  });
  return el("div", "epochs", el("b", "tally", tallyWords(tally(outcomes, state.evaluator))), el("span", "marks", buttons));
}

function facts({ epoch, seconds, tokens, cost, finish }, isRepeated) {
  return [
    isRepeated && `epoch ${epoch}`,
    seconds && duration(seconds * 1000),
    tokens && `${grouped(tokens)} tokens`,
    cost && `cost ${cost.toLocaleString("en", { maximumSignificantDigits: 3 })}`,
    finish && finish !== "stop" && `ended by ${finish}`,
  ].filter(Boolean).join(" · ");
}

function scoreRow(score, words) {
  const value = score.value === undefined ? score.item : String(Number(Number(score.value).toPrecision(6)));
  const verdict = [value, score.label, score.status !== "scored" && score.status.replace("_", " ")];
  return el("div", "score",
    el("div", "line", el("span", "", mark(scoreResult(score)), el("bdi", "", score.evaluator)),
      el("b", "", highlighted(verdict.filter(Boolean).join(" · "), words))),
    score.reason && block(score.reason, "reason", words));
}

function answer(outcome, name, words) {
  const { output, error, rolledBack, turns, breached, brief } = outcome;
  if (brief) return el("p", "note", "The texts of this epoch are left out. evalray query has them.");
  const isUnplaced = breached && ![output, rolledBack, turns].some(hasBreach);
  return [
    Array.isArray(output) && transcript(`${name} output`, output, words),
    typeof output === "string" && textWindow(`${name} output`, "output", output, words),
    isUnplaced && el("p", "note breached", el("span", "tag", "✕ breach"), " The evaluator names no single turn."),
    error && block(error, "code problem", words),
  ];
}

function folds(outcome, name) {
  const { output, traceback, printed, reasoning, rolledBack, turns, spans, spanCount } = outcome;
  const fold = (title, content, open, count) => folded(`${name} ${title}`, [title, count && ` (${count})`], content, open);
  return [
    rolledBack && fold("Rolled back", transcript(`${name} undone`, rolledBack), hasBreach(rolledBack)),
    traceback && fold("Traceback", block(traceback, "code")),
    printed && fold("Printed", block(printed, "code")),
    reasoning && fold("Reasoning", block(reasoning)),
    turns && fold("Transcript", transcript(`${name} turn`, turns), output === undefined || hasBreach(turns), turns.length),
    spans && fold("Spans", waterfall(`${name} span`, spans), true,
      spans.length < spanCount ? `${spans.length} of ${grouped(spanCount)}` : spanCount),
  ];
}

function outcomeCard(outcomes, context) {
  const { state, words, cells } = context;
  const outcome = shownEpoch(outcomes, state, words);
  const name = `${outcome.cell} ${outcome.epoch}`;
  const result = resultOf(outcome, state.evaluator);
  const isRepeated = outcomes.length > 1;
  const card = el("article", `outcome ${result}`,
    el("h4", "", mark(result), el("bdi", "", cells[outcome.cell])),
    isRepeated && epochPicker(outcomes, outcome, context),
    el("p", "note", facts(outcome, isRepeated)),
    answer(outcome, name, words),
    outcome.scores.filter(({ status }) => status !== "task_failed").map((score) => scoreRow(score, words)),
    folds(outcome, name));
  const label = `${cells[outcome.cell]}: ${WORDS[result]}`;
  return part(`outcome ${outcome.cell}`, withAttributes(card, { tabindex: -1, "aria-label": label }));
}
