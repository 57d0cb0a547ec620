// Keeps a page current: it fetches the page again, and changes only the nodes that differ.
//
//   data-live    a part of the page that is kept current
//   data-fixed   an element within one that belongs to a script
//   data-holds   a list that stands still while it has a selection or the keyboard's focus
//   data-hurry   anywhere on the page, asks for quicker updates
"use strict";

const liveButton = document.getElementById("live");
const warning = document.getElementById("unreachable");
let isLive = true;

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

function standsStill(element) {
  if (element.matches("[data-fixed]")) return true;
  if (!element.matches("[data-holds]")) return false;
  return isSelected(element) || element.querySelector("input:checked, :focus-visible, :active");
}

// The node, from `first` on, that can become `fresh`.
function counterpart(first, fresh) {
  if (!fresh.id) return first && !first.id && first.nodeName === fresh.nodeName ? first : null;
  let node = first;
  while (node && node.id !== fresh.id) node = node.nextSibling;
  return node;
}

function removeUpTo(first, end) {
  while (first !== end) {
    const next = first.nextSibling;
    first.remove();
    first = next;
  }
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (!isSelected(old)) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (standsStill(old)) return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const match = counterpart(next, child);
    if (match) {
      removeUpTo(next, match);
      next = match.nextSibling;
      patch(match, child);
    } else {
      old.insertBefore(child, next);
    }
  }
  removeUpTo(next, null);
}

function showLiveness() {
  const isHeld = [...document.querySelectorAll("[data-holds]")].some(standsStill);
  liveButton.setAttribute("aria-pressed", isLive);
  liveButton.lastElementChild.textContent = !isLive ? "Frozen" : isHeld ? "List held" : "Live";
}

function warn(text) {
  warning.hidden = !text;
  if (warning.lastElementChild.textContent !== text) warning.lastElementChild.textContent = text;
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(30_000) });
  if (response.status === 401) {
    return warn("The dashboard has a new token, so this page is out of date. Open its new link.");
  }
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.getElementById("main")) throw new Error(`status ${response.status}`);
  warn("");
  const hadFocus = document.activeElement;
  for (const part of document.querySelectorAll("[data-live]")) {
    patch(part, page.getElementById(part.id));
  }
  if (!hadFocus.isConnected) document.querySelector("[autofocus], main").focus({ preventScroll: true });
  showLiveness();
  document.dispatchEvent(new Event("redraw"));
}

async function keepCurrent() {
  for (;;) {
    const pause = document.querySelector("[data-hurry]") ? 500 : 2000;
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (!isLive || document.hidden) continue;
    await refresh().catch(() => warn("The dashboard does not answer, so this page is out of date."));
  }
}

function countChosen() {
  const boxes = [...document.querySelectorAll("input[name=key][type=checkbox]")];
  if (!boxes.length) return;
  const count = boxes.filter((box) => box.checked).length;
  document.getElementById("chosen").textContent = count;
  Object.assign(document.getElementById("every"), {
    checked: count === boxes.length,
    indeterminate: count > 0 && count < boxes.length,
  });
}

liveButton.addEventListener("click", () => {
  isLive = !isLive;
  showLiveness();
});

document.addEventListener("change", ({ target }) => {
  if (target.id === "every") {
    for (const box of document.querySelectorAll("input[name=key]")) box.checked = target.checked;
  }
  countChosen();
});

document.addEventListener("keydown", (event) => {
  const search = document.getElementById("q");
  if (event.key === "/" && search && event.target !== search && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.select();
    search.focus();
  }
});

// Going back to a page restores its checkboxes.
addEventListener("pageshow", countChosen);
keepCurrent();
