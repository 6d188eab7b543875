// The few sentences with which the page opens. Each links to the place that it speaks of.

const MOST_NAMED = 3;

const topic = (name, ...sentences) =>
  sentences.flat(Infinity).some(Boolean) &&
  html("p", { class: "topic", "data-topic": name }, bold(`${name}. `), sentences);

const timeShare = (kernels) => sum(kernels, timeOf) / sum(plan.kernels, timeOf);
const andOthers = (items, noun) =>
  items.length > MOST_NAMED &&
  ` There ${items.length > MOST_NAMED + 1 ? "are" : "is"} ${counted(items.length - MOST_NAMED, `more ${noun}`)}.`;

function summary() {
  return html(
    "div",
    { id: "summary" },
    html("h2", {}, "Summary"),
    topic("Memory", memorySentences(plan.peak_kernel)),
    topic("Time", timeSentences()),
    topic(plan.budget_bytes ? "The budget" : "Saving memory", budgetSentences()),
    topic("Files", fileSentences()),
    topic("Devices", deviceSentences()),
    topic("Loops", loopSentences()),
    topic("Fused matmuls", chainSentences()),
    topic("What would help most", advice()),
  );
}

function timeSentences() {
  const placeOf = (kernel) =>
    partOf(kernel.module) || (kernel.line === null ? "" : placeText(plan.lines[kernel.line]));
  const places = grouped(plan.kernels, placeOf);
  const [place, own] = best([...places], ([, kernels]) => sum(kernels, timeOf));
  const slowest = plan.kernels.indexOf(best(plan.kernels, timeOf));
  return [
    isMeasured
      ? ["The kernels took ", bold(secondsText(sum(plan.kernels, timeOf))), ": "]
      : "By a rough estimate from bytes and arithmetic, ",
    place &&
      places.size > 1 && [`${shareText(timeShare(own))} goes to `, searchLink(place), ", and "],
    "the slowest is ",
    numberLink(slowest),
    `, with ${shareText(timeShare([plan.kernels[slowest]]))}.`,
  ];
}

function budgetSentences() {
  const remedies = [tilingSentences(), recomputingSentence(), spillingSentence()];
  const free = plan.unbudgeted;
  if (!plan.budget_bytes) return remedies;
  if (!free) return ["The plan fits as it would run with none. ", remedies];
  const own = totalsOf(plan.kernels);
  const change = (name, noun) => {
    const share = own[name] / free[name] - 1;
    if (!(Math.abs(share) >= 0.005)) return `about the same ${noun}`;
    return `${shareText(Math.abs(share))} ${share > 0 ? "more" : "less"} ${noun}`;
  };
  return [
    remedies,
    `With no budget the peak would be ${bytesText(free.peak_bytes)}. Against that plan, this has `,
    `${change("flops", "arithmetic")}, ${change("bytes_moved", "memory traffic")}, and `,
    `${own.launches.toLocaleString("en")} launches instead of ${free.launches.toLocaleString("en")}.`,
  ];
}

function tilingSentences() {
  const inside = (loop) => plan.kernels.filter((kernel) => kernel.loops.includes(loop));
  const loops = range(plan.loops.length).filter((loop) => plan.loops[loop].cut);
  const times = new Map(loops.map((loop) => [loop, sum(inside(loop), timeOf)]));
  loops.sort((first, second) => times.get(second) - times.get(first));
  const sentence = (loop) => {
    const [{ cut, phrase }, kernels] = [plan.loops[loop], inside(loop)];
    const around = kernels[0].loops.slice(0, kernels[0].loops.indexOf(loop));
    const line = plan.lines[plan.ops[cut.op].line];
    const whole = code(typeIn(around, cut.op));
    return [
      `Axis ${cut.axis} of `,
      opBoxes.has(cut.op) ? link(whole, () => reveal(opBoxes.get(cut.op))) : whole,
      line && ` at ${placeText(line)}`,
      ` is cut into blocks of ${cut.shapes[cut.op][cut.axis].toLocaleString("en")}, and `,
      loopLink(
        loop,
        `${counted(kernels.length, "kernel")} run${kernels.length > 1 ? "" : "s"} ${phrase}`,
      ),
      ". ",
    ];
  };
  return [
    loops.slice(0, MOST_NAMED).map(sentence),
    andOthers(loops, "such loop"),
    loops.length > MOST_NAMED && " ",
  ];
}

