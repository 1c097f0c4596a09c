// Navigation. The URL fragment, #PATH?PARAMETERS, has the state of a page. The session storage has the scroll
// positions and the focus of each history entry.
"use strict";

const DEFAULT_PATH = "videos";

const router = {
  resolvePage: null, // Returns the page of a path: an `element`, an async `show`, and optionally `hide` and a `link`.
  page: null,
  path: "",
  parameters: new URLSearchParams(),
  hash: "", // That `page` shows.
  entryId: null, // Of the history entry, once its page is completely shown.
  abortController: new AbortController(),
};

// Return a fragment. Empty parameters are omitted.
function formatHash(path, parameters = {}) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return query ? `#${path}?${query}` : `#${path}`;
}

function formatVideoPath(video, seconds) {
  return `${video.video_id}@${Number(seconds.toFixed(3))}`;
}

function createVideoLink(video, seconds, ...children) {
  return createElement("a", { href: `#${formatVideoPath(video, seconds)}` }, ...children);
}

function getParameter(name) {
  return router.parameters.get(name) ?? "";
}

// Return a positive integer, or undefined if the parameter is not one.
function getCountParameter(name) {
  return /^[1-9]\d*$/.test(getParameter(name)) ? Number(getParameter(name)) : undefined;
}

// Store `parameters` and `path` in the address, without a new history entry.
function updateRoute(parameters, path = router.path) {
  if (location.hash !== router.hash) return; // The hashchange event of a navigation is pending.
  for (const [name, value] of Object.entries(parameters)) router.parameters.set(name, value);
  router.path = path;
  try {
    history.replaceState(history.state, "", formatHash(path, Object.fromEntries(router.parameters)));
  } catch {
    // Safari and Firefox limit the rate of calls. The next call stores the whole state.
  }
  router.hash = location.hash;
}

function startRouter(resolvePage) {
  router.resolvePage = resolvePage;
  history.scrollRestoration = "manual"; // The browser would restore it before the page has its content.
  window.addEventListener("hashchange", showCurrentRoute);
  window.addEventListener("pagehide", saveViewState);
  showCurrentRoute();
}

async function showCurrentRoute() {
  saveViewState();
  const isFirstPage = !router.page;
  const link = router.page?.link;
  if (link?.hash.split("?")[0] === `#${router.path}`) link.href = router.hash || `#${DEFAULT_PATH}`; // The header's link keeps the filters.
  router.abortController.abort();
  router.abortController = new AbortController();
  const { signal } = router.abortController;
  const [path, query] = location.hash.slice(1).split("?");
  Object.assign(router, {
    path: path || DEFAULT_PATH,
    parameters: new URLSearchParams(query),
    hash: location.hash,
    entryId: null,
  });
  if (!history.state) history.replaceState({ entryId: `${Date.now()}-${Math.random()}` }, "");

  try {
    activatePage(router.resolvePage(router.path));
    router.page.element.classList.add("loading"); // It still has the content of its previous route.
    await router.page.show(signal);
  } catch (error) {
    if (signal.aborted) return;
    showError(error);
  }
  if (signal.aborted) return;
  router.page.element.classList.remove("loading");
  document.title = `${router.page.element.querySelector("h1").textContent}${SEPARATOR}facetracks`;
  router.entryId = history.state.entryId;
  restoreViewState(isFirstPage);
}

function activatePage(page) {
  if (router.page) {
    router.page.hide?.();
    router.page.element.hidden = true;
    if (router.page.link) router.page.link.ariaCurrent = null;
  }
  router.page = page;
  page.element.hidden = false;
  if (page.link) page.link.ariaCurrent = "page";
}

function showError(error) {
  activatePage({ element: getElement("#message-page") });
  getElement("#message-page h1").textContent = error.title ?? "Internal error";
  getElement("#message").textContent = error.message;
  if (!(error instanceof PageError)) reportError(error);
}

function saveViewState() {
  if (!router.entryId) return;
  const { element } = router.page;
  const scrollers = [...element.querySelectorAll("[data-scroll]")];
  const state = {
    windowTop: scrollY,
    scrollOffsets: scrollers.map((scroller) => [scroller.scrollLeft, scroller.scrollTop]),
    focusIndex: [...element.querySelectorAll(FOCUSABLE_SELECTOR)].indexOf(document.activeElement),
  };
  try {
    sessionStorage.setItem(router.entryId, JSON.stringify(state));
  } catch {
    // The storage is disabled or full, so the page will open at its top.
  }
}

function readViewState() {
  try {
    return JSON.parse(sessionStorage.getItem(router.entryId));
  } catch {
    return null;
  }
}

// A page that is new gets the focus on its heading, unless it is the first, where Tab starts at the header.
function restoreViewState(isFirstPage) {
  const { element } = router.page;
  const { windowTop = 0, scrollOffsets = [], focusIndex = -1 } = readViewState() ?? {};
  const heading = isFirstPage ? null : element.querySelector("h1");
  (element.querySelectorAll(FOCUSABLE_SELECTOR)[focusIndex] ?? heading)?.focus({ preventScroll: true });
  const scrollers = element.querySelectorAll("[data-scroll]");
  scrollOffsets.forEach((offsets, index) => scrollers[index]?.scrollTo(...offsets));
  window.scrollTo(0, windowTop);
}
