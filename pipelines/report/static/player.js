// The player. It has its own controls, because the browser's full screen button would omit the boxes.
"use strict";

const SEEK_OFFSET_SECONDS = 0.001; // Without it, rounding can select the preceding frame.
const SEEK_SECONDS_BY_KEY = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -30, PageUp: 30 };
const PROXY_ADVICE = "Run \u201cfacetracks report --proxies\u201d to add a playable copy.";

class Player {
  time = 0; // Seconds from the first frame. It also changes without playable media, so that the boxes can be browsed.
  #element = getElement("#player video");
  #slider = getElement("#seek");
  #video = null; // The entry in the archive.

  #mediaStartTime = null; // The element's time at the first frame, once it has playable media.

  #frameSeconds = 0;
  #lastMediaTime = null; // Of the frame that was presented last.

  // `onTimeChange` receives the time, and whether a seek changed it.
  constructor(onTimeChange) {
    this.onTimeChange = onTimeChange;
    const element = this.#element;
    const clickHandlers = {
      "#screen": () => this.#togglePlayback(),
      "#play": () => this.#togglePlayback(),
      "#previous-frame": () => this.#stepFrames(-1),
      "#next-frame": () => this.#stepFrames(1),
      "#mute": () => (element.muted = !element.muted),
      "#full-screen": () =>
        document.fullscreenElement ? document.exitFullscreen() : getElement("#player").requestFullscreen(),
    };
    for (const [selector, handler] of Object.entries(clickHandlers))
      getElement(selector).addEventListener("click", handler);
    for (const type of ["play", "pause", "emptied", "volumechange"])
      element.addEventListener(type, () => this.#renderButtons());
    document.addEventListener("fullscreenchange", () => this.#renderButtons());
    getElement("#full-screen").hidden = !document.fullscreenEnabled;
    getElement("#speed").addEventListener("change", ({ target }) => {
      element.playbackRate = element.defaultPlaybackRate = Number(target.value);
    });
    element.addEventListener("error", () => {
      if (this.#isPlayable)
        this.#showMessage(`Playback failed: the file is damaged or has become unavailable. ${PROXY_ADVICE}`);
    });
    element.addEventListener("timeupdate", () => {
      if (document.hidden) this.#handleMediaTime(element.currentTime); // A hidden page gets no frame callbacks.
    });
    const handleFrame = (_now, frame) => {
      this.#handleMediaTime(frame.mediaTime);
      element.requestVideoFrameCallback(handleFrame);
    };
    element.requestVideoFrameCallback(handleFrame);
    this.#slider.addEventListener("input", () => this.seekTo(this.#slider.valueAsNumber));
    this.#slider.addEventListener("keydown", (event) => this.#handleSliderKey(event));
  }

  get #isPlayable() {
    return this.#mediaStartTime !== null;
  }

  async open(video, data, time, signal) {
    this.#video = video;
    this.#frameSeconds = 1 / Math.max(data.fps, video.timecode_rate); // Lost frames lower the mean rate.
    this.#lastMediaTime = null;
    this.#slider.max = video.duration;
    getElement("#frame").style.setProperty("--aspect-ratio", data.width / data.height);
    getElement("#mute").hidden = !data.sound;
    this.seekTo(time);

    const isLocal = location.protocol === "file:";
    const candidates = [
      archive.has_proxies && video.proxy && { url: `proxies/${video.proxy}`, startTime: 0 },
      isLocal && data.source && { url: data.source, startTime: data.start_time },
    ];
    for (const { url, startTime } of candidates.filter(Boolean)) {
      const isLoaded = await this.#loadMedia(url, signal).catch(() => false);
      if (signal.aborted) return;
      if (isLoaded) {
        this.#mediaStartTime = startTime;
        this.#showMessage("");
        this.seekTo(this.time);
        return;
      }
    }
    this.#unloadMedia();
    this.#showMessage(getUnplayableMessage(video, data, isLocal));
  }

  close() {
    if (document.fullscreenElement) document.exitFullscreen();
    this.#unloadMedia();
    this.#showMessage("");
  }

  seekTo(time) {
    const lastFrameTime = this.#video.duration - this.#frameSeconds;
    this.#setTime(clamp(time, 0, lastFrameTime), true);
    if (this.#isPlayable) this.#element.currentTime = this.time + this.#mediaStartTime + SEEK_OFFSET_SECONDS;
  }

  // Resolve to whether the element can play `url`.
  async #loadMedia(url, signal) {
    const element = this.#element;
    const seekableUrl = location.protocol === "file:" ? url : await this.#getSeekableUrl(url, signal);
    signal.throwIfAborted();
    element.src = seekableUrl;
    await new Promise((resolve, reject) => {
      element.onloadedmetadata = resolve;
      element.onerror = reject;
    });
    return element.videoWidth > 0; // It is 0 if the browser can decode only the audio.
  }

  // A browser cannot seek in a file from a server that ignores range requests, so such a file is downloaded first.
  async #getSeekableUrl(url, signal) {
    const response = await fetch(url, { headers: { Range: "bytes=0-0" }, cache: "no-store", signal });
    if (!response.ok) throw new Error(`HTTP status ${response.status}`);
    if (response.status === 206) return url;
    this.#showMessage("Downloading the video, because this server does not support range requests\u2026");
    return URL.createObjectURL(await response.blob());
  }

  #unloadMedia() {
    this.#mediaStartTime = null;
    URL.revokeObjectURL(this.#element.src);
    this.#element.removeAttribute("src");
    this.#element.load();
  }

  #showMessage(text) {
    setMessage(getElement("#player-message"), text);
    this.#renderButtons();
  }