function recomputingSentence() {
  const kernels = plan.kernels.filter((kernel) => kernel.recomputed.length);
  if (!kernels.length) return null;
  const flopsAgain = (kernel) => kernel.recomputed_flops * kernel.launches;
  const placeOf = (kernel) => {
    const { module, line } = plan.ops[kernel.recomputed.at(-1)];
    return partOf(module) || (line === null ? "" : placeText(plan.lines[line]));
  };
  const [place] = best([...grouped(kernels, placeOf)], ([, own]) => sum(own, flopsAgain));
  const flops = sum(kernels, flopsAgain);
  return [
    "Values are ",
    searchLink("recomputed", `recomputed in ${counted(kernels.length, "kernel")}`),
    ` instead of being kept. That is ${shareText(flops / sum(plan.kernels, flopsOf))} of the arithmetic`,
    place && [", with the most in ", searchLink(`recomputed ${place}`, place)],
    ". ",
  ];
}

function spillingSentence() {
  const bytes = sum(plan.buffers, (each) => each.nbytes * (each.storage === "on disk"));
  return bytes > 0 && [searchLink("on disk", `${bytesText(bytes)} is kept on disk`), ". "];
}

const streamed = plan.buffers.filter((buffer) => buffer.file);

function fileSentences() {
  if (!streamed.length) return null;
  const names = distinct(streamed.map(({ file }) => file.split(/[\\/]/).pop()));
  return [
    `${bytesText(sum(streamed, (each) => each.nbytes))} of `,
    `${distinct(streamed.map((each) => each.role)).join(" and ")} stays in `,
    joined(
      names.slice(0, MOST_NAMED).map((name) => searchLink(name)),
      ", ",
    ),
    names.length > MOST_NAMED && ` and ${names.length - MOST_NAMED} more`,
    ". Kernels read it from there as they need it, so it is not part of the peak.",
  ];
}

const copiedBy = (kernel) => plan.buffers[kernel.writes[0]].nbytes * kernel.launches;

function deviceSentences() {
  const copies = plan.kernels.filter((kernel) => kernel.is_copy);
  const working = plan.kernels.filter((kernel) => !kernel.is_copy);
  const shares = [...grouped(working, (kernel) => kernel.device)].map(([device, own]) => [
    searchLink(device),
    ` runs ${counted(own.length, "kernel")}`,
  ]);
  if (shares.length < 2 && !copies.length) return null;
  return [
    shares.length > 0 && [joined(shares, ", and "), ". "],
    copies.length > 0 && [
      searchLink("copy to", "Copies"),
      ` move ${bytesText(sum(copies, copiedBy))} between devices.`,
    ],
  ];
}

function loopSentences() {
  const loops = [...loopBoxes.keys()].filter((loop) => !plan.loops[loop].cut).sort((a, b) => a - b);
  const sentence = (loop) => {
    const kernels = plan.kernels.filter((kernel) => kernel.loops.includes(loop));
    const share = shareText(timeShare(kernels));
    return [loopLink(loop), `: ${counted(kernels.length, "kernel")}, ${share} of the time.`];
  };
  return [joined(loops.slice(0, MOST_NAMED).map(sentence), " "), andOthers(loops, "loop")];
}

function chainSentences() {
  const chains = kernelNumbers((kernel) => kernel.spared_bytes);
  if (!chains.length) return null;
  const largest = best(chains, (number) => plan.kernels[number].spared_bytes);
  const spared = bytesText(plan.kernels[largest].spared_bytes);
  return chains.length === 1
    ? ["In ", numberLink(largest), `, ${spared} of arrays are used in cache and never stored.`]
    : [
        searchLink("never stored", counted(chains.length, "kernel")),
        ` use wide arrays in cache and never store them: up to ${spared}, in `,
        numberLink(largest),
        ".",
      ];
}
