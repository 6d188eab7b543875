// Fills the panel while nothing is selected: where the memory and the time go, and why this device.

const NEGLIGIBLE = 0.001;

const amount = (share, text) => [faint(shareText(share)), html("b", { class: "amount" }, text)];

function overview() {
  if (!plan.kernels.length) {
    return [
      html("h2", {}, "Nothing to run"),
      html(
        "p",
        {},
        "These tensors are computed already. Explain them before you read them or, if a jitted function gave them, explain the function.",
      ),
    ];
  }
  const isPeak = state.moment === plan.peak_kernel;
  return [
    isPeak && summary(),
    memoryAt(state.moment),
    isMeasured && slowestLines(),
    deviceChoices(),
  ];
}

/** The roles that hold memory during a kernel, largest first. */
const sharesAt = (moment) =>
  Object.keys(ROLES)
    .map((role) => ({ role, bytes: usage[role][moment] }))
    .filter((each) => each.bytes > NEGLIGIBLE * plan.kernels[moment].held_bytes)
    .sort((first, second) => second.bytes - first.bytes);

function memorySentences(moment) {
  const [kernel, shares] = [plan.kernels[moment], sharesAt(moment)];
  const most = shares.find((each) => each.role !== SPARE);
  const where = kernel.module.length ? [" of ", searchLink(moduleText(kernel.module))] : "";
  const when = { forward: "the forward pass", backward: "the backward pass", update: "the update" };
  const hasPhases = plan.kernels.some((each) => each.phases[0] !== kernel.phases[0]);
  return [
    moment === plan.peak_kernel ? "The peak is " : "The plan holds ",
    bold(bytesText(kernel.held_bytes)),
    limitText(plan.home_bytes[moment], "of a budget of"),
    ", during ",
    numberLink(moment),
    hasPhases && [`, in ${when[kernel.phase]}`, where],
    ".",
    most && [
      most === shares[0] ? " The largest share, " : " The largest share in use, ",
      shareText(most.bytes / kernel.held_bytes),
      ", is ",
      link(most.role, () => byId("holdings").scrollIntoView({ block: "nearest" })),
      `: ${ROLES[most.role][1]}.`,
    ],
  ];
}

function memoryAt(moment) {
  const [total, isPeak] = [plan.kernels[moment].held_bytes, moment === plan.peak_kernel];
  const [shares, alive] = [sharesAt(moment), aliveAt(moment)];
  return html(
    "div",
    { id: "holdings" },
    isPeak
      ? html("h2", { class: "later" }, "Where the memory goes")
      : [
          div(
            "back",
            link("← Summary", () => showMoment(plan.peak_kernel)),
          ),
          html("h2", {}, `Memory during kernel ${moment + 1}`),
          html("p", {}, memorySentences(moment)),
        ],
    div(
      "split",
      shares.map(({ role, bytes }) =>
        html("span", { class: roleStyle(role), style: `flex: ${bytes / total}` }),
      ),
    ),
    shares.map(({ role, bytes }) =>
      html(
        "div",
        { class: "row tight", title: ROLES[role][1] },
        pair([swatch(roleStyle(role)), role], amount(bytes / total, bytesText(bytes))),
      ),
    ),
    plan.other_bytes > 0.01 * total &&
      html(
        "p",
        { class: "faint" },
        `Other tensors hold ${bytesText(plan.other_bytes)} more, which also counts against the budget.`,
      ),
    byPart(alive, total),
    alive.length && [
      heading(isPeak ? "The buffers alive at the peak" : "The buffers alive then"),
      largestBuffers(alive),
    ],
  );
}

