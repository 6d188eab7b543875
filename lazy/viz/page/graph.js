// Draws the diagram: sizes its boxes from the inside out, and paints them from the outside in.

const TITLE_FONT = "600 12.5px";
const NOTE_FONT = "11px";
const PADDING = 10;
const LINE = 14;
const TOGGLE = 20;
const SPACE = 8;
const WIDEST_TITLE = 215;
const GROUP_WIDTH = 235;
const WIDEST_NOTE = 300;
const SMALLEST_DETAILED = 0.2; // Below this scale, text and what is in a kernel are left out.

let painting = null; // The part of the diagram that has elements, and whether it is detailed.

const boxSeconds = (box) => sum(kernelsIn(box), (number) => plan.kernels[number].seconds);

/**
 * What a box says besides its title. Kernels and open groups have `notes` under it. The rest have
 * an `aside` next to it, which keeps a long chain of them short. Groups say what they have `held`.
 */
function captionOf(box) {
  const notes = box.is_open ? box.notes.slice(0, 1) : [...box.notes];
  const seconds = isMeasured && boxSeconds(box);
  if (seconds) notes.push(`${notes.pop()} · ${secondsText(seconds)}`);
  const aside = ["kernel", "loop"].includes(box.kind) || box.is_open ? "" : notes.shift();
  const held =
    isGroup(box) && box.held_bytes
      ? bytesText(box.held_bytes) + (box.is_open ? " at the peak" : "")
      : "";
  return { notes, aside, held };
}

function measure(box) {
  const isFlat = box.kind === "kernel" && !box.children.some(isGroup);
  if (isFlat && box.measuredOpen === !!box.is_open) return;
  box.measuredOpen = !!box.is_open;
  const { notes, aside, held } = (box.caption = captionOf(box));
  const spaced = (text, font) => (text ? widthOf(text, font) + SPACE : 0);
  const heldWidth = spaced(held, `600 ${NOTE_FONT}`);
  const besideTitle =
    (box.children.length ? TOGGLE : 0) + spaced(aside, NOTE_FONT) + (box.is_open ? 0 : heldWidth);
  const titleWidth = Math.min(widthOf(box.title, TITLE_FONT), WIDEST_TITLE);
  const noteWidths = notes.map(
    (note) => Math.min(widthOf(note, NOTE_FONT), WIDEST_NOTE) + heldWidth,
  );
  box.width =
    Math.max(isGroup(box) ? GROUP_WIDTH : 0, titleWidth + besideTitle, ...noteWidths) + 2 * PADDING;
  box.height = box.kind === "root" ? 0 : LINE * (notes.length + 1) + (isGroup(box) ? 14 : 10);
  if (box.is_open && box.children.length) arrangeInside(box);
  box.titleRoom = box.width - 2 * PADDING - besideTitle;
}

/** Phases stand side by side. All else flows downwards. */
function arrangeInside(box) {
  box.children.forEach(measure);
  const folded = box.children.filter((child) => isGroup(child) && !child.is_open);
  const widest = greatest(folded, (child) => child.width);
  for (const child of folded) child.width = widest;
  box.isRow = box.children.some((child) => child.kind === "phase");
  const nodes = box.children.map(({ width, height }) =>
    box.isRow
      ? { length: width, before: 20, after: height - 20 }
      : { length: height, before: width / 2, after: width / 2 },
  );
  box.edges = [...box.links.values()].map((link) => ({
    link,
    from: nodes[link.from.place],
    to: nodes[link.to.place],
  }));
  const gap = box.isRow
    ? 66
    : !box.edges.length
      ? 10
      : box.edges.some((edge) => edge.link.buffers.size)
        ? 23
        : 19;
  const hasGroups = box.children.some(isGroup);
  const { length, breadth } = layOut(
    nodes,
    box.edges,
    gap,
    box.isRow ? 99 : hasGroups || !box.edges.length ? 1 : 4,
  );

  for (const { link, points } of box.edges) link.arrival = points.at(-1)[1];

  const [width, height] = box.isRow ? [length, breadth] : [breadth, length];
  box.width = Math.max(box.width, width + 2 * PADDING);
  box.inset = { x: (box.width - width) / 2, y: box.height + 3 };
  box.height += height + 5 + PADDING;
  box.children.forEach((child, place) => {
    const { along, across, before } = nodes[place];
    child.offset = box.isRow ? { x: along, y: across - before } : { x: across - before, y: along };
  });
}

function place(box, x, y) {
  Object.assign(box, { x, y });
  for (const child of box.is_open ? box.children : [])
    place(child, x + box.inset.x + child.offset.x, y + box.inset.y + child.offset.y);
}

