// Lets the keyboard select, fold, pan and zoom. The graph and the table are one tab stop each.

const PAN_PIXELS = 80;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** Up and down go through every box in order. Left and right go to the nearest on that side. */
function neighbour(box, [across, down]) {
  const shown = shownIn(currentDiagram().root);
  if (down) return shown[shown.indexOf(box) + down];
  const gap = (other) => (across > 0 ? other.x - box.x - box.width : box.x - other.x - other.width);
  return best(
    shown.filter((other) => gap(other) >= 0),
    (other) => -gap(other) - 2 * Math.abs(other.y - box.y),
  );
}

function graphAction({ key, shiftKey }) {
  const [way, box] = [ARROWS[key], boxInSight()];
  const isChosen = state.selected && box === shownFor(state.selected);
  const select = (next) => {
    update({ selected: next });
    bringIntoView(headOf(next));
  };
  if (way && shiftKey)
    return () =>
      moveCamera({ x: camera.x - PAN_PIXELS * way[0], y: camera.y - PAN_PIXELS * way[1] });
  if (way && box) return () => select((isChosen && neighbour(box, way)) || box);
  if ((key === "Enter" || key === " ") && box)
    return () => (isChosen && box.children.length ? toggle(box) : select(box));
  const button = { "+": "zoom-in", "=": "zoom-in", "-": "zoom-out", 0: "fit" }[key];
  return button && (() => byId(button).click());
}

function tableAction({ key }) {
  const down = ARROWS[key]?.[1];
  const place = tableRows.findIndex((number) => kernelBoxes.get(number) === state.selected);
  const next = kernelBoxes.get(tableRows[place < 0 ? 0 : place + down]);
  return down && (() => next && update({ selected: next }));
}

function pageAction({ key, target }) {
  const [field, matches] = [byId("search"), state.found?.matches ?? []];
  if (key === "Escape") return () => showMoment(plan.peak_kernel);
  if (target !== field) return key === "/" && (() => field.focus());
  const next = matches[(matches.indexOf(state.selected) + 1) % matches.length];
  return key === "Enter" && next && (() => reveal(next));
}

/** `actionFor` gives what a key does, if anything. The browser keeps its own shortcuts. */
function followKeys(element, actionFor) {
  element.addEventListener("keydown", (event) => {
    const action = !event.ctrlKey && !event.metaKey && !event.altKey && actionFor(event);
    if (!action) return;
    event.preventDefault();
    action();
  });
}
