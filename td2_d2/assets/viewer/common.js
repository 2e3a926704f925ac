// The page's scripts are joined into one. Users' text only ever becomes text nodes.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const SVG_TAGS = new Set(["g", "rect", "path", "text"]);
const OUTCOMES = { hit: "✓", miss: "✗", extra: "+" };

function make(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const shorten = (text, most) => ([...text].length > most ? [...text].slice(0, Math.max(1, most - 1)).join("") + "…" : text);
const plural = (count, word) => `${count.toLocaleString("en")} ${word}${count === 1 ? "" : "s"}`;
const marked = (text, outcome) => (OUTCOMES[outcome] ? `${OUTCOMES[outcome]} ${text}` : text);

// A name that is too long loses letters, and never its number.
const numberOf = (track) => (track.numbered ? ` ${track.id}` : "");
const shortName = (track, most) => shorten(track.label, most - numberOf(track).length) + numberOf(track);
const trackName = (track) =>
  make("span", { class: "track", style: `--tone:${track.colour}` }, make("span", {}, track.label), numberOf(track));

function fromBase64(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text);
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < letters.length; i++) bytes[i] = letters.charCodeAt(i);
  return bytes;
}

const unpack = (text, Kind) => new Kind(fromBase64(text).buffer);

/** The index of the last of these rising times that is at or before `time`, or -1. */
function indexAt(times, time) {
  let [low, high] = [0, times.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times[middle] <= time + 1e-3) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

const [frameNumbers, frameTimes] = [data.numbers, data.times].map((text) => unpack(text, Float64Array));

/** The number of the frame that the picture shows at a time. */
const frameAt = (time) => frameNumbers[Math.max(0, indexAt(frameTimes, time))];

function formatTime(seconds, digits = 1) {
  if (!data.clock) return String(Math.round(seconds * data.fps));
  const rounded = Number(seconds.toFixed(digits));
  return `${Math.floor(rounded / 60)}:${(rounded % 60).toFixed(digits).padStart(digits ? 3 + digits : 2, "0")}`;
}

const ruler = document.createElement("canvas").getContext("2d");
const FONT = getComputedStyle(document.body).fontFamily;

/** Text on a rounded rectangle. `at` makes the element, centred on a point. */
function label(text, size, kind, colour) {
  const isNode = kind === "node";
  ruler.font = `${isNode ? 600 : 400} ${size}px ${FONT}`;
  const width = ruler.measureText(text).width + size * (isNode ? 1.1 : 1.4);
  const height = size * 1.7;
  const shape = { x: -width / 2, y: -height / 2, width, height, rx: isNode ? size / 2.8 : height / 2 };
  const at = (x, y, attributes = {}) =>
    make("g", { class: kind, transform: `translate(${x} ${y})`, ...attributes },
      make("rect", colour ? { ...shape, fill: colour } : shape),
      make("text", { "font-size": size }, text));
  return { width, height, at };
}

/** The longest label of `text(letters)` that is at most `room` wide. */
function fittedLabel(text, room, ...style) {
  for (let letters = 40; ; letters--) {
    const found = label(text(letters), ...style);
    if (found.width <= room || letters <= 3) return found;
  }
}
