// Draws the arrows between boxes.

function wireOf({ link, points, isReversed }, isRow) {
  const HEAD = 7;
  const [pointsUp, pointsDown] = [isReversed || !!link.isMutual, !isReversed || !!link.isMutual];
  const at = (along, across) => (isRow ? `${along} ${across}` : `${across} ${along}`);
  const shifted = points.map(([along, across], number) => [
    along +
      HEAD * (pointsUp && along === points[0][0]) -
      HEAD * (pointsDown && number === points.length - 1),
    across,
  ]);
  // A segment of no length would turn its arrowhead sideways.
  const stops = shifted.filter((stop, number) => String(stop) !== String(shifted[number - 1]));
  const curves = stops.slice(1).map(([along, across], number) => {
    const middle = (stops[number][0] + along) / 2;
    return `C${at(middle, stops[number][1])} ${at(middle, across)} ${at(along, across)}`;
  });
  const bytes = linkBytes(link);
  const isLit = !state.selected?.is_open && [link.from, link.to].includes(state.selected);
  const head = isLit ? "url(#lit-head)" : "url(#head)";
  const wire = svg("path", {
    class: isLit ? "wire lit" : "wire",
    d: `M${at(...stops[0])}${curves.join("")}`,
    "stroke-width": 1.1 + 2.5 * Math.min(1, Math.sqrt(bytes / plan.peak_bytes) || 0),
    "marker-start": pointsUp ? head : "none",
    "marker-end": pointsDown ? head : "none",
  });
  // Sizes would crowd one another, so only the heaviest link into each box has its own.
  const rivals = [...link.to.parent.links.values()].filter((each) => each.to === link.to);
  if (!bytes || isReversed || !painting.isDetailed || link !== best(rivals, linkBytes)) return wire;
  const [along, across] = points.at(-1);
  const side = rivals.some((each) => each.arrival > across) ? -1 : 1;
  const place = isRow
    ? { x: along - 35, y: across - 7, "text-anchor": "middle" }
    : { x: across + 7 * side, y: along - 8, "text-anchor": side > 0 ? "start" : "end" };
  return [wire, svg("text", { class: "size", ...place }, bytesText(bytes))];
}

/** Links stop at the edges of groups. These go all the way, for the selected box. */
function farWires(diagram, chosen) {
  if (!chosen || isGroup(chosen) || shownFor(chosen) !== chosen) return [];
  const kernelOr = (box) => (box !== chosen && box.parent.kind === "kernel" ? box.parent : box);
  const ends = diagram.arrows
    .map((arrow) => [arrow.source, arrow.target].map((box) => shownFor(kernelOr(box))))
    .filter(([from, to]) => (from === chosen) !== (to === chosen))
    .filter(
      ([from, to]) =>
        from.parent !== to.parent || !from.parent.links.has(`${from.place} ${to.place}`),
    )
    .filter(([from, to]) => !pathTo(from).includes(to) && !pathTo(to).includes(from));
  const paths = ends.map(([from, to]) => {
    const way = to.x + to.width / 2 >= from.x + from.width / 2 ? 1 : -1;
    const isBeside = way > 0 ? to.x > from.x + from.width : from.x > to.x + to.width;
    const side = isBeside ? -way : way;
    const [x1, y1] = [from.x + (way > 0 ? from.width : 0), from.y + 20];
    const [x2, y2] = [to.x + (side > 0 ? to.width + 7 : -7), to.y + 20];
    return `M${x1} ${y1}C${x1 + 60 * way} ${y1} ${x2 + 60 * side} ${y2} ${x2} ${y2}`;
  });
  return distinct(paths).map((d) =>
    svg("path", { class: "wire lit far", d, "marker-end": "url(#lit-head)" }),
  );
}
