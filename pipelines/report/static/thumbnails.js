// Thumbnails of tracks, which load when they come near the viewport.
"use strict";

const THUMBNAILS_PER_FILE = 50; // As in video_data.py.
const EMPTY_IMAGE = "data:image/gif;base64,R0lGODlhAQABAIAAAAAAAAAAACH5BAEAAAAALAAAAAABAAEAAAIBRAA7"; // One transparent pixel.

const thumbnailObserver = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => loadThumbnail(entry.target)),
  { rootMargin: "300px" },
);

function createThumbnail(video, trackId) {
  const image = createElement("img", { src: EMPTY_IMAGE, alt: "", className: "thumbnail" });
  Object.assign(image.dataset, { file: `${video.file}-${Math.floor(trackId / THUMBNAILS_PER_FILE)}`, trackId });
  thumbnailObserver.observe(image);
  return image;
}

async function loadThumbnail(image) {
  thumbnailObserver.unobserve(image);
  try {
    const jpeg = (await loadData(image.dataset.file))[image.dataset.trackId];
    if (jpeg) image.src = `data:image/jpeg;base64,${jpeg}`;
    else image.title = "This appearance is too short to have a thumbnail.";
  } catch (error) {
    image.title = error.message;
  }
}