function byPart(alive, total) {
  const parts = grouped(alive, (each) => partOf(plan.ops[plan.buffers[each.buffer].op].module));
  const rows = [...parts]
    .map(([part, own]) => ({ part, bytes: sum(own, (each) => each.nbytes) }))
    .filter(({ part, bytes }) => part && bytes > 0.02 * total)
    .sort((first, second) => second.bytes - first.bytes);
  const row = ({ part, bytes }) =>
    div("row tight part", pair(searchLink(part), amount(bytes / total, bytesText(bytes))));
  return rows.length > 1 && [heading("By part of the model"), listed(rows, row, 4)];
}

const isCopy = (buffer) => plan.kernels[buffer.writer]?.is_copy;

/** Like buffers, such as one from each layer, share a row. */
function largestBuffers(holdings) {
  const kindOf = ({ buffer }) => {
    const { role, op } = plan.buffers[buffer];
    const { name, line, module } = plan.ops[op];
    return [
      role,
      isCopy(plan.buffers[buffer]),
      name,
      line,
      typeText(plan.buffers[buffer]),
      module.length,
    ].join();
  };
  const bytesOf = (alike) => sum(alike, (each) => each.nbytes);
  const kinds = [...grouped(holdings, kindOf).values()].sort(
    (first, second) => bytesOf(second) - bytesOf(first),
  );
  return listed(kinds, (alike) => bufferKind(alike, bytesOf(alike), bytesOf(kinds[0])), 6);
}

function bufferKind(alike, bytes, mostBytes) {
  const buffers = alike.map((each) => plan.buffers[each.buffer]);
  const [buffer, op] = [buffers[0], plan.ops[buffers[0].op]];
  const module = op.module.map((part, depth) =>
    buffers.every((each) => plan.ops[each.op].module[depth] === part) ? part : "*",
  );
  const name = isCopy(buffer) ? "copy" : resultName(op);
  const line = plan.lines[op.line];
  return html(
    "button",
    {
      class: "row buffer",
      onclick: () => reveal(kernelBoxes.get(buffer.writer) ?? opBoxes.get(buffer.op)),
    },
    pair([bold(name), module.length && ` in ${moduleText(module)}`], bold(bytesText(bytes))),
    bar(roleStyle(buffer.role), bytes / mostBytes),
    div(
      "small",
      alike.length > 1 && `${alike.length} × `,
      code(typeText(buffer)),
      op.kind !== "data" && faint(` · ${buffer.role}`),
    ),
    line && lineRow(line),
  );
}

const lineRow = (line) =>
  html(
    "div",
    { class: "small faint clipped", title: line.text },
    `${placeText(line)} `,
    code(line.text),
  );

function slowestLines() {
  const shares = plan.kernels.flatMap((kernel, number) =>
    kernel.lines.map((line) => ({ line, number, seconds: kernel.seconds / kernel.lines.length })),
  );
  const total = sum(plan.kernels, (each) => each.seconds);
  const rows = [...grouped(shares, (each) => each.line)]
    .map(([line, own]) => ({ line, seconds: sum(own, (each) => each.seconds), own }))
    .sort((first, second) => second.seconds - first.seconds);
  const row = ({ line, seconds, own }) => {
    const slowest = best(own, (each) => each.seconds);
    return html(
      "button",
      { class: "row", onclick: () => reveal(kernelBoxes.get(slowest.number)) },
      pair(placeText(plan.lines[line]), amount(seconds / total, secondsText(seconds))),
      bar("mixed", seconds / rows[0].seconds),
      div("faint clipped", code(plan.lines[line].text)),
    );
  };
  return [html("h2", { class: "later" }, "Where the time goes"), listed(rows, row, 5)];
}

function deviceChoices() {
  const choice = ({ device, reason, candidates }, number) => [
    html(
      "p",
      {},
      plan.choices.length > 1 && `Plan ${number + 1}: `,
      bold(device),
      ` was chosen because ${reason}.`,
    ),
    Object.entries(candidates).map(([name, verdict]) =>
      div("row small", bold(name), " ", faint(verdict)),
    ),
  ];
  return [html("h2", { class: "later" }, "Which device, and why"), plan.choices.map(choice)];
}
