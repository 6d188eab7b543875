// Pans and zooms the graph.

const camera = { x: 0, y: 0, scale: 1 };
const MARGIN = 14;
// Scales.
const SMALLEST = 0.02;
const SMALLEST_LEGIBLE = 0.6;
const COMFORTABLE = 0.78;

function moveCamera(changes) {
  const { x, y, scale } = Object.assign(camera, changes);
  byId("scene").setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
}

const viewport = () => byId("graph").getBoundingClientRect();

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
  const scale = Math.max(least, Math.min(across, down, 1.1));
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

function centreOn(box) {
  const [{ width, height }, scale] = [viewport(), Math.max(camera.scale, 0.85)];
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
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 5 : 1);
    zoomBy(
      Math.exp(-pixels / 500),
      event.clientX - viewport().left,
      event.clientY - viewport().top,
    );
  });
}
