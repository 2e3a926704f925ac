// What is chosen (layer, filter, object, time), and the controls that change it.

const layers = data.layers.map(unpackLayer);
const [chosenPredicates, chosenOutcomes] = [new Set(), new Set()];
const timeline = new Timeline();
const player = new Player(() => {
  timeline.follow(player.time);
  drawMoment();
});
let layer, moment;
let shownSpans = new Set();
let selected = null; // a track's identity, which all layers share

// The editor puts its own in place of these.
const behaviour = {
  isSelected: (track) => track.identity === selected,
  select(track) {
    selected = track === undefined || behaviour.isSelected(layer.tracks[track]) ? null : layer.tracks[track].identity;
    applyFilter();
  },
  onStagePress: (event) => behaviour.select(nextUnder(event)),
  onLanePress(event) {
    goTo(timeline.timeAt(event), timeline.rowAt(event));
    drag(event, $("chart"), (now) => player.seek(timeline.timeAt(now)));
  },
};

/** Each click goes on to the next larger box under the pointer. */
function nextUnder(event, isChosen = behaviour.isSelected) {
  const tracks = tracksUnder(event, moment);
  return tracks[tracks.findIndex((track) => isChosen(layer.tracks[track])) + 1];
}

function describeFrame() {
  const sample = layer.numbers[moment.sample];
  const picture = player.hasPicture ? frameAt(player.time) : sample;
  if (sample === undefined || (picture === sample && !moment.stale)) return picture === undefined ? "" : `frame ${picture}`;
  if (!player.hasPicture) return `nearest: frame ${sample}`;
  return `frame ${picture} · nearest sample: ${sample}`;
}

function drawMoment() {
  moment = momentAt(layer, player.time, player.hasPicture);
  moment.relations = moment.spans.filter((span) => shownSpans.has(span))
    .map(({ row, score, outcome }) => ({ ...row, score, outcome })).sort((a, b) => b.score - a.score);
  moment.filtered = moment.spans.length - moment.relations.length;
  drawStage(layer, moment, behaviour.isSelected, player.hasPicture);
  drawGraph(layer, moment, behaviour.isSelected);
  timeline.mark(player.time, new Set(moment.relations.map(({ order }) => order)));
  $("frame").textContent = describeFrame();
  $("clock").textContent = `${formatTime(player.time)} / ${formatTime(data.end - (data.clock ? 0 : 1 / data.fps))}`;
  $("scrub").value = player.time;
  $("play").classList.toggle("playing", player.playing);
}

function applyFilter() {
  const fits = queryOf($("filter").value, layer);
  const isSelected = (track) => layer.tracks[track].identity === selected;
  const rows = layer.rows
    .filter((row) => selected === null || isSelected(row.subject) || isSelected(row.object))
    .filter((row) => (!chosenPredicates.size || chosenPredicates.has(row.predicate)) && fits(row))
    .map((row) => ({ ...row, spans: row.spans.filter(({ outcome }) => !chosenOutcomes.size || chosenOutcomes.has(outcome)) }))
    .filter((row) => row.spans.length);
  shownSpans = new Set(rows.flatMap((row) => row.spans));
  const name = layer.tracks.find((track) => track.identity === selected)?.name ?? "An object of another layer";
  $("selection").textContent = selected === null ? "" : `✕ ${name}`;
  timeline.show(layer, rows);
  drawMoment();
}

/** A button that puts a value into a set of the filter's, or takes it out. */
function toggle(chosen, value, ...content) {
  const onclick = ({ currentTarget }) => {
    if (!chosen.delete(value)) chosen.add(value);
    currentTarget.setAttribute("aria-pressed", chosen.has(value));
    applyFilter();
  };
  return make("button", { "aria-pressed": chosen.has(value), title: "Show only these", onclick }, ...content);
}

function describeLayer() {
  const { numbers, counts, tracks, rows } = layer;
  const step = Math.round((numbers.at(-1) - numbers[0]) / (numbers.length - 1));
  const frames = plural(numbers.length, "frame") + (step > 1 ? `, sampled as 1 in ${step}` : "");
  if (counts) return `Predictions against labels, counted where both have frames: ${frames}`;
  return [layer.title, plural(tracks.length, "object"), plural(rows.length, "relation"), frames].join(" · ");
}

