// The clock: the embedded video's, or without one the browser's.

class Player {
  time = data.start;
  playing = false;
  #video = null;
  #request = 0;
  hasPicture = Boolean(data.media);

  constructor(onTime) {
    this.onTime = onTime;
    if (!data.media) this.#goWithout("This page has no video, so the boxes move on a blank stage.");
    // The video comes last in the file, so that a long one does not hold up the rest.
    else document.addEventListener("DOMContentLoaded", () => this.#load());
  }

  #goWithout(reason) {
    this.hasPicture = false;
    this.#video = null;
    $("stage").querySelector("video, img")?.remove();
    $("notice").textContent = reason;
  }

  #load() {
    const chunks = [...document.querySelectorAll("script.media")].map((element) => {
      element.remove();
      return fromBase64(element.textContent);
    });
    const src = data.url ?? URL.createObjectURL(new Blob(chunks, { type: data.media }));
    const onerror = () => {
      this.#goWithout("This browser cannot decode the video, so the boxes move on a blank stage.");
      this.pause();
    };
    if (data.media === "video/mp4") {
      const onloadedmetadata = () => this.#video.videoWidth || onerror();
      const onended = () => this.pause();
      this.#video = make("video", { playsinline: "", preload: "auto", onloadedmetadata, onended, onerror, src });
      this.#video.muted = true;
      this.#video.requestVideoFrameCallback?.(this.#onVideoFrame);
    }
    $("stage").prepend(this.#video ?? make("img", { alt: data.name, onerror, src }));
    this.pause();
    this.seek(this.time);
  }

  // The time of the picture on the screen, which keeps boxes on their objects.
  #onVideoFrame = (_, { mediaTime }) => {
    if (this.playing && !this.#video?.seeking) this.#show(data.start + mediaTime);
    this.#video?.requestVideoFrameCallback(this.#onVideoFrame);
  };

  #show(time) {
    this.time = time;
    this.onTime();
  }

  get #last() {
    return data.end - 1 / data.fps;
  }

  seek(time) {
    time = clamp(time, data.start, this.#last);
    // A millisecond on, so that rounding cannot show the frame before.
    if (this.#video) this.#video.currentTime = time - data.start + 1e-3;
    this.#show(time);
  }

  pause() {
    this.#video?.pause();
    if (this.playing && this.#video) this.seek(this.#video.ended ? data.end : this.time);
    this.playing = false;
    cancelAnimationFrame(this.#request);
    this.onTime();
  }

  toggle() {
    if (this.playing) return this.pause();
    if (this.time >= this.#last - 1e-3) this.seek(data.start);
    this.playing = true;
    this.#video?.play().catch(() => {}); // it rejects when a pause comes first
    if (this.#video?.requestVideoFrameCallback) return this.onTime();
    let before = performance.now();
    const tick = () => {
      const now = performance.now();
      const time = this.#video ? data.start + this.#video.currentTime : this.time + (now - before) / 1000;
      before = now;
      this.#show(Math.min(time, this.#last));
      if (time >= this.#last) this.pause();
      else this.#request = requestAnimationFrame(tick);
    };
    tick();
  }
}
