// Loads the overview, and maps the paths of routes to pages.
"use strict";

function selectPageClass(path) {
  if (path === "videos") return VideosPage;
  if (path === "people") return PeoplePage;
  return path.startsWith("people/") ? IdentityPage : VideoPage;
}

function startReport() {
  const pages = new Map(); // By class. Each is created on first use.
  startRouter((path) => {
    const PageClass = selectPageClass(path);
    if (!pages.has(PageClass)) pages.set(PageClass, new PageClass());
    return pages.get(PageClass);
  });
}

loadArchive().then(startReport, showError);
