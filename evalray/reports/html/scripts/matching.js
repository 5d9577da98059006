// Answers a query from the cases that a file holds, as the viewer answers it in DuckDB. See case_query.py.

const PAGE_SIZE = 50;
const LONGEST_PREVIEW = 200;

const pairOf = ({ fails, passes }) => (fails === undefined || passes === undefined ? undefined : [fails, passes]);

function inScope(item, query) {
  const cells = query.cell === undefined ? pairOf(query) : [query.cell];
  return item.outcomes.filter(({ cell }) => cells?.includes(cell) ?? true);
}

function hasCause(outcome, { cause, evaluator }) {
  return [outcome, ...scoresOf(outcome, evaluator)].some((each) => each.cause === cause);
}

/** Numbers keep their spelling, so that 1.0 is not 1. Text that is not JSON has nothing within it. */
function parsedField(text) {
  try {
    return JSON.parse(text, (_, value, raw) => (raw && typeof value === "number" ? JSON.rawJSON(raw.source) : value));
  } catch {
    return undefined;
  }
}

/** A list is held whole, so a key such as `tags.0` is looked up within it. */
function fieldOf(fields, key) {
  const [name, text] = fields.find(([own]) => own === key) ?? fields.find(([own]) => key.startsWith(`${own}.`)) ?? [];
  if (name === undefined || name === key) return text;
  const within = (value, step) => (value && Object.keys(value).includes(step) && typeof value === "object" ? value[step] : undefined);
  const found = key.slice(name.length + 1).split(".").reduce(within, parsedField(text)) ?? undefined;
  return typeof found === "string" ? found : JSON.stringify(found);
}

function meets(item, outcomes, query, words) {
  const { evaluator, key, value, cause } = query;
  const pair = pairOf(query);
  if (!outcomes.length) return false;
  if (evaluator && !outcomes.some((outcome) => scoresOf(outcome, evaluator).length)) return false;
  if (key !== undefined && fieldOf(item.metadata ?? [], key) !== value) return false;
  if (cause && !outcomes.some((outcome) => hasCause(outcome, query))) return false;
  if (pair && !loses(item, pair, evaluator)) return false;
  if (!words.length) return true;
  const answers = outcomes.flatMap((outcome) => searchedTexts(outcome, scoresOf(outcome, evaluator)));
  const texts = [item.id, said(item.input), said(item.expected), ...answers];
  return words.every((word) => texts.some((text) => word.test(text)));
}

/** Remembered, since every query counts the flips, and finding them is most of its work. */
function isFlip(item, evaluator = "") {
  item.flips ??= new Map();
  if (!item.flips.has(evaluator)) item.flips.set(evaluator, Boolean(flipOf(item, evaluator)));
  return item.flips.get(evaluator);
}

function judged(item, outcomes, evaluator) {
  const found = outcomes.flatMap((outcome) => results(outcome, evaluator));
  const verdicts = found.length - countOf(found, "none");
  return {
    item,
    outcomes,
    kinds: {
      all: true,
      fail: found.includes("fail"),
      flip: isFlip(item, evaluator),
      error: found.includes("error"),
      pass: worst(found) === "pass",
    },
    share: verdicts ? countOf(found, "pass") / verdicts : 1,
    merit: merit(outcomes.flatMap((outcome) => scoresOf(outcome, evaluator))) ?? Infinity,
  };
}

const compared = (a, b) => (a < b ? -1 : a > b ? 1 : 0);
const asInDataset = ({ item: a }, { item: b }) => a.dataset - b.dataset || a.position - b.position || compared(a.id, b.id);
const ORDERS = {
  dataset: asInDataset,
  worst: (a, b) => a.share - b.share || compared(a.merit, b.merit) || asInDataset(a, b),
};

function casePage(cases, query) {
  const words = eachWord(query.search);
  const found = cases.flatMap((item) => {
    const outcomes = inScope(item, query);
    return meets(item, outcomes, query, words) ? [judged(item, outcomes, query.evaluator)] : [];
  });
  const ofKind = (kind) => found.filter(({ kinds }) => kinds[kind]);
  const listed = ofKind(query.kind).sort(ORDERS[query.order]);
  const page = Math.min(query.page, Math.max(Math.ceil(listed.length / PAGE_SIZE) - 1, 0));
  return {
    counts: Object.fromEntries(CHOICES.kind.map((kind) => [kind, ofKind(kind).length])),
    page,
    rows: listed.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE).map(({ item, outcomes }) => ({
      dataset: item.dataset,
      id: item.id,
      preview: said(item.input).slice(0, LONGEST_PREVIEW),
      tallies: cellsOf(outcomes).map((cell) => tally(ofCell(outcomes, cell), query.evaluator)),
    })),
  };
}
