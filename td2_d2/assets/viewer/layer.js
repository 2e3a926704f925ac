// A layer is one graph: its tracks, their boxes in the sampled frames, and its spans.

const hasScore = (layer, { outcome }) => outcome === "proposed" || (layer.scored && outcome !== "miss");

function unpackLayer(packed) {
  const layer = { ...packed, starts: unpack(packed.starts, Int32Array), track: unpack(packed.track, Int32Array) };
  for (const name of ["numbers", "times", "lasts"]) layer[name] = unpack(packed[name], Float64Array);
  layer.boxes = unpack(packed.boxes, Int16Array);
  for (const track of layer.tracks) track.name = track.label + numberOf(track);
  setSpans(layer, packed.spans.map(([subject, predicate, object, start, end, score, outcome]) =>
    ({ subject, predicate, object, start, end, score, outcome })));
  return layer;
}

/** Sort spans into rows, one for each subject, predicate and object. The track that more often
 * acts is a row's `left`, and rows of the same two tracks stand together. */
function setSpans(layer, spans) {
  const rows = new Map();
  for (const span of spans.sort((a, b) => a.start - b.start)) {
    const { subject, predicate, object } = span;
    const key = `${subject} ${object} ${predicate}`;
    if (!rows.has(key)) rows.set(key, { subject, predicate, object, spans: [] });
    (span.row = rows.get(key)).spans.push(span);
  }
  const weight = layer.tracks.map(() => 0);
  for (const row of rows.values()) weight[row.subject] += 1;
  for (const row of rows.values()) {
    [row.left, row.right] = [row.subject, row.object].sort((a, b) => weight[b] - weight[a] || a - b);
    row.text = `${layer.tracks[row.subject].name} ${row.predicate} ${layer.tracks[row.object].name}`;
  }
  layer.spans = spans;
  layer.rows = [...rows.values()].sort((a, b) => a.left - b.left || a.right - b.right || a.predicate.localeCompare(b.predicate));
  layer.rows.forEach((row, order) => (row.order = order));
}

function boxesIn(layer, index) {
  const boxes = new Map();
  const [across, down] = [data.width / layer.boxSteps, data.height / layer.boxSteps];
  for (let row = layer.starts[index]; row < layer.starts[index + 1]; row++) {
    const [x1, y1, x2, y2] = layer.boxes.subarray(4 * row, 4 * row + 4);
    boxes.set(layer.track[row], [x1 * across, y1 * down, x2 * across, y2 * down]);
  }
  return boxes;
}

/** The spans at `time`, and the boxes of the nearest sampled frame, moved to where they then are. */
function momentAt(layer, time, hasPicture) {
  const { times, lasts } = layer;
  const spans = layer.spans.filter(({ start, end }) => start <= time + 1e-3 && time + 1e-3 < end);
  if (hasPicture) time = frameTimes[indexAt(frameTimes, time)] ?? time; // that of the frame on the screen
  const before = indexAt(times, time);
  const distance = (index) => Math.abs(times[index] - time);
  const [near, far] = [before, before + 1].filter((index) => index in times).sort((a, b) => distance(a) - distance(b));
  if (near === undefined) return { boxes: new Map(), spans };
  const boxes = boxesIn(layer, near);
  if (far !== undefined && times[far] !== times[near] && lasts[2 * before + 1] === lasts[2 * before + 2]) {
    const share = (time - times[near]) / (times[far] - times[near]);
    for (const [track, there] of boxesIn(layer, far)) {
      const here = boxes.get(track);
      if (here) boxes.set(track, here.map((value, i) => value + share * (there[i] - value)));
    }
  }
  // Nothing is known of a moment that the nearest frame does not stand for.
  const stale = distance(near) > layer.reach + 1e-3 && !(lasts[2 * near] <= time && time <= lasts[2 * near + 1]);
  return { sample: near, boxes, spans, stale };
}
