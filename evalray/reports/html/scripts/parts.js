// Fetches the slow parts of a served page after its first paint.
"use strict";

// Only what our server rendered, through the page's own escaping templates, is read as HTML.
const serverHtml = window.trustedTypes?.createPolicy("evalray", { createHTML: (html) => html });

/** The server's answer as a document, whose scripts do not run. */
async function htmlOf(response) {
  const text = await response.text();
  if (!response.ok) throw new Error(text || response.statusText);
  return new DOMParser().parseFromString(serverHtml?.createHTML(text) ?? text, "text/html");
}

/** `<lazy-part src>` loads itself, with the page's own query and the choices of its section. */
customElements.define("lazy-part", class extends HTMLElement {
  connectedCallback() {
    this.load();
  }

  async load() {
    const address = new URL(this.getAttribute("src"), location);
    // The default choice can change as a run goes on, and the part must be of the one on show.
    for (const { name, value } of this.closest("section").querySelectorAll("address-choice select")) {
      address.searchParams.set(name, value);
    }
    for (const [key, value] of new URLSearchParams(location.search)) address.searchParams.set(key, value);
    const request = (this.request = fetch(address).then(htmlOf));
    this.setAttribute("aria-busy", true);
    const fresh = await request.then((page) => page.body, (error) => {
      const holder = document.createElement("div");
      holder.append(Object.assign(document.createElement("p"), { className: "card warning", textContent: error.message }));
      return holder;
    });
    if (request !== this.request) return;
    this.removeAttribute("aria-busy");
    morph(this, fresh);
  }
});
