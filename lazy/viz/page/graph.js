// Draws the diagram: sizes its boxes from the inside out, and paints them from the outside in.

const TITLE_FONT = "600 12.5px";
const NOTE_FONT = "11px";
const PADDING = 10;
const LINE = 14;
const TOGGLE = 20;
const SPACE = 8;
const WIDEST_TITLE = 215;
const GROUP_WIDTH = 235;

const shownFor = (box) => pathTo(box).find((each) => !each.is_open) ?? box;
const boxSeconds = (box) => sum(kernelsIn(box), (number) => plan.kernels[number].seconds);

/**
 * What a box says besides its title. Kernels and open groups have `notes` under it. The rest have
 * an `aside` next to it, which keeps a long chain of them short. Groups say what they have `held`.
 */
function captionOf(box) {
  const notes = box.is_open ? box.notes.slice(0, 1) : [...box.notes];
  const seconds = isMeasured && boxSeconds(box);
  if (seconds) notes.push(`${notes.pop()} · ${secondsText(seconds)}`);
  const aside = box.kind === "kernel" || box.is_open ? "" : notes.shift();
  const held =
    isGroup(box) && box.held_bytes
      ? bytesText(box.held_bytes) + (box.is_open ? " at the peak" : "")
      : "";
  return { notes, aside, held };
}

function measure(box) {
  const { notes, aside, held } = (box.caption = captionOf(box));
  const spaced = (text, font) => (text ? widthOf(text, font) + SPACE : 0);
  const heldWidth = spaced(held, `600 ${NOTE_FONT}`);
  const besideTitle =
    (box.children.length ? TOGGLE : 0) + spaced(aside, NOTE_FONT) + (box.is_open ? 0 : heldWidth);
  const titleWidth = Math.min(widthOf(box.title, TITLE_FONT), WIDEST_TITLE);
  const noteWidths = notes.map(
    (note) => Math.min(widthOf(note, NOTE_FONT), WIDEST_TITLE + TOGGLE) + heldWidth,
  );
  box.width =
    Math.max(isGroup(box) ? GROUP_WIDTH : 0, titleWidth + besideTitle, ...noteWidths) + 2 * PADDING;
  box.height = box.kind === "root" ? 0 : LINE * (notes.length + 1) + (isGroup(box) ? 14 : 10);
  if (box.is_open && box.children.length) arrangeInside(box);
  box.titleRoom = box.width - 2 * PADDING - besideTitle;
}

/** Phases, and the stretches around a loop, stand side by side. All else flows downwards. */
function arrangeInside(box) {
  box.children.forEach(measure);
  const folded = box.children.filter((child) => isGroup(child) && !child.is_open);
  const widest = greatest(folded, (child) => child.width);
  for (const child of folded) child.width = widest;
  box.isRow = box.children.some((child) => ["phase", "stretch"].includes(child.kind));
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

function painted(box, x, y) {
  Object.assign(box, { x, y });
  const card = box.kind !== "root" && cardOf(box);
  if (!box.is_open || !box.children.length) return [card];
  const [left, top] = [x + box.inset.x, y + box.inset.y];
  const wires = svg(
    "g",
    { transform: `translate(${left} ${top})` },
    box.edges.map((edge) => wireOf(edge, box.isRow)),
  );
  return [
    card,
    wires,
    box.children.map((child) => painted(child, left + child.offset.x, top + child.offset.y)),
  ];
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
    box === state.selected && "selected",
  ];
  const isFound = state.found && state.found.around.has(box);
  const choose = () => (isGroup(box) ? toggle(box, { selected: box }) : update({ selected: box }));
  const rx = box.style === "data" && !canFold ? 2 : 7;
  return (box.card = svg(
    "g",
    {
      class: [...classes, isFound && "found"].filter(Boolean).join(" "),
      transform: `translate(${box.x} ${box.y})`,
      tabindex: 0,
      role: "button",
      onclick: choose,
      onkeydown: (event) => {
        if (event.key !== "Enter") return;
        choose();
        box.card.focus();
      },
    },
    svg(
      "title",
      {},
      [title, ...box.notes, held && `holds ${bytesText(box.held_bytes)} at the peak`]
        .join("\n")
        .trim(),
    ),
    isGroup(box) && !box.is_open && svg("rect", { class: "stack", x: 3, y: 3, width, height, rx }),
    svg("rect", { class: "frame", width, height, rx }),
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
  ));
}

function toggleOf(box) {
  const onclick = (event) => {
    event.stopPropagation();
    toggle(box, {});
  };
  return svg(
    "g",
    { class: "toggle", transform: `translate(${box.width - 14} 13)`, onclick },
    svg("circle", { r: 7 }),
    svg("path", { d: box.is_open ? "M-3.5 0h7" : "M-3.5 0h7M0-3.5v7" }),
  );
}

/** The box stays where it is on the screen, and the rest makes room. */
function toggle(box, changes) {
  const [middle, top] = [box.x + box.width / 2, box.y];
  box.is_open = !box.is_open;
  update(changes);
  moveCamera({
    x: camera.x + (middle - box.x - box.width / 2) * camera.scale,
    y: camera.y + (top - box.y) * camera.scale,
  });
  bringIntoView(box);
}

function drawGraph() {
  const diagram = currentDiagram();
  measure(diagram.root);
  refill(byId("scene"), painted(diagram.root, 0, 0), farWires(diagram, state.selected));
}

/** Opens every closed box that is in sight, or closes every innermost open one. */
function refold(wanted) {
  const { boxes, root } = currentDiagram();
  const foldable = boxes.filter(
    (box) => box !== root && box.children.length && shownFor(box) === box,
  );
  const level = foldable.filter((box) =>
    wanted ? !box.is_open : box.is_open && !box.children.some((each) => each.is_open),
  );
  for (const box of wanted && level.some(isGroup) ? level.filter(isGroup) : level)
    box.is_open = wanted;
  update({});
  frameBox(root);
}
