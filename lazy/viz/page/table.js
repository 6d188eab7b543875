// Lists the kernels in a table that sorts by any column.

const MOST_ROWS = 1000;

const perSecond = (amountOf) => (kernel) =>
  kernel.seconds ? amountOf(kernel) / kernel.seconds / 1e9 : 0;

/** A column has a value to sort by, and may have its own way to show it. */
const COLUMNS = [
  {
    name: "Kernel",
    value: (_, number) => number,
    show: (number) => [swatch(kernelStyle(plan.kernels[number])), kernelText(number)],
  },
  {
    name: "Phase",
    value: (kernel) => (kernel.is_repeat ? "recomputed" : kernel.phases.join(" + ")),
  },
  {
    name: "Where",
    value: (kernel) =>
      moduleText(kernel.module) || (kernel.line === null ? "" : placeText(plan.lines[kernel.line])),
  },
  ...(plan.home ? [{ name: "Device", value: (kernel) => kernel.device }] : []),
  ...(plan.loops.length
    ? [{ name: "Launches", value: (kernel) => kernel.launches, isNumber: true }]
    : []),
  { name: "Moves", value: movedBy, show: bytesText, isNumber: true },
  { name: "Arithmetic", value: flopsOf, show: flopsText, isNumber: true },
  ...(isMeasured
    ? [
        {
          name: "GB/s",
          value: perSecond(movedBy),
          show: (rate) => rate.toFixed(1),
          isNumber: true,
        },
        {
          name: "GFLOP/s",
          value: perSecond(flopsOf),
          show: (rate) => rate.toFixed(1),
          isNumber: true,
        },
        { name: "Time", value: (kernel) => kernel.seconds ?? 0, show: secondsText, isNumber: true },
      ]
    : []),
];
let sortedBy = isMeasured ? COLUMNS.at(-1) : COLUMNS[0];
let tableRows = []; // The kernels that are listed, in order.

function drawTable() {
  const valueOf = (column, number) => column.value(plan.kernels[number], number);
  const numbers = range(plan.kernels.length).filter(
    (number) => !state.found || state.found.around.has(kernelBoxes.get(number)),
  );
  numbers.sort((first, second) => {
    const [left, right] = [valueOf(sortedBy, first), valueOf(sortedBy, second)];
    return ((left > right) - (left < right)) * (sortedBy.isNumber ? -1 : 1);
  });
  const chosen = numbers.findIndex((number) => kernelBoxes.get(number) === state.selected);
  const first = Math.max(0, chosen - MOST_ROWS + 2);
  tableRows = numbers.slice(first, first + MOST_ROWS);
  const cell = (tag, column, content) =>
    html(tag, { class: column.isNumber ? "number" : "" }, content);
  const sortBy = (column) => {
    sortedBy = column;
    drawTable();
    byId("table").querySelectorAll("th a")[COLUMNS.indexOf(column)].focus();
  };
  const header = (column) =>
    cell(
      "th",
      column,
      link(column.name + (column === sortedBy ? " ▾" : ""), () => sortBy(column)),
    );
  const row = (number) =>
    html(
      "tr",
      {
        class: state.selected === kernelBoxes.get(number) ? "selected" : "",
        onclick: () => update({ selected: kernelBoxes.get(number) }),
      },
      COLUMNS.map((column) => cell("td", column, (column.show ?? String)(valueOf(column, number)))),
    );
  refill(
    byId("table"),
    html(
      "table",
      {},
      html("thead", {}, html("tr", {}, COLUMNS.map(header))),
      html("tbody", {}, tableRows.map(row)),
    ),
    numbers.length > MOST_ROWS &&
      div(
        "row faint",
        `Sort or search to see the other ${counted(numbers.length - MOST_ROWS, "kernel")}.`,
      ),
  );
}

/** Scrolls the table alone, where `scrollIntoView` would scroll a notebook too. */
function keepRowInSight() {
  const [table, row] = [byId("table"), document.querySelector("tr.selected")];
  if (!row) return;
  const least = row.offsetTop + row.offsetHeight - table.clientHeight;
  table.scrollTop = Math.max(least, Math.min(table.scrollTop, row.offsetTop - row.offsetHeight));
}
