// Finds the kernels or ops that have every word of a query among the names that the page gives them.

/** One spelling for a shape, a kernel's number and a line's, in a query and in what it searches. */
const normalised = (text) =>
  text
    .toLowerCase()
    .replaceAll("…", "")
    .replaceAll("saved for backward", "saved") // Else "backward" would find forward kernels.
    .replace(/[([]\s*(\d+(?:\s*,\s*\d+)*)\s*,?\s*[)\]]/g, (_, axes) => `[${axes}]`)
    .replace(/\b\d+(?:\s*[x×]\s*\d+)+\b/g, (axes) => `[${axes.replace(/[x×]/g, ",")}]`)
    .replace(/(?<=\d)\s*,\s*(?=\d)/g, ",")
    .replace(/\bkernel\s*#?(?=\d)/g, "kernel#")
    .replace(/\bline\s+(?=\d)/g, ":");

/** A star stands for any one part of a module's name, and a number matches only as a whole. */
function patternOf(word) {
  const parts = word.split("*").map((part) => part.replace(/[^\w]/g, "\\$&"));
  const body = parts.join(word.includes(".") ? "[^.\\s]+" : "\\*");
  return new RegExp(
    `${/^\d/.test(word) ? "(?<!\\d)" : ""}${body}${/\d$/.test(word) ? "(?!\\d)" : ""}`,
  );
}

const lineWords = (number) =>
  number === null ? "" : `${placeText(plan.lines[number])} ${plan.lines[number].text}`;

function opWords(number) {
  const op = plan.ops[number];
  return [resultName(op), op.module.join("."), ...op.classes, typeText(op), lineWords(op.line)];
}

function bufferWords(number) {
  const buffer = plan.buffers[number];
  return [typeText(buffer), buffer.role, buffer.storage, buffer.file];
}

/** What a box is best known by, and all else that the page says of it. */
function wordsOf(box) {
  if (box.kind === "op") {
    const op = plan.ops[box.ref];
    const kernels = kernelsOf[box.ref].map((number) => `kernel ${number + 1}`);
    const again = kernelsOf[box.ref].some((n) => plan.kernels[n].recomputed.includes(box.ref));
    return [
      [box.title, op.module.join(".")],
      [op.phase, again && "recomputed", ...kernels, ...opWords(box.ref)],
    ];
  }
  const kernel = plan.kernels[box.ref];
  const inputs = kernel.reads.filter((read) => read.writer === null).map((read) => read.buffer);
  const ops = kernel.ops.filter((op) => plan.ops[op].kind !== "data");
  return [
    [`kernel ${box.title}`, kernel.module.join(".")],
    [
      ...kernel.phases,
      kernel.recomputed.length && "recomputed",
      ...box.notes,
      ...boxesIn(box)
        .filter((child) => child.kind === "op")
        .map((child) => child.title),
      ...ops.flatMap((op) => [...opWords(op), typeIn(kernel.loops, op)]),
      ...[...inputs, ...kernel.writes].flatMap(bufferWords),
      ...kernel.reads.map((read) => typeText(plan.buffers[read.buffer])),
    ],
  ];
}

/** The matches, the likeliest first, and every box around them. Null for no query. */
function search(query, view) {
  const phrase = normalised(query).trim();
  const patterns = phrase.split(/\s+/).filter(Boolean).map(patternOf);
  if (!patterns.length) return null;
  const [diagram, leaves] =
    view === "built" ? [diagrams.built, opBoxes] : [diagrams.planned, kernelBoxes];
  const isNamed = (box) => isGroup(box) && normalised(box.title) === phrase;
  const inNamedGroups = new Set(diagram.boxes.filter(isNamed).flatMap(boxesIn));
  const count = (text) => patterns.filter((pattern) => pattern.test(text)).length;
  const matches = [...leaves.values()].filter((box) => {
    box.words ??= wordsOf(box).map((words) =>
      normalised(distinct(words.filter(Boolean)).join("\n")),
    );
    box.likeness = count(box.words[0]);
    return inNamedGroups.has(box) || count(box.words.join("\n")) === patterns.length;
  });
  matches.sort((first, second) => second.likeness - first.likeness || first.ref - second.ref);
  return { matches, around: new Set(matches.flatMap(pathTo)) };
}

function searchResults({ matches }) {
  const row = (box) => {
    const record = (box.kind === "op" ? plan.ops : plan.kernels)[box.ref];
    const line = plan.lines[record.line];
    return html(
      "button",
      { class: "row match", onclick: () => reveal(box) },
      div("clipped", swatch(box.style), bold(box.title)),
      div(
        "small",
        [record.phase ?? record.phases.join(" + "), moduleText(record.module)]
          .filter(Boolean)
          .join(" in "),
      ),
      line && lineRow(line),
    );
  };
  return [
    div(
      "back",
      link("← Summary", () => showMoment(plan.peak_kernel)),
    ),
    html("h2", {}, `${counted(matches.length, state.view === "built" ? "op" : "kernel")} found`),
    html(
      "p",
      { class: "faint" },
      matches.length
        ? "Enter goes to the next match, and Escape clears the search."
        : "Try an op, a class, blocks.*.mlp, kernel 3, train.py:40 or (16, 512).",
    ),
    listed(matches, row, 30),
  ];
}
