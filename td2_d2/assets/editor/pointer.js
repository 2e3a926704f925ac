// Drawing with the pointer: a pair or a box on the picture, and a span on the timeline.

const EDGE = 5; // pixels within which a bar's end is taken hold of

function sketch(...shapes) {
  $("sketch").replaceChildren(...shapes);
}

function drawBoxWith(event, onDrawn) {
  const { onScreen, inPicture } = placement();
  const boxTo = (now) => {
    const [[xa, ya], [xb, yb]] = [inPicture(event), inPicture(now)];
    return [Math.min(xa, xb), Math.min(ya, yb), Math.max(xa, xb), Math.max(ya, yb)];
  };
  drag(event, $("stage"), (now) => {
    const [x, y, x2, y2] = onScreen(boxTo(now));
    sketch(make("rect", { x, y, width: x2 - x, height: y2 - y }));
  }, (now, isDrag) => {
    sketch();
    if (isDrag) onDrawn(boxTo(now));
  });
}

/** A click chooses the subject, a click with Shift the object, and a drag between boxes both. */
function choosePairWith(event) {
  const { onScreen, inPicture } = placement();
  const idOf = (track) => layer.tracks[track]?.id ?? null;
  const [first] = tracksUnder(event, moment);
  drag(event, $("stage"), (now) => {
    const [x1, y1, x2, y2] = onScreen([...inPicture(event), ...inPicture(now)]);
    sketch(make("path", { d: `M${x1} ${y1}L${x2} ${y2}` }));
  }, (now, isDrag) => {
    sketch();
    const role = event.shiftKey ? "object" : "subject";
    if (!isDrag) return setDraft({ [role]: idOf(nextUnder(now, ({ id }) => id === draft[role])) });
    const second = tracksUnder(now, moment).find((track) => track !== first);
    if (first !== undefined && second !== undefined) setDraft({ subject: idOf(first), object: idOf(second) });
  });
}

/** A time, or the nearest end of a span if that is within a few pixels. */
function snapped(time, except) {
  const reach = Math.min(EDGE * timeline.pixel, 1);
  const edges = [...shownSpans].filter((span) => span !== except).flatMap(({ start, end }) => [start, end]);
  return edges.filter((edge) => Math.abs(edge - time) < reach).sort((a, b) => Math.abs(a - time) - Math.abs(b - time))[0] ?? time;
}

/** Dragging a bar's end trims it, and dragging elsewhere in a lane draws a span. A click seeks. */
function drawSpanWith(event) {
  const [lane, row, time] = [event.target.closest(".lane"), timeline.rowAt(event), timeline.timeAt(event)];
  const near = timeline.spanNear(row, time);
  const isWide = near && near.end - near.start > 3 * EDGE * timeline.pixel;
  const held = isWide && ["start", "end"].find((end) => Math.abs(near[end] - time) <= EDGE * timeline.pixel);
  const anchor = held ? near[held === "start" ? "end" : "start"] : snapped(time);
  const extentTo = (now) => [anchor, snapped(timeline.timeAt(now), held && near)].sort((a, b) => a - b);
  const bar = make("div", { class: "bar sketch" });
  player.pause();
  drag(event, $("chart"), (now) => {
    bar.style.cssText = timeline.extent(...extentTo(now));
    lane.append(bar);
    player.seek(timeline.timeAt(now));
  }, (now, isDrag) => {
    bar.remove();
    if (!isDrag) return goTo(time, row);
    const [start, end] = extentTo(now);
    const frames = { first: frameAt(start), last: Math.max(frameAt(start), frameAt(end - 3e-3)) };
    if (held) setSpan({ ...near.value, ...frames }, near.value);
    else addSpan(frames, row?.spans[0].value);
  });
}
