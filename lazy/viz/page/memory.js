// Charts the memory that is held during each kernel, stacked by what it is for.

const CHART_MARGINS = { left: 66, right: 16, top: 22, bottom: 24 };
const LOOP_ROW = 15;
const LEAST_NAMED_WIDTH = 55;

const bytesInUse = (number) => plan.kernels[number].held_bytes - usage[SPARE][number];

/** Runs of kernels for which `valueOf` gives the same, as [value, first, end]. */
function runsOf(valueOf) {
  const runs = [];
  plan.kernels.forEach((kernel, number) => {
    const value = valueOf(kernel, number);
    if (runs.length && runs.at(-1)[0] === value) runs.at(-1)[2]++;
    else runs.push([value, number, number + 1]);
  });
  return runs;
}

function drawChart() {
  const [chart, count] = [byId("chart"), plan.kernels.length];
  const { width, height } = chart.getBoundingClientRect();
  const { left, right, top } = CHART_MARGINS;
  if (!count || width <= left + right) return;
  const floor = height - CHART_MARGINS.bottom - (plan.loops.length ? LOOP_ROW : 0);
  // A budget far above the plan would flatten the chart, so it is only named.
  const budget = plan.budget_bytes <= 4 * plan.peak_bytes ? plan.budget_bytes : null;
  const ceiling = Math.max(plan.peak_bytes, budget, 1);
  const x = (number) => left + ((width - left - right) * number) / count;
  const y = (bytes) => floor - ((floor - top) * bytes) / ceiling;
  const across = (style, bytes) =>
    svg("path", { class: style, d: `M${left} ${y(bytes)}H${x(count)}` });
  const flag = (number, text) => {
    const half = widthOf(text, "600 11px") / 2;
    const middle = Math.max(left + half, Math.min(x(count) - half, x(number + 0.5)));
    return svg("text", { class: "flag", x: middle, y: top - 7, "text-anchor": "middle" }, text);
  };
  const cursor = (style, number) => [
    svg("path", { class: style, d: `M${x(number + 0.5)} ${top - 3}V${floor}` }),
    flag(number, `${momentText(number)} at kernel ${number + 1}`),
  ];

  const chosen = state.selected ? new Set(kernelsIn(state.selected)) : new Set();
  const pointer = svg("g", {}, cursor("moment", state.moment));
  refill(
    chart,
    ticksTo(ceiling).map((bytes) => [
      across("grid", bytes),
      svg(
        "text",
        { class: "note", x: left - 7, y: y(bytes) + 4, "text-anchor": "end" },
        bytes ? bytesText(bytes).replace(".0", "") : "0",
      ),
    ]),
    areas(x, y),
    plan.home && homeLine(x, y),
    budget && across("budget", budget),
    budget &&
      svg(
        "text",
        { class: "flag", x: x(count) - 4, y: y(budget) + 14, "text-anchor": "end" },
        `Budget: ${bytesText(budget)}${plan.home ? " for each device" : ""}`,
      ),
    phaseBands(x, floor + 5),
    loopBrackets(x, floor + 24),
    runsOf((_, number) => chosen.has(number)).map(
      ([isChosen, first, end]) =>
        isChosen &&
        svg("rect", {
          class: "chosen",
          x: x(first),
          y: floor,
          width: Math.max(2, x(end) - x(first)),
          height: 4,
        }),
    ),
    pointer,
  );

  const within = (number) => Math.max(0, Math.min(count - 1, number));
  const under = (event) =>
    within(Math.floor((event.clientX - chart.getBoundingClientRect().left - left) / (x(1) - left)));
  chart.onpointermove = (event) =>
    refill(pointer, cursor("moment", state.moment)[0], cursor("pointer", under(event)));
  chart.onpointerleave = () => refill(pointer, cursor("moment", state.moment));
  chart.onclick = (event) => showMoment(under(event));
  chart.onkeydown = ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step) showMoment(within(state.moment + step));
  };
}

function momentText(number) {
  const held = plan.kernels[number].held_bytes;
  if (number === plan.peak_kernel) return `Peak: ${bytesText(held)}`;
  return usage[SPARE][number] > 0.05 * held
    ? `${bytesText(bytesInUse(number))} in use of ${bytesText(held)}`
    : bytesText(held);
}

