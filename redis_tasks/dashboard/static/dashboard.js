// The theme switch, and help with forms. Every page and form works without the scripts.
"use strict";

const RESUBMIT_MS = 10000;
const root = document.documentElement;

// Django's admin keeps its theme under the same key, so the two agree.
root.dataset.theme = localStorage.getItem("theme") ?? "auto";
root.classList.add("scripted");

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const shown = root.dataset.theme === "auto" ? system : root.dataset.theme;
  const wanted = shown === "dark" ? "light" : "dark";
  root.dataset.theme = wanted === system ? "auto" : wanted;
  localStorage.setItem("theme", root.dataset.theme);
}

// A page submits one change. The lock lapses, because the user may have stopped the request.
const unlock = () => root.classList.remove("submitting");
addEventListener("pageshow", unlock);
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (root.classList.contains("submitting")) return event.preventDefault();
  root.classList.add("submitting");
  setTimeout(unlock, RESUBMIT_MS);
});

// The second half of a double click may land on the next page, on whatever button is there.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});

addEventListener("DOMContentLoaded", () => {
  document.getElementById("theme").addEventListener("click", switchTheme);
  document.getElementById("continue")?.submit();

  // Remove the notice's parameters from the URL, so that a reload doesn't show it again.
  const url = new URL(location);
  if (url.searchParams.has("done")) {
    for (const name of ["done", "count", "about"]) url.searchParams.delete(name);
    history.replaceState(null, "", url);
  }
});
