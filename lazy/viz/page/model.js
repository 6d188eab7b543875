// The report, what follows from it, and what the reader is looking at.

const plan = JSON.parse(byId("plan").textContent);

const SPARE = "scratch and spare";

/** Each role's style and meaning, from the bottom of the chart up. */
const ROLES = {
  weights: ["weights", "the model's parameters"],
  "optimizer state": ["state", "what the optimizer keeps from step to step"],
  inputs: ["inputs", "arrays that existed before this plan"],
  "new weights and state": ["updated", "the outcome of the optimizer's step"],
  results: ["results", "what you asked for"],
  "saved for backward": ["saved", "forward values, kept until the backward pass has read them"],
  recomputed: ["recomputed", "values that were dropped to save memory, and made again"],
  temporaries: ["temporaries", "values on their way from one kernel to another"],
  gradients: ["gradients", "what the backward pass computes"],
  [SPARE]: ["scratch", "kernels' working space, and room set aside for other buffers"],
};

const state = {
  view: "planned",
  selected: null, // A box.
  moment: plan.peak_kernel, // The kernel during which memory is shown.
  found: null, // The boxes that match the search, if there is one.
  isCharted: false, // On a narrow page, whether the chart has the graph's place.
};

const isEmbedded = window.top !== window;
const isMeasured = plan.kernels.some((kernel) => kernel.seconds !== null);
const roleStyle = (role) => ROLES[role][0];
const typeText = (value) => `${value.dtype}[${value.shape.join(", ")}]`;
const placeText = (line) => `${line.file.split(/[\\/]/).pop()}:${line.line}`;
const isNumbered = (name) => /^(\d+|\*)$/.test(name);
/** The model's own name is left out, unless a mere number would remain. */
const moduleText = (module) =>
  (module.length > 1 && !isNumbered(module[1]) ? module.slice(1) : module).join(".");
const kernelText = (number) => `${number + 1}. ${plan.kernels[number].name}`;
const kernelStyle = (kernel) =>
  kernel.is_copy ? "copy" : kernel.is_repeat ? "recomputed" : kernel.phase;

const movedBy = (kernel) => kernel.bytes_moved * kernel.launches;
const flopsOf = (kernel) => kernel.flops * kernel.launches;
const kernelNumbers = (isWanted) =>
  range(plan.kernels.length).filter((number) => isWanted(plan.kernels[number]));

/** By the rates at which the planner compares plans. Only ratios of these mean anything. */
const estimate = ({ bytes_moved, flops, launches }) =>
  bytes_moved + flops / plan.rates.ops_per_byte + launches * plan.rates.launch_bytes;
const totalsOf = (kernels) => ({
  bytes_moved: sum(kernels, movedBy),
  flops: sum(kernels, flopsOf),
  launches: sum(kernels, (each) => each.launches),
});

/** A mask is taken to hide half of the columns, as a causal one does. */
function timeOf(kernel) {
  if (isMeasured) return kernel.seconds ?? 0;
  return estimate({ ...totalsOf([kernel]), flops: flopsOf(kernel) / (kernel.is_masked ? 2 : 1) });
}

/** The type of as much of an op as exists at once inside these loops. */
function typeIn(loops, number) {
  const shapes = loops.map((loop) => plan.loops[loop].cut?.shapes[number]);
  return typeText({
    ...plan.ops[number],
    shape: shapes.findLast(Boolean) ?? plan.ops[number].shape,
  });
}

/** The part of the model that a module is in, with the layers of a stack taken together. */
function partOf(module) {
  const names = module.map((name) => (isNumbered(name) ? "*" : name));
  const below = names.findIndex((name, depth) => name !== "*" && names[depth - 1] === "*");
  if (below >= 0) return moduleText(names.slice(0, below + 1));
  return moduleText(names[2] === "*" ? names.slice(0, 3) : module.slice(0, 2));
}

/** What an op's result is called in a list of buffers. */
const resultName = (op) =>
  ({ data: op.name, constant: `fill(${op.name})` })[op.kind] ??
  (op.phase === "backward" ? `gradient (${op.name})` : op.name);

const classOf = new Map(plan.ops.map((op) => [op.module.join("."), op.classes.at(-1)]));

/** For each op, the kernels that compute it. */
const kernelsOf = plan.ops.map(() => []);
plan.kernels.forEach((kernel, number) => kernel.ops.forEach((op) => kernelsOf[op].push(number)));

const readersOf = grouped(
  plan.kernels.flatMap((kernel, reader) => kernel.reads.map((read) => ({ ...read, reader }))),
  (read) => read.writer,
);

