// One row for each subject, predicate and object, with a bar for each span. Only what is in sight
// is drawn. One image has no spans, so there a bar's length is the score.

const TICK_STEPS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600];
const SPARE_ROWS = 30; // drawn on either side of those in sight
const SNAP = 8; // pixels

class Timeline {
  start = data.start;
  end = data.end;
  current = null; // the span that was last gone to
  rows = [];
  #drawn = new Map(); // from a row's element to the row
  #firstRow = 0;

  constructor() {
    $("scroller").onscroll = () => Math.abs(this.#rowAtTop() - this.#firstRow) > SPARE_ROWS / 2 && this.#drawRows();
    $("chart").addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
  }

  /** Seconds in one pixel. */
  get pixel() {
    return (this.end - this.start) / Math.max($("ticks").clientWidth, 1);
  }

  shareOf(time) {
    return (time - this.start) / (this.end - this.start);
  }

  timeAt({ clientX }) {
    return clamp(this.start + (clientX - $("ticks").getBoundingClientRect().left) * this.pixel, data.start, data.end);
  }

  rowAt({ target }) {
    return this.#drawn.get(target.closest(".row"));
  }

  /** The span of a row that is at a time, or only a few pixels from it. */
  spanNear(row, time) {
    const distance = ({ start, end }) => Math.max(start - time, time - end, 0);
    const reach = SNAP * this.pixel;
    return row?.spans.filter((span) => distance(span) <= reach).sort((a, b) => distance(a) - distance(b))[0];
  }

  show(layer, rows) {
    Object.assign(this, { layer, rows });
    this.draw();
  }

  #look(start, length) {
    length = clamp(length, Math.min(10 / data.fps, data.end - data.start), data.end - data.start);
    this.start = clamp(start, data.start, data.end - length);
    this.end = this.start + length;
    this.draw();
  }

  zoom(factor, around) {
    const length = Math.max((this.end - this.start) / factor, 10 / data.fps);
    this.#look(around - clamp(this.shareOf(around), 0, 1) * length, length);
  }

  /** Turn the page, if this time is out of sight. */
  follow(time) {
    const length = this.end - this.start;
    if (time < this.start - 1e-6 || time > this.end) this.#look(time - length / 10, length);
  }

  choose(span) {
    this.current = span;
    const [index, room] = [this.rows.findIndex((row) => row.spans.includes(span)), $("scroller").clientHeight - $("top").clientHeight];
    const top = index * this.#rowHeight();
    if (index >= 0) $("scroller").scrollTop = clamp($("scroller").scrollTop, Math.min(top, top + this.#rowHeight() - room), top);
    this.#drawRows();
  }

  #onWheel(event) {
    const sideways = event.shiftKey ? event.deltaY || event.deltaX : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
    if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(-clamp(event.deltaY, -50, 50) / 100), this.timeAt(event));
    else if (sideways) this.#look(this.start + sideways * this.pixel, this.end - this.start);
    else return;
    event.preventDefault();
  }

  #rowHeight() {
    return parseFloat(getComputedStyle($("chart")).getPropertyValue("--row"));
  }

  #rowAtTop() {
    return Math.floor($("scroller").scrollTop / this.#rowHeight());
  }

  draw() {
    const least = 70 * this.pixel;
    const steps = data.clock ? TICK_STEPS : [1, 2, 5, 10, 20, 50, 100, 500, 1000].map((frames) => frames / data.fps);
    const step = steps.find((seconds) => seconds >= least) ?? least;
    const ticks = [];
    for (let i = Math.ceil(this.start / step); i * step < this.end - least / 2; i++) {
      ticks.push(make("span", { style: `left:${100 * this.shareOf(i * step)}%` }, formatTime(i * step, step < 1 ? 1 : 0)));
    }
    $("ticks").replaceChildren(...ticks);
    this.#drawRows();
  }

  /** Where a bar lies in its lane, as a style. */
  extent(start, end) {
    const [left, right] = [start, end].map((time) => 100 * clamp(this.shareOf(time), -0.01, 1.01));
    return `left:${left}%;right:${100 - right}%;`;
  }

  #bars(row, pixel) {
    const covered = {}; // for each kind, the time up to which its bars reach
    return row.spans.filter((span) => {
      const isInSight = span.end > this.start && span.start < this.end;
      if (!isInSight || (span.end < covered[span.outcome] && span !== this.current)) return false;
      covered[span.outcome] = span.end + 2 * pixel;
      return true;
    }).map((span) => {
      const { start, end, score, outcome } = span;
      const isScored = hasScore(this.layer, span);
      return make("div", {
        class: `bar ${outcome}${span === this.current ? " current" : ""}`,
        style: (data.still ? `left:0;right:${isScored ? 100 - 100 * score : 0}%;` : this.extent(start, end))
          + (OUTCOMES[outcome] ? "" : `--tone:${this.layer.tracks[row.right].colour}`),
        title: `${row.text}\n${formatTime(start)} – ${formatTime(end)}`
          + (isScored ? `, score ${score.toFixed(2)}` : "") + (outcome && `, ${outcome}`),
      });
    });
  }

  #drawRows() {
    const { layer, rows, pixel } = this;
    const height = this.#rowHeight();
    this.#firstRow = Math.min(this.#rowAtTop(), rows.length);
    const first = Math.max(0, this.#firstRow - SPARE_ROWS);
    const last = Math.min(rows.length, this.#firstRow + Math.ceil($("scroller").clientHeight / height) + SPARE_ROWS);
    this.#drawn = new Map(rows.slice(first, last).map((row, i) => {
      const above = rows[first + i - 1];
      const names = [trackName(layer.tracks[row.subject]), make("b", {}, row.predicate), trackName(layer.tracks[row.object])];
      return [make("div", { class: row.left !== above?.left || row.right !== above?.right ? "row first" : "row" },
        make("div", { class: "triplet", title: row.text }, ...names),
        make("div", { class: "lane" }, ...this.#bars(row, pixel))), row];
    }));
    const note = make("p", { class: "note" }, layer.rows.length ? "No relation fits the filter" : "No relations");
    $("rows").style.padding = `${first * height}px 0 ${(rows.length - last) * height}px`;
    $("rows").replaceChildren(...(rows.length ? this.#drawn.keys() : [note]));
    this.mark(this.time, this.active);
  }

  /** `active` has the `order` of each row whose relation holds. */
  mark(time = data.start, active = new Set()) {
    Object.assign(this, { time, active });
    const share = this.shareOf(time);
    $("playhead").hidden = share < -1e-6 || share > 1;
    $("playhead").style.setProperty("--share", share);
    for (const [element, row] of this.#drawn) element.classList.toggle("active", active.has(row.order));
  }
}

/** Follow the pointer until it is let go. `onMove` is called once it has really moved. */
function drag(event, element, onMove, onEnd = () => {}) {
  let hasMoved = false;
  event.preventDefault();
  element.setPointerCapture(event.pointerId);
  element.onpointermove = (now) => {
    hasMoved ||= Math.hypot(now.clientX - event.clientX, now.clientY - event.clientY) > 4;
    if (hasMoved) onMove(now);
  };
  element.onpointerup = element.onpointercancel = (now) => {
    element.onpointermove = element.onpointerup = element.onpointercancel = null;
    onEnd(now, hasMoved && now.type === "pointerup");
  };
}
