// The editor's controls. Tracks are named to the server by their ids, and times by their frames.

const draft = { subject: null, predicate: null, object: null, first: null }; // the next span
let drawing = null; // what the next box is for: { track } or { name }

const spoken = (name) => wordsOf(name).length ? name.replaceAll("_", " ") : name;
const sameName = (a, b) => wordsOf(a).join(" ") === wordsOf(b).join(" ");
const trackOf = (id) => layer.tracks.find((track) => track.id === id);
const isDrafted = () => ["subject", "predicate", "object"].every((part) => draft[part] !== null);
const shownProposals = () => [...shownSpans].filter(({ outcome }) => outcome).map(({ value }) => value);
const here = () => frameAt(player.time);
const sampleHere = () => layer.numbers[moment.sample] ?? here(); // whose boxes are on the screen

function setDraft(changes) {
  Object.assign(draft, changes);
  for (const role of ["subject", "object"]) {
    if (!trackOf(draft[role])) draft[role] = null;
    $(role).value = draft[role] ?? "";
  }
  [...$("choices").children].forEach((button, i) => button.setAttribute("aria-pressed", state.predicates[i] === draft.predicate));
  const names = isDrafted() && [trackName(trackOf(draft.subject)), make("b", {}, spoken(draft.predicate)), trackName(trackOf(draft.object))];
  $("draft").firstChild.replaceWith(names ? make("div", { class: "triplet" }, ...names) : make("div", { class: "note" }, "A new span: choose its relation, and drag here"));
  drawMoment();
  updateCommands();
}

function showState(answer) {
  state = answer;
  if (answer.layer) layers[0] = unpackLayer(answer.layer);
  const indexOf = new Map(layers[0].tracks.map(({ id }, index) => [id, index]));
  setSpans(layers[0], state.spans.map((value) => ({
    value,
    subject: indexOf.get(value.subject),
    predicate: spoken(value.predicate),
    object: indexOf.get(value.object),
    start: frameTimes[value.first],
    end: frameTimes[value.last + 1] ?? data.end,
    score: Math.abs(value.score),
    outcome: value.score < 0 ? "" : "proposed",
  })));
  timeline.current = null;
  chooseLayer(0);
  const proposed = state.spans.filter(({ score }) => score >= 0).length;
  const labelled = state.spans.length - proposed;
  $("summary").textContent = [state.isEmpty ? "Nothing happens here" : plural(labelled, "labelled span"), `${proposed} proposed`,
    plural(layer.tracks.length, "object"), ...state.tags.map((tag) => `clip label: ${tag}`)].join(" · ");
  data.videos[data.index][1] = state.isEmpty || labelled + state.tags.length > 0;
  $("videos").replaceChildren(...data.videos.map(([name, isDone], value) => make("option", { value }, (isDone ? "✓ " : "") + name)));
  $("videos").value = data.index;
  $("split").value = state.split;
  emptyButton.setAttribute("aria-pressed", state.isEmpty);
  for (const role of ["subject", "object"]) {
    $(role).replaceChildren(make("option", { value: "" }, role), ...layer.tracks.map(({ id, name }) => make("option", { value: id }, name)));
  }
  $("choices").replaceChildren(...state.predicates.map((predicate, i) =>
    make("button", { onclick: () => setDraft({ predicate }) }, spoken(predicate), ...(i < 9 ? [make("kbd", {}, i + 1)] : []))));
  setDraft({});
}

/** Resolves to the name that is typed, or to nothing. */
function ask(question, suggestions, initial = "") {
  player.pause();
  $("question").textContent = question;
  $("answers").replaceChildren(...[...new Set(suggestions)].map((value) => make("option", { value })));
  Object.assign($("asking"), { returnValue: "" }).showModal();
  Object.assign($("answer"), { value: initial }).select();
  return new Promise((resolve) => {
    $("asking").onclose = () => {
      document.activeElement.blur();
      resolve($("asking").returnValue === "ok" && $("answer").value.trim().replace(/\s+/g, " "));
    };
  });
}

