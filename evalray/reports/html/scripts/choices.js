// The overview's controls. A choice is kept in the address, so that it can be copied and survives an update.
"use strict";

customElements.define("address-choice", class extends HTMLElement {
  connectedCallback() {
    const query = new URLSearchParams(location.search);
    for (const select of this.querySelectorAll("select")) {
      if ([...select.options].some(({ value }) => value === query.get(select.name))) select.value = query.get(select.name);
    }
    this.onchange = () => this.choose();
    this.showPanel();
  }

  get choice() {
    return [...this.querySelectorAll("select")].map(({ name, value }) => [name, value]);
  }

  choose() {
    const address = new URL(location);
    for (const [name, value] of this.choice) address.searchParams.set(name, value);
    history.replaceState(history.state, "", address);
    this.closest("section").querySelector("lazy-part")?.load();
    this.showPanel();
  }

  /** A file holds a panel for each pair, and a last one for the pairs that it lacks. */
  showPanel() {
    const panels = [...this.closest("section").querySelectorAll("[data-pair]")];
    const pair = [...this.querySelectorAll("select")].map(({ selectedIndex }) => selectedIndex);
    const named = (name) => panels.find((panel) => panel.dataset.pair === name);
    const chosen = named(pair[0] === pair[1] ? "same" : pair.join(" ")) ?? panels.at(-1);
    for (const panel of panels) panel.hidden = panel !== chosen;
  }
});
