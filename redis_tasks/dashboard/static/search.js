// Continues a search by itself, and adds each page's results to those that are shown.
"use strict";

let isSearching = true;

async function keepSearching() {
  const unfinished = () => document.querySelector("#searched[data-unfinished] [rel=next]");
  while (isSearching && unfinished()) {
    document.documentElement.classList.add("searching");
    const response = await fetch(unfinished().href);
    if (response.redirected) return location.replace(response.url); // it was a job's id
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!page.getElementById("searched")) return; // the link stays, and leads to the error
    const results = document.getElementById("results");
    for (const row of page.querySelectorAll("#results tbody tr")) {
      // A search may meet a job again, in its next state.
      if (row.dataset.key) results.querySelector(`[data-key="${CSS.escape(row.dataset.key)}"]`)?.remove();
      results.querySelector("tbody").append(row);
    }
    results.hidden = !results.querySelector("tbody tr");
    patch(document.getElementById("searched"), page.getElementById("searched"));
  }
}

addEventListener("DOMContentLoaded", () => {
  document.getElementById("stop")?.addEventListener("click", () => (isSearching = false));
  keepSearching().finally(() => document.documentElement.classList.remove("searching"));
});