function painted(box) {
  if (!overlaps(box, painting) && !pathTo(state.selected).includes(box)) return [];
  const card = box.kind !== "root" && cardOf(box);
  if (!box.is_open || !box.children.length) return [card];
  if (box.kind === "kernel" && !painting.isDetailed) return [card];
  const wires = svg(
    "g",
    { transform: `translate(${box.x + box.inset.x} ${box.y + box.inset.y})` },
    box.edges.map((edge) => wireOf(edge, box.isRow)),
  );
  return [card, wires, box.children.map(painted)];
}

function cardOf(box) {
  const { width, height, title } = box;
  const { notes, aside, held } = box.caption;
  const [canFold, name] = [box.children.length > 0, clipped(title, TITLE_FONT, box.titleRoom)];
  const room = width - 2 * PADDING;
  const classes = [
    "box",
    box.kind,
    box.style ?? "mixed",
    box.is_open && "open",
    state.selected && box === shownFor(state.selected) && "selected",
  ];
  const isFound = state.found && state.found.around.has(box);
  const rx = box.style === "data" && !canFold ? 2 : 7;
  const attributes = {
    id: box.id,
    class: [...classes, isFound && "found"].filter(Boolean).join(" "),
    transform: `translate(${box.x} ${box.y})`,
    role: "treeitem",
    "aria-level": pathTo(box).length - 1,
    ...(canFold && { "aria-expanded": !!box.is_open }),
    onclick: () => {
      update({ selected: box });
      if (isGroup(box)) toggle(box);
    },
  };
  const frame = svg("rect", { class: "frame", width, height, rx });
  if (!painting.isDetailed) return svg("g", attributes, frame);
  return svg(
    "g",
    attributes,
    svg(
      "title",
      {},
      [title, ...box.notes, held && `holds ${bytesText(box.held_bytes)} at the peak`]
        .join("\n")
        .trim(),
    ),
    isGroup(box) && !box.is_open && svg("rect", { class: "stack", x: 3, y: 3, width, height, rx }),
    frame,
    svg("text", { class: "title", x: PADDING, y: 17 }, name),
    aside &&
      svg("text", { class: "note", x: PADDING + widthOf(name, TITLE_FONT) + SPACE, y: 17 }, aside),
    notes.map((note, row) =>
      svg(
        "text",
        { class: "note", x: PADDING, y: 31 + LINE * row },
        clipped(note, NOTE_FONT, room),
      ),
    ),
    held &&
      svg(
        "text",
        {
          class: "held",
          x: width - PADDING - (box.is_open ? 0 : TOGGLE),
          y: box.is_open ? 31 : 17,
        },
        held,
      ),
    held &&
      !box.is_open &&
      svg("rect", {
        class: "share",
        x: PADDING,
        y: height - 6,
        height: 3,
        width: (room * box.held_bytes) / plan.peak_bytes,
      }),
    canFold && toggleOf(box),
  );
}

function toggleOf(box) {
  const onclick = (event) => {
    event.stopPropagation();
    toggle(box);
  };
  return svg(
    "g",
    { class: "toggle", transform: `translate(${box.width - 14} 13)`, onclick },
    svg("circle", { r: 7 }),
    svg("path", { d: box.is_open ? "M-3.5 0h7" : "M-3.5 0h7M0-3.5v7" }),
  );
}

/** Opens or closes boxes. The `anchor` stays where it is on the screen, and the rest makes room. */
function setOpen(boxes, isOpen, anchor) {
  const point = screenPoint(anchor);
  for (const box of boxes) box.is_open = isOpen;
  layOutGraph();
  painting = null;
  putAt(shownFor(anchor), point);
}

const toggle = (box) => setOpen([box], !box.is_open, box);

function layOutGraph(diagram = currentDiagram()) {
  measure(diagram.root);
  place(diagram.root, 0, 0);
}

const isPainted = (area) =>
  painting && contains(painting, area) && painting.isDetailed === camera.scale >= SMALLEST_DETAILED;

/** Only what is in or near sight gets elements, so a deep model costs no more than a shallow one. */
function paintGraph() {
  const diagram = currentDiagram();
  painting = { ...sight(1), isDetailed: camera.scale >= SMALLEST_DETAILED };
  refill(byId("scene"), painted(diagram.root), farWires(diagram, state.selected));
  const active = state.selected ? shownFor(state.selected).id : "";
  byId("graph").setAttribute("aria-activedescendant", active);
}

/** Opens every closed box that is shown, or closes every innermost open one, at a legible scale. */
function refold(wanted) {
  const foldable = shownIn(currentDiagram().root).filter((box) => box.children.length);
  const level = foldable.filter((box) =>
    wanted ? !box.is_open : box.is_open && !box.children.some((each) => each.is_open),
  );
  if (!level.length) return;
  const anchor = boxInSight();
  const { x, y } = screenPoint(anchor);
  zoomBy(Math.max(1, SMALLEST_LEGIBLE / camera.scale), x, y);
  setOpen(wanted && level.some(isGroup) ? level.filter(isGroup) : level, wanted, anchor);
}