function ticksTo(ceiling) {
  const power = 10 ** Math.max(0, Math.floor(Math.log10(ceiling / 4)));
  const step = power * [1, 2, 5, 10].find((factor) => ceiling / (power * factor) <= 4.5);
  return range(Math.floor(ceiling / step) + 1).map((number) => number * step);
}

/** Where kernels outnumber pixels, the fullest of each few stands for them, so no peak is lost. */
function areas(x, y) {
  const count = plan.kernels.length;
  const each = Math.max(1, Math.floor(1 / (x(1) - x(0))));
  const columns = range(Math.ceil(count / each)).map((column) => {
    const numbers = range(Math.min(each, count - column * each)).map(
      (number) => column * each + number,
    );
    const kernel = best(numbers, bytesInUse);
    return { kernel, end: numbers.at(-1) + 1, bytes: 0 };
  });
  const outline = () => columns.map((column) => `V${y(column.bytes)}H${x(column.end)}`).join("");
  const layers = Object.keys(ROLES).map((role) => {
    for (const column of columns) column.bytes += usage[role][column.kernel];
    const d = `M${x(0)} ${y(0)}${outline()}V${y(0)}z`;
    return usage[role].some(Boolean) && svg("path", { class: `area ${roleStyle(role)}`, d });
  });
  return [layers.reverse(), svg("path", { class: "total", d: `M${x(0)} ${y(0)}${outline()}` })];
}

function homeLine(x, y) {
  const runs = runsOf((_, number) => plan.home_bytes[number]);
  const steps = runs.map(([bytes, , end]) => `V${y(bytes)}H${x(end)}`).join("");
  const [bytes, first] = best(runs, (run) => run[0]);
  return [
    svg("path", { class: "home", d: `M${x(0)} ${y(0)}${steps}` }),
    svg("text", { class: "flag", x: x(first) + 4, y: y(bytes) + 14 }, `on ${plan.home}`),
  ];
}

/** The band names the kernels if they are few, and otherwise the phases. */
function phaseBands(x, top) {
  const bands = runsOf(kernelStyle).map(([style, first, end]) =>
    svg("rect", {
      class: `band ${style}`,
      x: x(first),
      y: top,
      width: x(end) - x(first),
      height: 15,
    }),
  );
  const labels = x(1) - x(0) > LEAST_NAMED_WIDTH ? kernelLabels(x) : phaseLabels(x);
  return [
    bands,
    labels.map(({ name, middle }) => svg("text", { class: "phase", x: middle, y: top + 11 }, name)),
  ];
}

const kernelLabels = (x) =>
  plan.kernels.map((_, number) => ({
    name: clipped(kernelText(number), NOTE_FONT, x(1) - x(0) - 8),
    middle: x(number + 0.5),
  }));

/** A name stands in the middle of its phase's kernels. Phases that take turns share one. */
function phaseLabels(x) {
  const numbers = grouped(range(plan.kernels.length), (number) => plan.kernels[number].phase);
  const labels = [];
  for (const [name, own] of numbers) {
    if (x(own.length) - x(0) < widthOf(name, NOTE_FONT)) continue;
    const middle = x(own[own.length >> 1] + (own.length % 2) / 2);
    const near = labels.find(
      (each) => Math.abs(each.middle - middle) < widthOf(each.name + name, NOTE_FONT) / 2,
    );
    if (near) near.name += ` and ${name}`;
    else labels.push({ name, middle });
  }
  return labels;
}

function loopBrackets(x, top) {
  return runsOf((kernel) => kernel.loops[0]).map(([loop, first, end]) => {
    if (loop === undefined) return null;
    const [{ blocks, phrase }, room] = [plan.loops[loop], x(end) - x(first)];
    const labels = [...(blocks > 1 ? [`repeated ${phrase}`] : []), phrase, `×${blocks}`];
    const label = labels.find((text) => widthOf(text, NOTE_FONT) < room);
    return [
      svg("path", { class: "bracket", d: `M${x(first) + 1} ${top - 2}v4H${x(end) - 1}v-4` }),
      label &&
        svg(
          "text",
          { class: "flag", x: (x(first) + x(end)) / 2, y: top + 7, "text-anchor": "middle" },
          label,
        ),
    ];
  });
}
