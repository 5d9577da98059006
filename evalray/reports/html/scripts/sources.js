// Where cases come from: the file itself, or the viewer's server.

function fileSource({ cases, totals }) {
  const held = casePage(cases, DEFAULTS).counts;

  /** A count of the cases here must not pass for a count of the run's. */
  function countWords(count, kind, query) {
    if (!NARROWING.some((name) => isSet(query, name))) {
      return count < totals[kind] ? `${grouped(count)} of ${grouped(totals[kind])}` : grouped(count);
    }
    // A case that one cell passes may be of any kind in the whole run.
    const wider = kind === "pass" ? "all" : kind;
    return grouped(count) + (held[wider] < totals[wider] ? "+" : "");
  }

  const isWhole = held.all === totals.all;
  return {
    page: async (query) => casePage(cases, query),
    case: async (place) => cases.find(({ dataset, id }) => dataset === place.dataset && id === place.case),
    countWords,
    where: isWhole ? "in this run" : "among those that this file holds",
    note: isWhole ? "" : `This file holds ${grouped(held.all)} of ${grouped(totals.all)} cases, with errors, flips and `
      + "failures first. Search and filters cover these alone, so a count that ends in + may be higher in the run. "
      + "The command evalray view shows every case.",
  };
}

function serverSource() {
  async function get(address) {
    const response = await fetch(address);
    if (!response.ok && response.status !== 404) throw new Error(await response.text());
    return response.ok ? response.json() : undefined;
  }

  return {
    async page(query) {
      const page = await get(`cases?${parameters(query, QUERY)}`);
      if (!page) throw new Error("The run is no longer there.");
      return page;
    },
    case: (place) => get(`case?${new URLSearchParams({ dataset: place.dataset, case: place.case })}`),
    countWords: grouped,
    where: "in this run",
    note: "",
  };
}

function readRun() {
  const data = JSON.parse(byId("data").textContent);
  return { cells: data.cells, evaluators: data.evaluators, source: data.cases ? fileSource(data) : serverSource() };
}
