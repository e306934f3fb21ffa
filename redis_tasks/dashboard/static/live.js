// Refreshes the page, and says truly whether it is fresh.
"use strict";

const REFRESH_MS = 3000;
const TIMEOUT_MS = 15000;
// These explain the states in which a refresh has failed.
const FAULTS = {
  "No Redis": "Redis is unavailable.",
  "Signed out": "You are signed out. Reload the page to sign in.",
  Offline: "The server doesn't answer.",
  Error: "The server answers with an error.",
};

let connection = "Live"; // "Live", "Waiting" or one of FAULTS
let freshAt = new Date();
let timer = null; // null while a refresh is under way

const isFrozen = () => sessionStorage.getItem("redis-tasks-frozen") === "true";

// Return whether the user is selecting or clicking, which moving the content would spoil.
function isHeld() {
  const main = document.getElementById("main");
  const selection = getSelection();
  const selected = !selection.isCollapsed && selection.containsNode(main, true);
  return selected || main.querySelector(":active") !== null;
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text; // a screen reader says each change
}

function showState() {
  const fault = FAULTS[connection];
  const state = isFrozen() ? "Frozen" : !fault && isHeld() ? "Held" : connection;
  const button = document.getElementById("live");
  button.dataset.state = state;
  setText(button.lastElementChild, state);

  const isStale = fault && document.getElementById("main").dataset.live !== "No Redis";
  const warning = `${fault} This page is as it was at ${freshAt.toLocaleTimeString()}.`;
  setText(document.getElementById("stale"), isStale ? warning : "");
}

// Fetch the page again and show it. Return the state of the connection.
async function refresh() {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(location.href, { redirect: "manual", signal });
  if (response.type === "opaqueredirect" || [401, 403].includes(response.status)) return "Signed out";
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("main");
  if (fresh?.dataset.live !== "Live") return fresh?.dataset.live ?? "Error";
  if (!isFrozen() && !isHeld()) {
    patch(document.getElementById("main"), fresh);
    document.title = page.title;
    freshAt = new Date();
  }
  return "Live";
}

async function keepFresh() {
  timer = null;
  if (!document.hidden && !isFrozen()) {
    const slow = setTimeout(() => {
      if (connection === "Live") connection = "Waiting";
      showState();
    }, REFRESH_MS);
    connection = await refresh().catch(() => "Offline");
    clearTimeout(slow);
    showState();
  }
  timer = setTimeout(keepFresh, REFRESH_MS);
}

function refreshNow() {
  if (timer === null) return;
  clearTimeout(timer);
  keepFresh();
}

addEventListener("DOMContentLoaded", () => {
  const button = document.getElementById("live");
  if (!button) return;
  button.addEventListener("click", () => {
    sessionStorage.setItem("redis-tasks-frozen", !isFrozen());
    showState();
    refreshNow();
  });
  document.addEventListener("selectionchange", showState);
  document.addEventListener("visibilitychange", refreshNow);
  connection = document.getElementById("main").dataset.live;
  showState();
  timer = setTimeout(keepFresh, REFRESH_MS);
});
