// The browser's state as the page's address. `case_query.address` writes the same fields.

const DEFAULTS = { kind: "all", search: "", order: "worst", page: 0, dataset: 0 };
const CHOICES = { kind: ["all", "fail", "flip", "error", "pass"], order: ["worst", "dataset"] };
const NARROWING = ["cell", "evaluator", "fails", "passes", "key", "value", "cause", "search"];
const QUERY = ["kind", ...NARROWING, "order", "page"];
const PLACE = ["dataset", "case", "outcome", "epoch"];
const NUMBERS = ["cell", "fails", "passes", "page", "dataset", "outcome", "epoch"];

const isCasesAddress = (hash) => /^#cases(\?|$)/.test(hash);
const isSet = (state, name) => state[name] !== undefined && state[name] !== DEFAULTS[name];
const without = (names) => Object.fromEntries(names.map((name) => [name, DEFAULTS[name]]));

/** A field that makes no sense, as in an address that was cut short, is left at its default. */
function readAddress(hash) {
  const state = { ...DEFAULTS };
  for (const [name, text] of new URLSearchParams(hash.slice("#cases".length))) {
    if (NUMBERS.includes(name)) {
      if (/^\d{1,9}$/.test(text)) state[name] = Number(text);
    } else if ([...QUERY, ...PLACE].includes(name) && (CHOICES[name]?.includes(text) ?? true)) {
      state[name] = text;
    }
  }
  return state;
}

function parameters(state, names) {
  return String(new URLSearchParams(names.filter((name) => isSet(state, name)).map((name) => [name, state[name]])));
}

const addressOf = (state) => `#cases?${parameters(state, [...QUERY, ...PLACE])}`.replace(/\?$/, "");
