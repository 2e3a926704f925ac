// Boxes and relations over the video, drawn in screen pixels so that text keeps its size.

const MOST_LINKS = 12;
const MOST_NAMED_LINKS = 4; // more would hide the picture, and the graph beside it names them all

const MOST_NAMES = 40;

/** Where the picture lies on the stage. */
function placement() {
  const { x, y, width, height } = $("stage").getBoundingClientRect();
  const zoom = Math.min(width / data.width, height / data.height);
  const [left, top] = [(width - zoom * data.width) / 2, (height - zoom * data.height) / 2];
  const onScreen = (box) =>
    box.map((value, i) => (i % 2 ? top + zoom * clamp(value, 0, data.height) : left + zoom * clamp(value, 0, data.width)));
  const inPicture = ({ clientX, clientY }) => [(clientX - x - left) / zoom, (clientY - y - top) / zoom];
  return { width, height, left, top, onScreen, inPicture };
}

/** The tracks under the pointer: the one whose name it is on, or else from the smallest box up. */
function tracksUnder(event, moment) {
  const named = document.elementFromPoint(event.clientX, event.clientY)?.closest("#boxes [data-track]");
  if (named) return [Number(named.dataset.track)];
  const [x, y] = placement().inPicture(event);
  const area = ([x1, y1, x2, y2]) => (x2 - x1) * (y2 - y1);
  return [...moment.boxes].filter(([, [x1, y1, x2, y2]]) => x1 <= x && x <= x2 && y1 <= y && y <= y2)
    .sort((a, b) => area(a[1]) - area(b[1])).map(([track]) => track);
}

function drawStage(layer, moment, isSelected, hasPicture) {
  const { width, height, left, top, onScreen } = placement();
  const size = clamp(width / 62, 11, 18);
  const [shapes, labels, taken] = [[], [], []];

  function place(text, x, wanted, attributes) {
    x = clamp(x, text.width / 2, width - text.width / 2);
    const heights = [0, 1, -1, 2, -2, 3, -3].map((shift) =>
      clamp(wanted + shift * (text.height + 2), text.height / 2, height - text.height / 2));
    const isFree = (y) => taken.every((other) =>
      Math.abs(other.x - x) > (other.width + text.width) / 2 || Math.abs(other.y - y) > text.height);
    const y = heights.find(isFree) ?? heights[0];
    taken.push({ x, y, width: text.width });
    labels.push(text.at(x, y, attributes));
  }

  if (!hasPicture) {
    shapes.push(make("rect", { class: "blank", x: left, y: top, width: width - 2 * left, height: height - 2 * top }));
  }
  const centres = new Map();
  for (const [track, box] of moment.boxes) {
    const [about, [x1, y1, x2, y2]] = [layer.tracks[track], onScreen(box)];
    const [colour, selected] = [about.colour, isSelected(about) ? " selected" : ""];
    centres.set(track, [(x1 + x2) / 2, (y1 + y2) / 2]);
    shapes.push(make("rect", { class: `box${selected}`, x: x1, y: y1, width: x2 - x1, height: y2 - y1, rx: 3, stroke: colour, fill: colour }));
    if (moment.boxes.size > MOST_NAMES && !selected) continue;
    const text = label(shortName(about, 24), size, "node", colour);
    place(text, x1 + text.width / 2 - 1, y1 - text.height / 2, { class: `node${selected}`, "data-track": track });
  }
  const links = moment.relations.filter(({ subject, object }) => centres.has(subject) && centres.has(object))
    .slice(0, MOST_LINKS).sort((a, b) => a.order - b.order);
  for (const { subject, predicate, object, outcome } of links) {
    const [[x1, y1], [x2, y2]] = [centres.get(subject), centres.get(object)];
    const angle = Math.atan2(y2 - y1, x2 - x1);
    const barb = (turn) => `M${x2} ${y2}l${-10 * Math.cos(angle + turn)} ${-10 * Math.sin(angle + turn)}`;
    shapes.push(make("path", { class: `link ${outcome}`, d: `M${x1} ${y1}L${x2} ${y2}${barb(0.45)}${barb(-0.45)}` }));
    if (links.length > MOST_NAMED_LINKS) continue;
    place(label(marked(shorten(predicate, 24), outcome), size, `pill ${outcome}`), (x1 + x2) / 2, (y1 + y2) / 2);
  }
  $("boxes").classList.toggle("stale", Boolean(moment.stale && hasPicture));
  $("boxes").replaceChildren(...shapes, ...labels);
}
