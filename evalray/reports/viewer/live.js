// Keeps a served page current. It changes only the nodes that differ, so the reader keeps their place.

const POLL_MILLISECONDS = 2000;
// A large run takes a while to read, and its writer may need the same processors.
const RESTS_PER_UPDATE = 3;
const LONGEST_REST_MILLISECONDS = 60_000;

function keepCurrent(version) {
  const notice = Object.assign(document.createElement("p"), { id: "stale", className: "card warning", hidden: true });
  notice.setAttribute("role", "status");
  document.querySelector("main").prepend(notice);

  async function update() {
    const response = await fetch(location.pathname + location.search, { headers: { "If-None-Match": version } });
    if (response.status === 304) return;
    const fresh = await htmlOf(response);
    for (const id of ["sections", "overview"]) morph(document.getElementById(id), fresh.getElementById(id));
    version = response.headers.get("ETag");
    const data = fresh.getElementById("data");
    if (data) {
      // Setting the text of a script is refused by the page's policy, even if it is only JSON.
      document.getElementById("data").replaceWith(data);
      document.dispatchEvent(new Event("evalray:refresh"));
    }
    await Promise.all([...document.querySelectorAll("lazy-part")].map((part) => part.load()));
  }

  async function poll() {
    const started = performance.now();
    try {
      // An update would overtake what the reader has just asked for.
      if (!document.hidden && !document.querySelector("[aria-busy=true]")) await update();
      notice.hidden = true;
    } catch (error) {
      const cause = error instanceof TypeError ? "The viewer does not answer. Is evalray view still running?" : error.message;
      const words = `This page may be out of date. ${cause}`;
      if (notice.textContent !== words) notice.textContent = words;
      notice.hidden = false;
    }
    const rest = Math.min(RESTS_PER_UPDATE * (performance.now() - started), LONGEST_REST_MILLISECONDS);
    setTimeout(poll, Math.max(rest, POLL_MILLISECONDS));
  }

  setTimeout(poll, POLL_MILLISECONDS);
}
