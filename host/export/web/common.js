// Elements and numbers. The build joins the scripts into one, in the order of meson.build.
"use strict";

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * Names from the guest reach the page only as text, never as markup.
 * @param {string} tag
 */
function element(tag, className = "", text = "") {
  const made = document.createElement(tag);
  made.className = className;
  made.textContent = text;
  return made;
}

/** @param {HTMLElement} parent @param {HTMLElement[]} children Too many to spread, perhaps. */
function fill(parent, children) {
  parent.replaceChildren();
  for (const child of children) parent.append(child);
}

/** @param {string} id @param {string} text Hides the element if empty. */
function say(id, text) {
  byId(id).textContent = text;
  byId(id).hidden = !text;
}

/** @param {string} id @param {boolean} pressed */
function setPressed(id, pressed) {
  byId(id).setAttribute("aria-pressed", String(pressed));
}

/** @param {string} id @param {() => void} action */
function onClick(id, action) {
  byId(id).addEventListener("click", action);
}

/**
 * Scrolls @pane alone, and only if it must.
 * @param {HTMLElement} pane @param {Element} item @param {number} place From 0, the top, to 1.
 */
function reveal(pane, item, place) {
  const top = item.getBoundingClientRect().top - pane.getBoundingClientRect().top;
  if (top < 0 || top > pane.clientHeight - 20) pane.scrollTop += top - place * pane.clientHeight;
}

/**
 * Makes a list one stop of Tab, within which the arrows move.
 * @param {HTMLElement} list
 */
function moveByArrows(list) {
  const items = () => /** @type {HTMLElement[]} */ ([...list.querySelectorAll("[tabindex]")]);
  list.addEventListener("focusin", ({ target }) => {
    if (target === list) return;
    for (const item of items()) item.tabIndex = item === target ? 0 : -1;
  });
  list.addEventListener("keydown", (event) => {
    const here = /** @type {HTMLElement} */ (event.target);
    if (event.altKey) return;
    if (event.key === "Enter" || event.key === " ") here.click();
    else if (/^Arrow(Down|Right)$/.test(event.key)) items()[items().indexOf(here) + 1]?.focus();
    else if (/^Arrow(Up|Left)$/.test(event.key)) items()[items().indexOf(here) - 1]?.focus();
    else return;
    event.preventDefault();
  });
}

/** @param {number} value @param {number} low @param {number} high */
function clamp(value, low, high) {
  return Math.max(low, Math.min(high, value));
}

/** @param {number} part @param {number} whole */
function percent(part, whole) {
  const value = whole ? (100 * part) / whole : 0;
  return value > 0 && value < 0.05 ? "<0.1%" : `${value.toFixed(1)}%`;
}

const GROUPED = new Intl.NumberFormat("en-US", { maximumFractionDigits: 1 });

/** @param {number} number @param {string} noun */
function counted(number, noun) {
  return `${GROUPED.format(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} weight @param {string} unit */
function cost(weight, unit) {
  if (!weight) return "0";
  if (unit !== "ns") return `${GROUPED.format(weight)} ${unit}`;
  if (weight >= 1e9) return `${(weight / 1e9).toFixed(2)} s`;
  if (weight >= 1e6) return `${(weight / 1e6).toFixed(1)} ms`;
  return weight >= 1e3 ? `${(weight / 1e3).toFixed(1)} µs` : `${weight.toFixed(0)} ns`;
}

/**
 * That a side has no sample of some code does not mean that it never ran there.
 * @param {number} before @param {number} after
 */
function unsampledSide(before, after) {
  return !before ? "no sample in base" : !after ? "no sample in new" : "";
}

/**
 * @param {number} before @param {number} after @param {string} unit
 * @param {string} remark Takes the place of the percentage.
 */
function change(before, after, unit, remark = unsampledSide(before, after)) {
  const size = Math.abs(after - before);
  // Scaling two equal costs by different factors leaves a rounding error.
  if (size <= before * 1e-12) return "0";
  const sign = after > before ? "+" : "−";
  const relative = remark || (before && after ? sign + percent(size, before) : "");
  return `${sign}${cost(size, unit)}${relative && ` (${relative})`}`;
}