/** A name that is there already keeps its spelling. */
async function askPredicate(question, initial) {
  const name = await ask(question, state.predicates, initial);
  return name && (state.predicates.find((known) => sameName(known, name)) ?? name);
}

const askClass = (question, initial) => ask(question, layer.tracks.map(({ label }) => label), initial);

async function setSpan(span, old = null) {
  if (!(await edit("SetSpan", { span, old }))) return;
  timeline.choose(layer.spans.find(({ value, outcome }) => !outcome && value.subject === span.subject && value.object === span.object
    && sameName(value.predicate, span.predicate) && value.first <= span.last && span.first <= value.last) ?? null);
  updateCommands();
}

function addSpan(frames, { subject, predicate, object } = draft) {
  if ([subject, predicate, object].includes(null)) return say("First drag from one box to another, and choose a predicate.", true);
  return setSpan({ subject, predicate, object, ...frames });
}

const changeSpan = (changes, { value } = timeline.current) => setSpan({ ...value, ...changes }, value);

function startDrawing(purpose) {
  drawing = purpose;
  $("stage").classList.toggle("drawing", Boolean(purpose));
  if (!purpose) return;
  player.pause();
  if (moment.sample !== undefined && !moment.stale) player.seek(layer.times[moment.sample]);
  say("Drag its box here, and again wherever it has moved. The rest is filled in. Esc ends this.");
}

async function onBoxDrawn(box) {
  const isNew = "name" in drawing;
  const isMade = await edit("DrawBox", { ...drawing, frame: here(), box });
  if (isMade && isNew && drawing) {
    drawing = { track: Math.max(...layer.tracks.map(({ id }) => id)) };
    setDraft({ subject: drawing.track });
  }
}

/** The next object in view. */
function cycle(role) {
  const ids = [...moment.boxes.keys()].map((track) => layer.tracks[track].id).sort((a, b) => a - b);
  setDraft({ [role]: ids[(ids.indexOf(draft[role]) + 1) % ids.length] ?? null });
}

const goToVideo = (index) => queue.then(() => (location.href = `../${index}/`));

/** A button in a group, with its key on it. */
function tool(group, keys, text, run, isPossible, meaning) {
  const button = command(keys, text, run, isPossible, meaning);
  button.removeAttribute("aria-label");
  button.append(make("kbd", { "aria-hidden": true }, keys[0].replace(/^[A-Z]$/, "⇧$&").replace(/^[a-z]$/, (key) => key.toUpperCase())));
  $(`${group}-tools`).append(button);
  return button;
}

const hasSpan = () => Boolean(timeline.current);
const hasTrack = () => draft.subject !== null;
const hasPair = () => hasTrack() && draft.object !== null;
const editTrack = (kind, fields) => edit(kind, { track: draft.subject, ...fields });

tool("clip", ["PageUp"], "Previous", () => goToVideo(data.index - 1), () => data.index > 0);
tool("clip", ["PageDown"], "Next", () => goToVideo(data.index + 1), () => data.index + 1 < data.videos.length);
const emptyButton = tool("clip", ["e"], "Nothing happens", () => edit("MarkEmpty", { is_empty: !state.isEmpty }));
command(["v"], "Next split", () => edit("SetSplit", { split: { train: "val", val: "test", test: "train" }[state.split] }));
tool("clip", ["Ctrl+z"], "Undo", () => edit("Undo"), () => state.canUndo || waiting);
tool("clip", ["Ctrl+y", "Ctrl+Z"], "Redo", () => edit("Redo"), () => state.canRedo);

for (let i = 0; i < 9; i++) command([String(i + 1)], "", () => setDraft({ predicate: state.predicates[i] ?? draft.predicate }));
tool("draft", ["t"], "New predicate", async () => {
  const name = await askPredicate("The predicate's name");
  if (name && (await edit("AddPredicate", { name }))) setDraft({ predicate: name });
});
tool("draft", ["s"], "Next subject", () => cycle("subject"));
tool("draft", ["d"], "Next object", () => cycle("object"));
tool("draft", ["i"], "From here", () => {
  draft.first = here();
  say(`The span starts at frame ${draft.first}. Go to its end, and press O.`);
  updateCommands();
}, isDrafted, "Start a new span at this frame");
tool("draft", ["o"], "To here", () => {
  const [first, last] = [draft.first ?? 0, here()].sort((a, b) => a - b);
  draft.first = null;
  addSpan({ first, last });
}, () => isDrafted() && (draft.first !== null || data.still), "End the new span at this frame");