/** For each role, its bytes during each kernel. */
const usage = {};
for (const role in ROLES) usage[role] = new Float64Array(plan.kernels.length + 1);
for (const { buffer, nbytes, first, last } of plan.holdings) {
  usage[plan.buffers[buffer].role][first] += nbytes;
  usage[plan.buffers[buffer].role][last + 1] -= nbytes;
}
for (const bytes of Object.values(usage)) {
  for (let number = 1; number < bytes.length; number++) bytes[number] += bytes[number - 1];
}
plan.kernels.forEach((kernel, number) => {
  usage[SPARE][number] = Math.max(
    0,
    kernel.held_bytes - sum(Object.values(usage), (bytes) => bytes[number]),
  );
});

/** What follows a total: the budget, which is for each device, beside the share that it limits. */
function limitText(homeBytes, words) {
  const budget = plan.budget_bytes ? ` ${words} ${bytesText(plan.budget_bytes)}` : "";
  return plan.home ? `, with ${bytesText(homeBytes)}${budget} on ${plan.home}` : budget;
}

const aliveAt = (moment) =>
  plan.holdings.filter((each) => each.nbytes && each.first <= moment && moment <= each.last);

/** The boxes around a box, outermost first, and then itself. */
function pathTo(box) {
  const path = [];
  for (; box; box = box.parent) path.unshift(box);
  return path;
}

const isGroup = (box) => box.children.length > 0 && box.kind !== "kernel";
const kernelAround = (box) => pathTo(box).find((each) => each.kind === "kernel");
const shownIn = (box) =>
  box.is_open ? box.children.flatMap((child) => [child, ...shownIn(child)]) : [];
const shownFor = (box) => pathTo(box).find((each) => !each.is_open) ?? box;
const boxesIn = (box) => [box, ...box.children.flatMap(boxesIn)];
const kernelsIn = (box) => (box.kind === "kernel" ? [box.ref] : box.children.flatMap(kernelsIn));

const linkBytes = (link) => sum([...link.buffers], (buffer) => plan.buffers[buffer].nbytes);

/** Where two boxes feed each other, one link stands for both: the onward one, unless it is slight. */
function mergeOpposites(links) {
  for (const [key, link] of links) {
    const back = `${link.to.place} ${link.from.place}`;
    if (link.from.place > link.to.place || !links.has(back)) continue;
    const [onwardBytes, backBytes] = [linkBytes(link), linkBytes(links.get(back))];
    link.isMutual = backBytes >= 0.1 * onwardBytes;
    links.delete(onwardBytes >= 0.1 * backBytes ? back : key);
  }
}

/** A mask that every layer reads would hide the main flow. Selecting a kernel shows all of its links. */
function dropSlightLinks(links) {
  const arriving = grouped(links.values(), (link) => link.to);
  for (const [key, link] of links) {
    const isSlight = linkBytes(link) < 0.05 * greatest(arriving.get(link.to), linkBytes);
    if (isSlight && isGroup(link.to)) links.delete(key);
  }
}

/** An arrow is drawn as a link between the two boxes, side by side, that hold its ends. */
function prepared({ boxes, arrows }) {
  for (const box of boxes) {
    box.children = (box.children ?? []).map((child) => boxes[child]);
    box.children.forEach((child, place) => Object.assign(child, { parent: box, place }));
    box.title ??= "";
    box.notes ??= [];
    box.links = new Map();
  }
  arrows = arrows.map(([source, target, buffer]) => ({
    source: boxes[source],
    target: boxes[target],
    buffer,
  }));
  for (const { source, target, buffer } of arrows) {
    const [down, up] = [pathTo(source), pathTo(target)];
    const depth = down.findIndex((box, level) => box !== up[level]);
    const [from, to] = [down[depth], up[depth]];
    const [links, key] = [from.parent.links, `${from.place} ${to.place}`];
    if (!links.has(key)) links.set(key, { from, to, buffers: new Set() });
    if (buffer !== null) links.get(key).buffers.add(buffer);
  }
  for (const box of boxes) {
    mergeOpposites(box.links);
    dropSlightLinks(box.links);
  }
  boxes.forEach((box, number) => (box.id = `box-${number}`));
  return { boxes, arrows, root: boxes.at(-1) };
}

const diagrams = { planned: prepared(plan.diagrams.planned), built: prepared(plan.diagrams.built) };
const currentDiagram = () => diagrams[state.view] ?? diagrams.planned;

const byRef = (diagram, kind) =>
  new Map(diagram.boxes.filter((box) => box.kind === kind).map((box) => [box.ref, box]));
const kernelBoxes = byRef(diagrams.planned, "kernel");
const opBoxes = byRef(diagrams.built, "op");
const loopBoxes = byRef(diagrams.planned, "loop");
