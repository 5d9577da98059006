// What a case's scores add up to. case_query.py defines these terms.

const RESULTS = ["error", "fail", "pass", "none"];

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const mean = (numbers) => (numbers.length ? sum(numbers) / numbers.length : undefined);
const worst = (found) => RESULTS.find((result) => found.includes(result)) ?? "none";
const countOf = (found, result) => found.filter((each) => each === result).length;
const cellsOf = (outcomes) => [...new Set(outcomes.map(({ cell }) => cell))];
const ofCell = (outcomes, cell) => outcomes.filter((outcome) => outcome.cell === cell);
const scoresOf = (outcome, evaluator) => outcome.scores.filter((score) => !evaluator || score.evaluator === evaluator);

function scoreResult(score) {
  if (score.status === "error") return "error";
  return score.passed === undefined ? "none" : score.passed ? "pass" : "fail";
}

const results = (outcome, evaluator) => (outcome.error ? ["error"] : scoresOf(outcome, evaluator).map(scoreResult));
const resultOf = (outcome, evaluator) => worst(results(outcome, evaluator));

/** Of one cell's outcomes. */
function tally(outcomes, evaluator) {
  const found = outcomes.map((outcome) => resultOf(outcome, evaluator));
  const [passed, failed, errors] = ["pass", "fail", "error"].map((result) => countOf(found, result));
  return { cell: outcomes[0].cell, outcomes: outcomes.length, passed, failed, errors };
}

const tallyResult = ({ errors, failed, passed }) => (errors ? "error" : failed ? "fail" : passed ? "pass" : "none");

function tallyWords({ outcomes, passed, failed, errors }) {
  const verdicts = passed + failed ? `${passed} of ${outcomes} passed` : `${outcomes} epochs`;
  return errors ? `${verdicts}, ${errors} ${errors === 1 ? "error" : "errors"}` : verdicts;
}

function merit(scores) {
  const valued = scores.filter(({ value }) => value !== undefined);
  return mean(valued.map(({ value, minimize }) => (minimize ? -Number(value) : Number(value))));
}

/** For each evaluator in scope, each cell's pass rate and mean merit. */
function standings(item, evaluator) {
  const names = new Set(item.outcomes.flatMap((outcome) => scoresOf(outcome, evaluator).map((score) => score.evaluator)));
  return [...names].map((name) => cellsOf(item.outcomes).map((cell) => {
    const scores = ofCell(item.outcomes, cell).flatMap((outcome) => scoresOf(outcome, name));
    const tries = scores.filter(({ passed, status }) => passed !== undefined || status === "task_failed");
    return { cell, rate: mean(tries.map(({ passed }) => (passed ? 1 : 0))), merit: merit(scores) };
  }));
}

/** The cells with the lowest and the highest pass rate, if the case is a flip. */
function flipOf(item, evaluator) {
  for (const cells of standings(item, evaluator)) {
    const ranked = cells.filter(({ rate }) => rate !== undefined).sort((a, b) => a.rate - b.rate);
    if (ranked[0]?.rate < ranked.at(-1)?.rate) return [ranked[0].cell, ranked.at(-1).cell];
  }
  return undefined;
}

function loses(item, pair, evaluator) {
  return standings(item, evaluator).some((cells) => {
    const [loser, winner] = pair.map((cell) => cells.find((each) => each.cell === cell) ?? {});
    const measure = loser.rate === undefined || winner.rate === undefined ? "merit" : "rate";
    return loser[measure] < winner[measure];
  });
}
