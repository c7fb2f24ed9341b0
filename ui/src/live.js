// @ts-check
// Keeps a live page up to date: fetches it again each second, and swaps in the parts that have changed.
"use strict";

const PAUSE_MS = 1000;

/**
 * Each live part as the server last sent it, by id.
 * @type {Map<string, string>}
 */
const lastSent = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));

/**
 * Keeps what the person has opened, and the link or button that they are on.
 * @param {HTMLElement} part
 * @param {Element} fresh
 * @returns {void}
 */
function swap(part, fresh) {
  const wasOpen = new Map([...part.querySelectorAll("details")].map((details) => [details.id, details.open]));
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  part.replaceChildren(...fresh.childNodes);
  for (const details of part.querySelectorAll("details")) {
    details.open = wasOpen.get(details.id) ?? details.open;
  }
  for (const control of part.querySelectorAll("a, button, summary")) {
    if (focused && control instanceof HTMLElement && nameOf(control) === nameOf(focused)) {
      control.focus({ preventScroll: true });
    }
  }
}

/**
 * @param {Element} control
 * @returns {string}
 */
function nameOf(control) {
  return control.getAttribute("href") ?? (control.id || (control.parentElement?.id ?? ""));
}

/** @returns {Promise<boolean>} whether the page is still live */
async function refresh() {
  const response = await fetch(location.href);
  if (!response.ok) {
    throw new Error(response.statusText);
  }
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const part = document.getElementById(fresh.id);
    if (part && lastSent.get(fresh.id) !== fresh.innerHTML) {
      lastSent.set(fresh.id, fresh.innerHTML);
      swap(part, fresh);
    }
  }
  return page.body.hasAttribute("data-is-live");
}

/** @returns {Promise<void>} */
async function keepFresh() {
  let isLive = true;
  let hasFailed = false;
  try {
    isLive = document.hidden || (await refresh());
  } catch {
    hasFailed = true;
  }
  document.getElementById("offline")?.toggleAttribute("hidden", !hasFailed);
  if (isLive) {
    setTimeout(keepFresh, PAUSE_MS);
  }
}

if (document.body.hasAttribute("data-is-live")) {
  setTimeout(keepFresh, PAUSE_MS);
}
