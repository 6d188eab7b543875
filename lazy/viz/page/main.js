// Joins the parts: every change of state goes through `update`, which draws the page again.

function update(changes) {
  const before = { ...state };
  Object.assign(state, changes);
  if (state.view !== before.view) state.found = search(byId("search").value, state.view);
  const isTable = state.view === "table";
  for (const tab of document.querySelectorAll("[data-view]"))
    tab.setAttribute("aria-pressed", tab.dataset.view === state.view);
  for (const id of ["graph", "tools", "hint"]) byId(id).toggleAttribute("hidden", isTable);
  byId("table").hidden = !isTable;
  (isTable ? drawTable : drawGraph)();
  if (state.view !== before.view && !isTable) frameBox(currentDiagram().root, { legibly: true });
  drawChart();
  refill(
    byId("panel"),
    state.selected
      ? details(state.selected)
      : state.found
        ? searchResults(state.found)
        : overview(),
  );
  if (state.selected !== before.selected) byId("panel").scrollTop = 0;
}

/** Selects a box, and unfolds whatever hides it. */
function reveal(box) {
  for (const outer of pathTo(box.parent)) outer.is_open = true;
  update({ selected: box, view: pathTo(box)[0] === diagrams.built.root ? "built" : "planned" });
  centreOn(box);
}

function showMoment(moment) {
  byId("search").value = "";
  update({ moment, selected: null, found: null });
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  const other = theme === "dark" ? "light" : "dark";
  refill(byId("theme"), other === "dark" ? "Dark" : "Light").onclick = () => setTheme(other);
}

function drawTotals() {
  const { kernels } = plan;
  const ops = plan.ops.filter((op) => op.kind === "work").length;
  refill(
    byId("totals"),
    fact(`${counted(ops, "op")} in`, counted(kernels.length, "kernel")),
    fact("Device", distinct(kernels.map((kernel) => kernel.device)).join(" and ") || "none"),
    fact("Peak memory", bytesText(plan.peak_bytes) + limitText(greatest(plan.home_bytes), "of")),
    fact("Reads and writes", bytesText(sum(kernels, movedBy))),
    fact("Arithmetic", flopsText(sum(kernels, flopsOf))),
    isMeasured && fact("Measured time", secondsText(sum(kernels, (kernel) => kernel.seconds))),
  );
  const entry = (style, name, title) => html("li", { title }, swatch(style), name);
  const styles = new Set(diagrams.planned.boxes.map((box) => box.style));
  const kinds = ["forward", "backward", "update", "recomputed", "copy"].filter((style) =>
    styles.has(style),
  );
  refill(
    byId("key"),
    kinds.map((style) => entry(style, style, "")),
  );
  const roles = Object.keys(ROLES).filter((role) =>
    usage[role].some((bytes) => bytes > NEGLIGIBLE * plan.peak_bytes),
  );
  refill(
    byId("roles"),
    roles.map((role) => entry(roleStyle(role), role, ROLES[role][1])),
  );
}

function listen() {
  for (const tab of document.querySelectorAll("[data-view]"))
    tab.onclick = () => update({ view: tab.dataset.view, selected: null });
  byId("unfold").onclick = () => refold(true);
  byId("fold").onclick = () => refold(false);
  byId("zoom-in").onclick = () => zoomBy(1.3);
  byId("zoom-out").onclick = () => zoomBy(1 / 1.3);
  byId("fit").onclick = () => frameBox(currentDiagram().root);
  followPointer(byId("graph"));

  const field = byId("search");
  field.oninput = () => update({ found: search(field.value, state.view), selected: null });
  field.onkeydown = ({ key }) => {
    const matches = state.found?.matches ?? [];
    if (key === "Enter" && matches.length)
      reveal(matches[(matches.indexOf(state.selected) + 1) % matches.length]);
  };
  document.onkeydown = (event) => {
    if (event.key === "Escape") showMoment(plan.peak_kernel);
    if (event.key === "/" && event.target !== field) {
      event.preventDefault();
      field.focus();
    }
  };

  // A notebook may load the page before its frame has a size.
  let isFramed = false;
  new ResizeObserver(() => {
    drawChart();
    if (!isFramed) frameBox(currentDiagram().root, { legibly: true });
    isFramed ||= viewport().width > 0;
  }).observe(byId("memory"));
}

setTheme(matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
drawTotals();
update({});
listen();
