// A search as regular expressions, as `CaseQuery.patterns` makes them.

const ALIKE = ["'\u2018\u2019\u02bc", '"\u201c\u201d', "-\u2010\u2011\u2013\u2014\u2212"];

function patterns(search) {
  const pattern = (character) => {
    const alike = ALIKE.find((group) => group.includes(character));
    return alike ? `[${alike}]` : character.replace(/[\\^$.*+?()[\]{}|]/, "\\$&");
  };
  const longestFirst = search.split(/\s+/).filter(Boolean).sort((a, b) => b.length - a.length);
  return longestFirst.map((word) => [...word].map(pattern).join(""));
}

const eachWord = (search) => patterns(search).map((pattern) => new RegExp(pattern, "iu"));
const anyWord = (search) => (search.trim() ? new RegExp(`(${patterns(search).join("|")})`, "iu") : null);

/** An input or an output is a text, or the turns of a conversation. */
function said(value) {
  if (!Array.isArray(value)) return value ?? "";
  return value.filter(({ role }) => role !== "tool call").map(({ text }) => text).join("\n");
}

function searchedTexts(outcome, scores = outcome.scores) {
  return [said(outcome.output), outcome.error, ...scores.flatMap(({ label, reason }) => [label, reason])].filter(Boolean);
}
