// The graph of one moment. Each relation has a line of its own, so that no label hides another:
// the track that more often acts is on the left, and arrows give the direction.

const LEAST_LINE = 25;

/** A height for each track: the mean of its relations', spread so that nodes do not touch. */
function nodeHeights(relations, side, gap) {
  const lines = new Map();
  for (const relation of relations) lines.set(relation[side], [...(lines.get(relation[side]) ?? []), relation.y]);
  const means = [...lines].map(([track, ys]) => [track, ys.reduce((a, b) => a + b) / ys.length]);
  let last = -Infinity;
  return new Map(means.sort((a, b) => a[1] - b[1]).map(([track, y]) => [track, (last = Math.max(y, last + gap))]));
}

function drawGraph(layer, moment, isSelected) {
  const { width, height } = $("graph").getBoundingClientRect();
  const relations = moment.relations.slice(0, Math.max(1, Math.floor(height / LEAST_LINE))).sort((a, b) => a.order - b.order);
  const line = Math.min(58, height / relations.length);
  const size = clamp(Math.min(line / 2.05, width / 34), 11, 19);
  relations.forEach((relation, i) => (relation.y = height / 2 + (i - (relations.length - 1) / 2) * line));

  const [links, labels, ends] = [[], [], {}];
  for (const [side, inward] of [["left", 1], ["right", -1]]) {
    const nodes = [...nodeHeights(relations, side, Math.min(line, size * 2.2))].map(([track, y]) => {
      const about = layer.tracks[track];
      return { track, y, text: fittedLabel((letters) => shortName(about, letters), width * 0.27, size, "node", about.colour) };
    });
    const inner = Math.max(width * 0.16, ...nodes.map((node) => node.text.width)) + 8;
    const x = side === "left" ? inner : width - inner;
    ends[side] = { x, inward, heights: new Map(nodes.map(({ track, y }) => [track, y])) };
    for (const { track, y, text } of nodes) {
      const kind = isSelected(layer.tracks[track]) ? "node selected" : "node";
      labels.push(text.at(x - (inward * text.width) / 2, y, { class: kind, "data-track": track }));
    }
  }
  const middle = (ends.left.x + ends.right.x) / 2;
  for (const relation of relations) {
    const { outcome, y } = relation;
    const score = hasScore(layer, relation) ? ` · ${relation.score.toFixed(2)}` : "";
    const words = (letters) => marked(shorten(relation.predicate, letters), outcome) + score;
    const text = fittedLabel(words, ends.right.x - ends.left.x - 34, size * 0.92, `pill ${outcome}`);
    const tone = outcome ? { class: outcome } : { style: `--tone:${layer.tracks[relation.subject].colour}` };
    const group = make("g", tone);
    for (const [side, { x, inward, heights }] of Object.entries(ends)) {
      const [from, to] = [middle - (inward * text.width) / 2, heights.get(relation[side])];
      const bend = (from + x) / 2;
      group.append(make("path", { class: `link ${outcome}`, d: `M${from} ${y}C${bend} ${y} ${bend} ${to} ${x} ${to}` }));
      if (relation[side] === relation.object) {
        group.append(make("path", { class: "tip", d: `M${from - inward * 12} ${y}l${inward * 10} -5.5v11z` }));
      }
    }
    links.push(group);
    labels.push(text.at(middle, y));
  }
  const note = moment.filtered ? `${plural(moment.filtered, "relation")} here, hidden by the filter` : "No relation at this moment";
  if (!relations.length) labels.push(make("text", { class: "note", x: width / 2, y: height / 2 }, note));
  $("graph").replaceChildren(...links, ...labels);

  const related = new Set(moment.relations.flatMap(({ subject, object }) => [subject, object]));
  const others = [...moment.boxes.keys()].filter((track) => !related.has(track));
  const hidden = moment.relations.length - relations.length;
  $("others").replaceChildren(
    ...(hidden ? [make("b", {}, `${hidden} more: filter to see them`)] : []),
    ...(others.length ? ["Also in view", ...others.slice(0, 20).map((track) => trackName(layer.tracks[track]))] : []));
}
