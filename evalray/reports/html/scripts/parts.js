// Fetches the slow parts of a served page after its first paint.
"use strict";

// Only what our server rendered, through the page's own escaping templates, is read as HTML.
const serverHtml = window.trustedTypes?.createPolicy("evalray", { createHTML: (html) => html });

/** The server's answer as a document, whose scripts do not run. */
async function fetchHtml(address) {
  const response = await fetch(address);
  const text = await response.text();
  if (!response.ok) throw new Error(text || response.statusText);
  return new DOMParser().parseFromString(serverHtml?.createHTML(text) ?? text, "text/html");
}

const partsShown = new Map();

/** `<lazy-part src>` loads itself, with the page's own query. An earlier copy stands in meanwhile. */
customElements.define("lazy-part", class extends HTMLElement {
  connectedCallback() {
    const earlier = partsShown.get(this.getAttribute("src"));
    if (earlier && earlier !== this) this.replaceChildren(...earlier.childNodes);
    partsShown.set(this.getAttribute("src"), this);
    this.load();
  }

  async load() {
    const address = new URL(this.getAttribute("src"), location);
    for (const [key, value] of new URLSearchParams(location.search)) address.searchParams.set(key, value);
    const request = (this.request = fetchHtml(address));
    this.setAttribute("aria-busy", true);
    const nodes = await request.then(
      (page) => [...page.body.childNodes],
      (error) => [Object.assign(document.createElement("p"), { className: "card warning", textContent: error.message })],
    );
    if (request !== this.request) return;
    this.removeAttribute("aria-busy");
    // Left alone if nothing changed, so that focus and open details survive an update.
    const html = nodes.map((node) => node.outerHTML).join("");
    if (html !== this.firstElementChild?.rendered) this.replaceChildren(...nodes);
    if (this.firstElementChild) this.firstElementChild.rendered = html;
  }
});
