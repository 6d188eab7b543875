// Joins the parts: every change of state goes through `update`, which draws the page again.

function update(changes) {
  const [before, focused] = [{ ...state }, document.activeElement];
  Object.assign(state, changes);
  if (state.view !== before.view) state.found = search(byId("search").value, state.view);
  const isTable = state.view === "table";
  for (const tab of document.querySelectorAll("[data-view]"))
    tab.setAttribute("aria-pressed", tab.dataset.view === state.view);
  document.body.classList.toggle("charted", state.isCharted);
  for (const id of ["graph", "tools", "hint"]) byId(id).toggleAttribute("hidden", isTable);
  byId("table").hidden = !isTable;
  (isTable ? drawTable : paintGraph)();
  if (isTable) keepRowInSight();
  drawChart();
  refill(
    byId("panel"),
    state.selected
      ? details(state.selected)
      : state.found
        ? searchResults(state.found)
        : overview(),
  );
  if (["selected", "found", "moment"].some((name) => state[name] !== before[name]))
    byId("panel").scrollTop = 0;
  // A link in the panel is gone once it has been followed.
  if (!focused.isConnected) byId("panel").focus({ preventScroll: true });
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
    tab.onclick = () => switchTo(tab.dataset.view);
  byId("show-chart").onclick = () => update({ isCharted: true });
  byId("unfold").onclick = () => refold(true);
  byId("fold").onclick = () => refold(false);
  byId("zoom-in").onclick = () => zoomBy(1.3);
  byId("zoom-out").onclick = () => zoomBy(1 / 1.3);
  byId("fit").onclick = () => frameBox(currentDiagram().root);
  followPointer(byId("graph"));
  followKeys(byId("graph"), graphAction);
  followKeys(byId("table"), tableAction);
  followKeys(document, pageAction);
  byId("search").oninput = ({ target }) => searchFor(target.value);

  // A notebook may load the page before its frame has a size.
  let isFramed = false;
  const observer = new ResizeObserver(() => {
    drawChart();
    if (isFramed) moveCamera({});
    else frameBox(currentDiagram().root, { legibly: true });
    isFramed ||= viewport().width > 0;
  });
  for (const id of ["stage", "memory"]) observer.observe(byId(id));
}

document.body.classList.toggle("embedded", isEmbedded);
setTheme(matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
drawTotals();
Object.values(diagrams).forEach((diagram) => layOutGraph(diagram));
update({});
listen();