  #togglePlayback() {
    if (!this.#isPlayable) return;
    // `play` rejects if a pause or another video interrupts it. A media error has its own event.
    if (this.#element.paused) this.#element.play().catch(() => {});
    else this.#element.pause();
  }

  #stepFrames(frameCount) {
    this.#element.pause();
    this.seekTo(this.time + frameCount * this.#frameSeconds);
  }

  #handleSliderKey(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === " ") this.#togglePlayback();
    else if (event.key in SEEK_SECONDS_BY_KEY) this.seekTo(this.time + SEEK_SECONDS_BY_KEY[event.key]);
    else return;
    event.preventDefault();
  }

  #handleMediaTime(mediaTime) {
    const element = this.#element;
    const isRepeated = mediaTime === this.#lastMediaTime; // Ignored, so that steps can cross a frame that lasts long.
    this.#lastMediaTime = mediaTime;
    // A late callback reports the frame from before a seek.
    const isLate = element.paused && Math.abs(mediaTime - element.currentTime) > 2 * this.#frameSeconds;
    if (!this.#isPlayable || element.seeking || isRepeated || isLate) return;
    this.#setTime(Math.max(0, mediaTime - this.#mediaStartTime), false);
  }

  #setTime(time, isSeek) {
    this.time = time;
    this.#slider.value = time;
    this.#slider.ariaValueText = formatTime(time, 1);
    const elapsed = createElement(
      "span",
      { className: "elapsed" },
      `${formatTime(time, 1)} / ${formatTime(this.#video.duration, 1)}`,
    );
    getElement("#clock").replaceChildren(createElement("b", {}, formatTimecode(this.#video, time)), elapsed);
    this.onTimeChange(time, isSeek);
  }

  #renderButtons() {
    getElement("#play").textContent = this.#element.paused ? "Play" : "Pause";
    getElement("#play").ariaDisabled = String(!this.#isPlayable); // `disabled` would drop the focus.
    getElement("#mute").textContent = this.#element.muted ? "Unmute" : "Mute";
    getElement("#full-screen").textContent = document.fullscreenElement ? "Exit full screen" : "Full screen";
  }
}

function getUnplayableMessage(video, data, isLocal) {
  if (video.is_stream) return "This is a live stream, which was not recorded, so it cannot be played.";
  if (!data.source) return `The source is not a local file, and has no proxy. ${PROXY_ADVICE}`;
  if (!isLocal) return `Over HTTP, only proxies can be played, and this video has none. ${PROXY_ADVICE}`;
  if (/\.(m4v|mkv|mov|mp4|webm)$/i.test(video.path)) {
    return `The source has moved, or this browser does not support its codec. ${PROXY_ADVICE}`;
  }
  return `This browser cannot play the format of the source. ${PROXY_ADVICE}`;
}
