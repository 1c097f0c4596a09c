// DOM helpers.
"use strict";

const FOCUSABLE_SELECTOR = "a[href], button, input, select";
const MAX_ITEMS_WITHOUT_SKIP_BUTTON = 20;

function getElement(selector) {
  return document.querySelector(selector);
}

// `children` are nodes or strings. A string is inserted as text and is never parsed as HTML.
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Set the text of `element`, and hide it if there is none.
function setMessage(element, text) {
  Object.assign(element, { textContent: text, hidden: !text });
}

// Fill `container` with a tile for each label and value in `totals`.
function renderTotals(container, totals) {
  const createTile = ([label, value]) => createElement("div", {}, createElement("b", {}, value), label);
  container.replaceChildren(...Object.entries(totals).map(createTile));
}

// A list that creates the elements of its items one page at a time.
class PagedList {
  #items = [];
  #renderedCount = 0;

  // The elements go in `body`, and the buttons before and after `container`, which is or contains `body`.
  // `onExtend` receives the number of rendered items after a click on "Show more".
  constructor({ container, body = container, pageSize, createItem, onExtend = () => {} }) {
    Object.assign(this, { body, pageSize, createItem });
    this.skipButton = createElement("button", { className: "skip", hidden: true }, "Skip to the end of the list");
    this.moreButton = createElement("button", { className: "more", hidden: true });
    container.before(this.skipButton);
    container.after(this.moreButton);
    this.skipButton.addEventListener("click", () => [...body.querySelectorAll(FOCUSABLE_SELECTOR)].at(-1).focus());
    this.moreButton.addEventListener("click", () => {
      const previousCount = this.#renderedCount;
      this.extendTo(previousCount + pageSize);
      body.children[previousCount].querySelector(FOCUSABLE_SELECTOR)?.focus();
      onExtend(this.#renderedCount);
    });
  }

  setItems(items, initialCount = this.pageSize) {
    this.#items = items;
    this.#renderedCount = 0;
    this.body.replaceChildren();
    this.extendTo(initialCount);
  }

  extendTo(count) {
    for (const item of this.#items.slice(this.#renderedCount, count)) this.body.append(this.createItem(item));
    this.#renderedCount = this.body.children.length;
    const remainingCount = this.#items.length - this.#renderedCount;
    setMessage(this.moreButton, remainingCount ? `Show more (${formatNumber(remainingCount)} left)` : "");
    this.skipButton.hidden = this.#renderedCount <= MAX_ITEMS_WITHOUT_SKIP_BUTTON;
  }
}

// Return a wrapper that calls `callback` at once, but at most once per interval. A call within it is deferred.
function throttle(callback, intervalMilliseconds) {
  let isWaiting = false;
  let isDeferred = false;
  return function callThrottled() {
    isDeferred = isWaiting;
    if (isWaiting) return;
    isWaiting = true;
    setTimeout(() => {
      isWaiting = false;
      if (isDeferred) callThrottled();
    }, intervalMilliseconds);
    callback();
  };
}
