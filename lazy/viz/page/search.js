// Finds the kernels or ops whose name, module, shape or source line has every word of a query.

const lineWords = (number) =>
  number === null ? "" : `${placeText(plan.lines[number])} ${plan.lines[number].text}`;
const compact = (text) => text.toLowerCase().replaceAll(", ", ",");

function wordsOf(box) {
  if (box.kind === "op") {
    const op = plan.ops[box.ref];
    return [box.title, op.phase, op.module.join("."), typeText(op), lineWords(op.line)];
  }
  const kernel = plan.kernels[box.ref];
  const types = kernel.writes.map((buffer) => typeText(plan.buffers[buffer]));
  return [
    box.title,
    box.notes[0],
    kernel.module.join("."),
    ...types,
    ...kernel.lines.map(lineWords),
  ];
}

/** The matches, those in a title first, and every box around them. Null for no query. */
function search(query, view) {
  const words = compact(query).split(/\s+/).filter(Boolean);
  if (!words.length) return null;
  const matches = [...(view === "built" ? opBoxes : kernelBoxes).values()].filter((box) => {
    box.words ??= compact(wordsOf(box).join(" "));
    return words.every((word) => box.words.includes(word));
  });
  const inTitle = (box) => words.filter((word) => box.title.toLowerCase().includes(word)).length;
  matches.sort((first, second) => inTitle(second) - inTitle(first) || first.ref - second.ref);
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
    html("h2", {}, `${counted(matches.length, state.view === "built" ? "op" : "kernel")} found`),
    html("p", { class: "faint" }, "Enter goes to the next match, and Escape clears the search."),
    listed(matches, row, 30),
  ];
}
