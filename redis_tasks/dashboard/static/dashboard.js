// Live refresh and the theme switch. Every page and form works without this script.
"use strict";

const REFRESH_MS = 3000;
const root = document.documentElement;

// Django's admin keeps its theme under the same key, so the two agree.
root.dataset.theme = localStorage.getItem("theme") ?? "auto";

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const shown = root.dataset.theme === "auto" ? system : root.dataset.theme;
  const wanted = shown === "dark" ? "light" : "dark";
  root.dataset.theme = wanted === system ? "auto" : wanted;
  localStorage.setItem("theme", root.dataset.theme);
}

const isFrozen = () => sessionStorage.getItem("redis-tasks-frozen") === "true";

function showState(state) {
  const button = document.getElementById("live");
  button.dataset.state = state;
  button.lastElementChild.textContent = state;
}

// Return whether the user is selecting, clicking or typing in this part of the page.
// Replacing the part would interrupt that.
function isInUse(part) {
  const selection = getSelection();
  const selected = !selection.isCollapsed && part.contains(selection.anchorNode);
  return selected || part.querySelector(":active, input:focus, select:focus") !== null;
}

function replace(part, fresh) {
  const controls = (within) => [...within.querySelectorAll("a, button")];
  const identity = (control) => control.getAttribute("href") ?? control.ariaLabel;
  const focused = controls(part).find((control) => control === document.activeElement);
  const scrolled = [...part.querySelectorAll(".scrolls")].map((box) => box.scrollLeft);
  const filters = part.querySelector(".filters"); // keep the form, with what has been typed in it
  if (filters) fresh.querySelector(".filters")?.replaceWith(filters);
  part.replaceWith(fresh);
  fresh.querySelectorAll(".scrolls").forEach((box, i) => (box.scrollLeft = scrolled[i] ?? 0));
  if (focused) {
    controls(fresh).find((each) => identity(each) === identity(focused))?.focus({ preventScroll: true });
  }
}

async function refresh() {
  const response = await fetch(location.href, { redirect: "manual", signal: AbortSignal.timeout(15000) });
  if (response.type === "opaqueredirect" || [401, 403].includes(response.status)) return "Signed out";
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const parts = [...page.querySelectorAll("[data-live]")];
  if (!parts.length) return "Offline";
  for (const fresh of parts) {
    const part = document.getElementById(fresh.id);
    if (!isFrozen() && !isInUse(part) && !part.isEqualNode(fresh)) replace(part, fresh);
  }
  document.title = page.title;
  return "Live";
}

async function keepFresh() {
  if (!document.hidden && !isFrozen()) {
    const state = await refresh().catch(() => "Offline");
    if (!isFrozen()) showState(state);
  }
  setTimeout(keepFresh, REFRESH_MS);
}

addEventListener("DOMContentLoaded", () => {
  root.classList.add("scripted");
  document.getElementById("theme").addEventListener("click", switchTheme);
  document.getElementById("continue")?.submit();

  // Remove the notice's parameters from the URL, so that a reload doesn't show it again.
  const url = new URL(location);
  if (url.searchParams.has("done")) {
    for (const name of ["done", "count"]) url.searchParams.delete(name);
    history.replaceState(null, "", url);
  }

  const live = document.getElementById("live");
  if (!live) return;
  const showChoice = () => showState(isFrozen() ? "Frozen" : "Live");
  live.addEventListener("click", () => {
    sessionStorage.setItem("redis-tasks-frozen", !isFrozen());
    showChoice();
  });
  showChoice();
  setTimeout(keepFresh, REFRESH_MS);
});
