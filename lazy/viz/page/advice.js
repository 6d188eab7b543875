// Says what would help a plan most: the removal of a cost that stands out, or else the usual things.

const WORTH_SAYING = 0.05; // Of the time.
const MOSTLY = 0.6;

function advice() {
  const pressing = interpreting() || copying() || streaming() || squeezing();
  return pressing || joined([forMemory(), forTime()].filter(Boolean), " ");
}

const interpreting = () =>
  plan.kernels.every((kernel) => kernel.device === "numpy") && [
    "NumPy runs this one op at a time. To see it fused, build it under ",
    code('lazy.use_device("cpu")'),
    ".",
  ];

/** An input's copy is kept for the next run, so only those of results count. */
function copying() {
  const copies = kernelNumbers((kernel) => kernel.is_copy && kernel.reads[0].writer !== null);
  const kernels = copies.map((number) => plan.kernels[number]);
  if (sum(kernels, movedBy) <= WORTH_SAYING * sum(plan.kernels, movedBy)) return null;
  const largest = best(copies, (number) => copiedBy(plan.kernels[number]));
  return [
    "Keeping the work on one device: ",
    numberLink(largest),
    ` only copies ${bytesText(copiedBy(plan.kernels[largest]))} to ${plan.kernels[largest].device}.`,
  ];
}

function streaming() {
  const bytes = sum(streamed, (each) => each.nbytes * (each.role === "weights"));
  const needed = bytes + plan.peak_bytes + plan.other_bytes;
  return (
    bytes > 0 &&
    plan.budget_bytes &&
    needed > plan.budget_bytes && [
      `Loading the weights under a budget of over ${bytesText(needed)}: `,
      "they would then stay in memory, and not be ",
      searchLink("in a file", "read from the file"),
      " for each run.",
    ]
  );
}

function squeezing() {
  const gain = plan.unbudgeted && 1 - estimate(plan.unbudgeted) / estimate(totalsOf(plan.kernels));
  return (
    gain > WORTH_SAYING &&
    `A larger budget: by the estimate, with none this would take ${shareText(gain)} less time.`
  );
}

function forMemory() {
  const { role } = sharesAt(plan.peak_kernel).find((each) => each.role !== SPARE) ?? {};
  const budget = plan.budget_bytes ? "a smaller budget" : code("lazy.memory_budget");
  const remedy = {
    weights: "weights of a narrower dtype",
    "optimizer state": "an optimizer with less state, as no plan can shrink that",
    "saved for backward": [budget, ", to keep less for the backward pass"],
    temporaries: [budget, ", which may run the work in blocks"],
    inputs: "smaller inputs, or ones that are mapped from a file",
    results: "asking for smaller results, or fewer at once",
  }[role];
  return remedy && ["For memory, ", remedy, "."];
}

function forTime() {
  const share = timeShare(plan.kernels.filter((kernel) => kernel.matmuls));
  if (share >= MOSTLY) {
    return [
      "For time, smaller matrices or a faster device: ",
      searchLink("matmul", "kernels with matmuls"),
      ` take ${shareText(share)}, so more fusion would gain little.`,
    ];
  }
  const passed = [...readersOf].flatMap(([writer, reads]) => (writer === null ? [] : reads));
  const bytesOf = ({ buffer, writer }) =>
    plan.buffers[buffer].nbytes * plan.kernels[writer].launches;
  const largest = best(passed, bytesOf);
  if (!largest || 2 * bytesOf(largest) < WORTH_SAYING * sum(plan.kernels, movedBy))
    return ["For time, less work: no one array between kernels is worth fusing away."];
  return [
    "For time, fewer trips through memory: ",
    numberLink(largest.writer),
    ` stores ${bytesText(bytesOf(largest))} in all for `,
    numberLink(largest.reader),
    ", whose panel says why.",
  ];
}
