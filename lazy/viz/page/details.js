// Fills the panel for the selected kernel, op, input or group.

const MOST_LISTED = 12;

const heading = (text) => html("h3", {}, text);
const chip = (style, text) => html("span", { class: `chip ${style}` }, text);
const kernelLink = (number) =>
  link(`kernel ${kernelText(number)}`, () => reveal(kernelBoxes.get(number)));
const numberLink = (number) => link(`kernel ${number + 1}`, () => reveal(kernelBoxes.get(number)));
const loopLink = (loop, text = plan.loops[loop].title) =>
  link(text, () => reveal(loopBoxes.get(loop)));
const searchLink = (query, text = query) => link(text, () => searchFor(query));

/** The first few rows, and the rest on request. */
function listed(items, rowOf, most = MOST_LISTED) {
  if (items.length <= most + 1) return items.map(rowOf);
  const more = div(
    "row",
    link(`Show ${items.length - most} more`, () => {
      const rest = html("div", { tabindex: -1 }, listed(items.slice(most), rowOf, 10 * most));
      more.replaceWith(rest);
      rest.focus({ preventScroll: true });
    }),
  );
  return [items.slice(0, most).map(rowOf), more];
}

function sourceLines(numbers) {
  const row = (number) => {
    const line = plan.lines[number];
    const place = html("div", { class: "faint small", title: line.file }, placeText(line));
    return [place, line.text && html("pre", { class: "wrapped" }, line.text)];
  };
  return numbers.length > 0 && [heading("Your code"), listed(numbers, row)];
}

function costs(kernels) {
  const moved = sum(kernels, (each) => each.bytes_moved * each.launches);
  const flops = sum(kernels, (each) => each.flops * each.launches);
  const seconds = sum(kernels, (each) => each.seconds);
  return html(
    "dl",
    { class: "facts" },
    fact("Reads and writes", bytesText(moved)),
    fact("Arithmetic", flopsText(flops)),
    fact("Launches", sum(kernels, (each) => each.launches).toLocaleString("en")),
    seconds && [
      fact("Achieved", `${rateText(moved, seconds)} GB/s`),
      fact("Achieved", `${rateText(flops, seconds)} GFLOP/s`),
      fact("Measured time", secondsText(seconds)),
    ],
  );
}

function bufferRow(number, ...below) {
  const buffer = plan.buffers[number];
  const name = [
    swatch(roleStyle(buffer.role)),
    code(typeText(buffer)),
    " ",
    faint(buffer.role, buffer.storage !== "in memory" && `, ${buffer.storage}`),
  ];
  const file = buffer.file && div("small faint", `Read from ${buffer.file}`);
  return div("row", pair(name, bytesText(buffer.nbytes)), file, below);
}

/** A reason names kernels by their numbers, and each but the selected one becomes a link. */
function notFused(way, other, reason) {
  const parts = reason.split(/kernel (\d+)/).map((part, place) => {
    if (place % 2 === 0) return part;
    const box = kernelBoxes.get(part - 1);
    return !box ? `kernel ${part}` : box === state.selected ? "this kernel" : numberLink(box.ref);
  });
  return div("why", `${way} `, kernelLink(other), div("reason", faint("Not fused: "), parts, "."));
}

function moduleChip(module) {
  const [name, kind] = [moduleText(module), classOf.get(module.join("."))];
  return module.length && chip("mixed", `in ${name}${kind && kind !== name ? ` (${kind})` : ""}`);
}

/** What is unusual about how a kernel runs. */
function remarks(kernel) {
  const again = distinct(kernel.recomputed.map((op) => plan.ops[op].name)).join(", ");
  const unstored = bold(bytesText(kernel.spared_bytes));
  return [
    ...kernel.loops.map((loop) => [loopLink(loop), ". ", plan.loops[loop].purpose]),
    again &&
      `It computes ${again} again, for ${flopsText(kernel.recomputed_flops * kernel.launches)}, ` +
        "so that the first results need not be kept.",
    kernel.spared_bytes && [
      `It runs ${counted(kernel.matmuls, "matmul")} and the work around `,
      `${kernel.matmuls > 1 ? "them" : "it"} a few rows at a time, while those are in cache, so `,
      unstored,
      " of arrays are never stored whole.",
      kernel.is_masked &&
        " It skips the columns that a mask hides, which its arithmetic still counts.",
    ],
  ]
    .filter(Boolean)
    .map((remark) => html("p", { class: "remark" }, remark));
}