tool("span", ["a"], "Accept", () => changeSpan({}), () => Boolean(timeline.current?.outcome));
tool("span", ["x", "Delete", "Backspace"], "Delete or reject", () => edit("DeleteSpan", { span: timeline.current.value }), hasSpan);
tool("span", ["r"], "Rename span", async (span = timeline.current) => {
  const predicate = await askPredicate("The span's predicate", span.predicate);
  if (predicate) changeSpan({ predicate }, span);
}, hasSpan);
tool("span", ["f"], "Reverse", ({ value } = timeline.current) => changeSpan({ subject: value.object, object: value.subject }), hasSpan);
tool("span", ["["], "Starts here", () => changeSpan({ first: here() }), hasSpan);
tool("span", ["]"], "Ends here", () => changeSpan({ last: here() }), hasSpan);
for (const [key, text, accept] of [["A", "Accept all shown", true], ["X", "Reject all shown", false]]) {
  tool("span", [key], text, () => edit("SettleProposals", { spans: shownProposals(), accept }), () => layer.spans.some(({ outcome }) => outcome));
}

tool("track", ["B"], "New object", async () => {
  const name = await askClass("The new object's class");
  if (name) startDrawing({ name });
});
tool("track", ["b"], "Draw box", () => startDrawing({ track: draft.subject }), hasTrack, "Mend or extend the subject's boxes");
tool("track", ["R"], "Rename object", async (track = draft.subject) => {
  const name = await askClass("The object's class", trackOf(track).label);
  if (name) edit("RenameTrack", { track, name });
}, hasTrack);
tool("track", ["w"], "Swap", () => editTrack("SwapTracks", { other: draft.object, frame: sampleHere() }), hasPair, "Swap the ids of subject and object from this frame on");
tool("track", ["m"], "Merge", () => editTrack("MergeTracks", { other: draft.object }), hasPair, "Make the object part of the subject");
tool("track", ["c"], "Split", () => editTrack("SplitTrack", { frame: sampleHere() }), hasTrack, "Give the subject a new id from this frame on");
tool("track", ["{"], "Appears here", () => editTrack("DeleteTrack", { last: sampleHere() - 1 }), hasTrack, "Delete the subject's earlier boxes");
tool("track", ["}"], "Leaves here", () => editTrack("DeleteTrack", { first: sampleHere() + 1 }), hasTrack, "Delete the subject's later boxes");
tool("track", ["D"], "Delete object", () => editTrack("DeleteTrack"), hasTrack);

const seekWith = behaviour.onLanePress;
Object.assign(behaviour, {
  isSelected: ({ id }) => id === draft.subject || id === draft.object,
  select(track) {
    if (!drawing || track !== undefined) setDraft({ subject: layer.tracks[track]?.id ?? null, object: null, first: null });
    if (drawing) say("");
    startDrawing(null);
  },
  onStagePress(event) {
    player.pause();
    if (drawing) drawBoxWith(event, onBoxDrawn);
    else choosePairWith(event);
  },
  onLanePress: (event) => (event.target.closest("#axis") ? seekWith : drawSpanWith)(event),
});

const onChoice = (id, use) => ($(id).onchange = ({ target }) => {
  use(target.value);
  target.blur();
});
for (const role of ["subject", "object"]) onChoice(role, (id) => setDraft({ [role]: id === "" ? null : Number(id) }));
onChoice("videos", goToVideo);
onChoice("split", (split) => edit("SetSplit", { split }));
$("split").title = "train, val or test (V)";
$("legend").after(make("p", { id: "status", role: "status" }));
$("stage").append(Object.assign($("boxes").cloneNode(), { id: "sketch" }));
$("top").append(make("div", { id: "draft", class: "row" }, make("div"), make("div", { class: "lane" })));
showState(state);