function chooseLayer(index) {
  layer = layers[index];
  [...$("layers").children].forEach((button, i) => button.setAttribute("aria-pressed", i === index));
  $("summary").textContent = describeLayer();
  $("scores").hidden = !layer.spans.some((span) => hasScore(layer, span));
  const words = { hit: "hit", miss: "missed", extra: "not in the labels" };
  chosenOutcomes.clear();
  $("legend").replaceChildren(...Object.entries(layer.counts || {}).map(([outcome, count]) => toggle(chosenOutcomes, outcome,
    make("i", { class: `bar ${outcome}` }), make("b", {}, count.toLocaleString("en")), ` ${words[outcome]}`)));
  const predicates = [...new Set(layer.rows.map((row) => row.predicate))].sort();
  for (const predicate of chosenPredicates) if (!predicates.includes(predicate)) chosenPredicates.delete(predicate);
  $("predicates").replaceChildren(...predicates.map((predicate) => toggle(chosenPredicates, predicate, predicate)));
  const names = new Set([...predicates, ...layer.tracks.map((track) => track.label)]);
  $("words").replaceChildren(...[...names].map((value) => make("option", { value })));
  applyFilter();
}

/** Seek, snapping into a span of the row that is beside the time, or too narrow to aim within. */
function goTo(time, row) {
  const span = timeline.spanNear(row, time) ?? null;
  const isAimed = span && span.start <= time && time < span.end && span.end - span.start > SNAP * timeline.pixel;
  const middle = span && (span.start + span.end) / 2;
  if (!data.still) player.seek(!span || isAimed ? time : middle);
  timeline.choose(span);
  updateCommands();
}

function stepSpan(direction) {
  const spans = layer.spans.filter((span) => shownSpans.has(span));
  if (direction < 0) spans.reverse();
  const { current } = timeline;
  const isThere = shownSpans.has(current) && current.start <= player.time + 1e-3 && player.time < current.end;
  const next = isThere ? spans[spans.indexOf(current) + 1]
    : spans.find(({ start }) => direction * (start - player.time) > -1e-3);
  if (!next) return;
  player.pause();
  player.seek(next.start);
  timeline.choose(next);
  updateCommands();
}

function stepFrame(direction) {
  const index = indexAt(layer.times, player.time - (direction < 0 ? 2e-3 : 0));
  const time = layer.times[direction < 0 ? index : index + 1];
  player.pause();
  if (time !== undefined) player.seek(time);
}

document.title = $("name").textContent = data.name;
document.body.classList.toggle("still", data.still);
// One height for every layer and filter, so that the video does not jump.
$("scroller").style.setProperty("--rows", Math.max(2, ...layers.map(({ rows }) => rows.length)));
$("layers").append(...layers.map(({ title }, i) => make("button", { onclick: () => chooseLayer(i) }, title)));
Object.assign($("scrub"), { min: data.start, max: data.end, oninput: () => player.seek(Number($("scrub").value)) });
$("play").onclick = () => player.toggle();
$("filter").oninput = applyFilter;
$("selection").onclick = () => behaviour.select();
$("stage").onpointerdown = (event) => behaviour.onStagePress(event);
$("graph").onpointerdown = ({ target }) => {
  const node = target.closest("[data-track]");
  if (node) behaviour.select(Number(node.dataset.track));
};
$("chart").onpointerdown = (event) => event.target.closest(".lane") && behaviour.onLanePress(event);
command([" "], "Play", () => player.toggle());
command(["ArrowLeft"], "Back", () => stepFrame(-1));
command(["ArrowRight"], "On", () => stepFrame(1));
command(["Escape"], "Deselect", () => behaviour.select());
command(["/"], "Filter", () => $("filter").focus());
$("tools").append(
  command(["p"], "⇤", () => stepSpan(-1), undefined, "Previous span"),
  command(["n"], "⇥", () => stepSpan(1), undefined, "Next span"),
  command(["-"], "−", () => timeline.zoom(1 / 2, player.time), undefined, "Zoom out"),
  command(["+", "="], "+", () => timeline.zoom(2, player.time), undefined, "Zoom in"),
  command(["0"], "↔", () => timeline.zoom(1e-9, player.time), undefined, "Show the whole video"));
chooseLayer(0);
player.seek(layer.times[0] ?? data.start);
new ResizeObserver(() => {
  timeline.draw();
  drawMoment();
}).observe($("stage"));