function kernelDetails({ ref }) {
  const kernel = plan.kernels[ref];
  const reads = [...grouped(kernel.reads, (read) => read.buffer).values()].map(([first]) => first);
  const readers = (buffer) =>
    grouped(
      (readersOf.get(ref) ?? []).filter((read) => read.buffer === buffer),
      (read) => read.reader,
    );
  const language =
    { cpu: "LLVM IR", cuda: "CUDA C", webgpu: "WGSL" }[kernel.device.split(":")[0]] ?? "code";
  return [
    html("h2", {}, `Kernel ${kernelText(ref)}`),
    html(
      "p",
      {},
      kernel.phases.map((phase) => chip(phase, phase)),
      kernel.is_repeat && chip("recomputed", "recomputed to save memory"),
      chip("mixed", `on ${kernel.device}`),
      moduleChip(kernel.module),
    ),
    remarks(kernel),
    costs([kernel]),
    html(
      "p",
      {},
      link(`${bytesText(kernel.held_bytes)} is held while it runs`, () => showMoment(ref)),
    ),
    sourceLines(kernel.lines),
    reads.length && heading("Reads"),
    listed(reads, (read) =>
      bufferRow(
        read.buffer,
        read.part && div("small faint", `Each launch reads ${read.part} of it.`),
        read.writer !== null && notFused("From", read.writer, read.unfused),
      ),
    ),
    heading("Writes"),
    listed(kernel.writes, (buffer) =>
      bufferRow(
        buffer,
        listed(
          [...readers(buffer).values()],
          ([read]) => notFused("To", read.reader, read.unfused),
          4,
        ),
      ),
    ),
    heading("Generated code"),
    html("pre", { id: "source" }, plan.listings[kernel.source]),
    kernel.code !== null &&
      html(
        "details",
        {},
        html("summary", {}, `As ${language}`),
        html("pre", {}, plan.listings[kernel.code]),
      ),
  ];
}

function opDetails(box) {
  const { ref, title } = box;
  const [op, kernels] = [plan.ops[ref], kernelsOf[ref]];
  const loops = plan.kernels[kernelAround(box)?.ref]?.loops ?? [];
  const type = typeIn(loops, ref);
  const stored = range(plan.buffers.length).filter((number) => plan.buffers[number].op === ref);
  const unstored =
    op.kind === "view"
      ? "Nothing: a view only changes how its input is read."
      : "Nothing: it is fused into what reads it, and never stored.";
  const operand = (source) => {
    const { name, kind } = plan.ops[source];
    const label =
      kind === "constant" ? `the constant ${name}` : link(name, () => reveal(opBoxes.get(source)));
    return div("row", pair(label, code(typeIn(loops, source))));
  };
  return [
    html("h2", {}, title),
    html("p", {}, code(type), type !== typeText(op) && [", one block of ", code(typeText(op))]),
    html("p", {}, chip(op.phase, op.phase), moduleChip(op.module)),
    sourceLines(op.line === null ? [] : [op.line]),
    op.inputs.length && [heading("Operands"), listed(op.inputs, operand)],
    kernels.length && [
      heading("Computed in"),
      listed(kernels, (number) => div("row", kernelLink(number))),
    ],
    heading("Memory"),
    stored.length ? listed(stored, (buffer) => bufferRow(buffer)) : html("p", {}, unstored),
  ];
}

function inputDetails({ ref }) {
  const { op, writer } = plan.buffers[ref];
  const { line } = plan.ops[op];
  return [
    html("h2", {}, "An input of this kernel"),
    bufferRow(ref, writer !== null && div("why", "From ", kernelLink(writer))),
    sourceLines(line === null ? [] : [line]),
  ];
}

function groupDetails(box) {
  const numbers = new Set(kernelsIn(box));
  const held = aliveAt(plan.peak_kernel).filter((each) =>
    numbers.has(plan.buffers[each.buffer].writer),
  );
  const ops = boxesIn(box)
    .filter((each) => each.kind === "op")
    .map((each) => plan.ops[each.ref]);
  const lines = distinct(
    ops.filter((op) => op.kind === "work" && op.line !== null).map((op) => op.line),
  );
  return [
    html(
      "h2",
      {},
      pathTo(box)
        .slice(1)
        .map((each) => each.title)
        .join(" › "),
    ),
    html("p", { class: "faint" }, box.notes[0]),
    box.kind === "loop" && html("p", {}, plan.loops[box.ref].purpose),
    numbers.size && costs([...numbers].map((number) => plan.kernels[number])),
    held.length && [
      heading(`What it holds at the peak: ${bytesText(box.held_bytes)}`),
      largestBuffers(held),
    ],
    sourceLines(lines.sort((first, second) => first - second)),
  ];
}

function details(box) {
  const describe =
    { kernel: kernelDetails, op: opDetails, input: inputDetails }[box.kind] ?? groupDetails;
  return [
    div(
      "back",
      link(state.found ? "← Search results" : "← Summary", () => update({ selected: null })),
    ),
    describe(box),
  ];
}
