// Pans and zooms the graph.

const camera = { x: 0, y: 0, scale: 1 };
const MARGIN = 14;
// Scales.
const SMALLEST = 0.02;
const SMALLEST_LEGIBLE = 0.8;
const COMFORTABLE = 0.9;

function moveCamera(changes) {
  const { x, y, scale } = Object.assign(camera, changes);
  byId("scene").setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  if (!isPainted(sight())) paintGraph();
}

const viewport = () => byId("graph").getBoundingClientRect();

/** The part of the diagram that is on the screen, with so many screens more on each side. */
function sight(beyond = 0) {
  const [width, height] = [viewport().width / camera.scale, viewport().height / camera.scale];
  return {
    x: -camera.x / camera.scale - beyond * width,
    y: -camera.y / camera.scale - beyond * height,
    width: (1 + 2 * beyond) * width,
    height: (1 + 2 * beyond) * height,
  };
}

const overlaps = (a, b) =>
  a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
const contains = (a, b) =>
  a.x <= b.x && a.y <= b.y && b.x + b.width <= a.x + a.width && b.y + b.height <= a.y + a.height;

/** The part of a box that has its title: all of it, unless it is open. */
const headOf = ({ x, y, width, height, is_open }) =>
  is_open ? { x, y, width: Math.min(width, GROUP_WIDTH), height: 40 } : { x, y, width, height };

/** The selected box if it is in sight, or else the closed one nearest to the middle. */
function boxInSight() {
  const { x, y, width, height } = sight();
  const chosen = state.selected && shownFor(state.selected);
  if (chosen && overlaps(headOf(chosen), sight())) return chosen;
  const nearness = (box) =>
    -Math.hypot(box.x + (box.width - width) / 2 - x, box.y + (box.height - height) / 2 - y);
  return best(
    shownIn(currentDiagram().root).filter((box) => !box.is_open),
    nearness,
  );
}

/** Where the middle of a box's top edge is on the screen. */
const screenPoint = (box) => ({
  x: camera.x + (box.x + box.width / 2) * camera.scale,
  y: camera.y + box.y * camera.scale,
});

function putAt(box, point) {
  const now = screenPoint(box);
  moveCamera({ x: camera.x + point.x - now.x, y: camera.y + point.y - now.y });
  bringIntoView(box);
}

function zoomBy(factor, x = viewport().width / 2, y = viewport().height / 2) {
  const scale = Math.min(3, Math.max(SMALLEST, camera.scale * factor));
  const ratio = scale / camera.scale;
  moveCamera({ scale, x: x - (x - camera.x) * ratio, y: y - (y - camera.y) * ratio });
}

/** Shows all of a box or, if that would not be legible and it must be, its top. */
function frameBox(box, { legibly = false } = {}) {
  const { width, height } = viewport();
  const [across, down] = [(width - 2 * MARGIN) / box.width, (height - 2 * MARGIN) / box.height];
  const least = legibly ? Math.max(SMALLEST_LEGIBLE, Math.min(across, COMFORTABLE)) : SMALLEST;
  showTop(box, Math.max(least, Math.min(across, down, 1.1)));
}

/** Centres a box as far as it fits at this scale. */
function showTop(box, scale) {
  const { width, height } = viewport();
  const x = Math.max(MARGIN, (width - box.width * scale) / 2) - box.x * scale;
  moveCamera({ scale, x, y: Math.max(MARGIN, (height - box.height * scale) / 2) - box.y * scale });
}

/** Moves no further than it must for a box to be in sight. */
function bringIntoView(box) {
  const { width, height } = viewport();
  const shift = (start, length, room) =>
    Math.max(MARGIN - start, Math.min(0, room - MARGIN - start - length));
  const { x, y, scale } = camera;
  moveCamera({
    x: x + shift(x + box.x * scale, box.width * scale, width),
    y: y + shift(y + box.y * scale, box.height * scale, height),
  });
}

function centreOn(box, scale) {
  const { width, height } = viewport();
  moveCamera({
    scale,
    x: width / 2 - (box.x + box.width / 2) * scale,
    y: height / 2 - (box.y + box.height / 2) * scale,
  });
  bringIntoView(box);
}

function followPointer(graph) {
  let grip = null;
  graph.addEventListener("pointerdown", (event) => {
    grip = { x: event.clientX - camera.x, y: event.clientY - camera.y };
  });
  graph.addEventListener("pointermove", (event) => {
    if (!grip || !event.buttons) return;
    const to = { x: event.clientX - grip.x, y: event.clientY - grip.y };
    // Capturing the pointer keeps a drag from ending as a click on a box.
    if (Math.hypot(to.x - camera.x, to.y - camera.y) > 4) graph.setPointerCapture(event.pointerId);
    if (graph.hasPointerCapture(event.pointerId)) moveCamera(to);
  });
  graph.addEventListener("pointerup", () => (grip = null));
  graph.addEventListener("wheel", (event) => {
    // In a notebook, or on a page too short to fit, the plain wheel has other work.
    const canScroll = isEmbedded || document.body.offsetHeight > innerHeight + 1;
    if (canScroll && !event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    // A pinch comes as small steps with Ctrl.
    const isPinch = event.ctrlKey && Math.abs(event.deltaY) < 30;
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (isPinch ? 5 : 1);
    zoomBy(
      Math.exp(-pixels / 500),
      event.clientX - viewport().left,
      event.clientY - viewport().top,
    );
  });
}
