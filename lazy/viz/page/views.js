// Switches between the views, and takes the selection and the zoom along.

const lastSeen = new Map(); // By view: its camera and selection, and what that became on leaving.

const viewOf = (box) => (pathTo(box)[0] === diagrams.built.root ? "built" : "planned");

/** A constant has no box, so its first reader stands for it. */
const opBoxFor = (number) =>
  opBoxes.get(number) ?? opBoxes.get(plan.ops.findIndex((op) => op.inputs.includes(number)));

/** The op by which a kernel is known: its matmul, or else its largest result. */
function mainOp(kernel) {
  const largest = best(kernel.writes, (buffer) => plan.buffers[buffer].nbytes);
  const candidates = [
    ...kernel.ops.filter((op) => plan.ops[op].name === "matmul"),
    plan.buffers[largest].op,
    ...kernel.ops,
  ];
  return (
    candidates.find((op) => opBoxes.has(op) && !kernel.recomputed.includes(op)) ?? candidates[0]
  );
}

/** The kernel that computes an op or, for a view or data, the first that uses or makes it. */
function kernelFor(number) {
  const reached = new Set([number]);
  for (let op = number; op < plan.ops.length; op++) {
    if (op !== number && !plan.ops[op].inputs.some((source) => reached.has(source))) continue;
    if (kernelsOf[op].length && plan.ops[op].kind !== "data") return kernelsOf[op][0];
    reached.add(op);
  }
  const behind = new Set([number]);
  for (const op of behind) {
    if (kernelsOf[op].length) return kernelsOf[op].at(-1);
    for (const source of plan.ops[op].inputs) behind.add(source);
  }
}

/** The box that stands for the same work in the other diagram. */
function counterpart(box) {
  if (isGroup(box)) {
    const leaves = boxesIn(box).filter((each) => each.kind === "op" || each.kind === "kernel");
    const [first, last] = [leaves[0], leaves.at(-1)].map((leaf) => pathTo(counterpart(leaf)));
    const named = [...first, ...last].findLast((each) => each.title === box.title);
    return named ?? first.findLast((each) => each.parent && last.includes(each)) ?? first.at(-1);
  }
  if (viewOf(box) === "built") return kernelBoxes.get(kernelFor(box.ref));
  if (box.kind === "kernel") return opBoxFor(mainOp(plan.kernels[box.ref]));
  return opBoxFor(box.kind === "op" ? box.ref : plan.buffers[box.ref].op);
}

function selectionIn(view) {
  const [box, earlier] = [state.selected, lastSeen.get(view)];
  if (earlier?.became === box) return earlier.selected;
  if (!box) return null;
  const same = (viewOf(box) === "built") === (view === "built") ? box : counterpart(box);
  return (same && view === "table" ? (kernelAround(same) ?? same) : same) ?? null;
}

function switchTo(view) {
  if (view === state.view) return update({ isCharted: false });
  const [from, selected, earlier] = [state.view, selectionIn(view), lastSeen.get(view)];
  const chosen = from !== "table" && state.selected && shownFor(state.selected);
  const point = chosen && overlaps(headOf(chosen), sight()) && screenPoint(chosen);
  lastSeen.set(from, { camera: { ...camera }, selected: state.selected, became: selected });
  const isUnchanged = earlier?.selected === selected && earlier.camera.scale === camera.scale;
  if (selected && view !== "table" && !isUnchanged) unhide(selected);
  update({ view, selected, isCharted: false });
  if (view === "table") return;
  if (isUnchanged) moveCamera(earlier.camera);
  else if (point && selected) putAt(selected, point);
  else if (selected) centreOn(selected, camera.scale);
  else showTop(currentDiagram().root, camera.scale);
}

function unhide(box) {
  for (const outer of pathTo(box.parent)) outer.is_open = true;
  layOutGraph(diagrams[viewOf(box)]);
}

/** Selects a box, and unfolds whatever hides it. */
function reveal(box) {
  const view = viewOf(box);
  if (view !== state.view)
    lastSeen.set(state.view, { camera: { ...camera }, selected: state.selected });
  unhide(box);
  update({ selected: box, view, isCharted: false });
  centreOn(box, Math.max(camera.scale, SMALLEST_LEGIBLE));
}

function showMoment(moment) {
  byId("search").value = "";
  update({ moment, selected: null, found: null });
}

function searchFor(query) {
  byId("search").value = query;
  update({ found: search(query, state.view), selected: null });
}
