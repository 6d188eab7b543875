// Lays the boxes of one group out in layers, after Sugiyama: rank them, order each rank, place them.
// "Along" is the way that arrows point, and "across" is at right angles to it.

const SWEEPS = 4;
const BOX_GAP = 18;
const WIRE_GAP = 9;

/**
 * Nodes have a `length` along, and reach `before` and `after` their axis across. They gain `along`
 * and `across`. Edges have `from` and `to`, and gain the `points` that they pass. Gives the extent.
 */
function layOut(nodes, edges, rankGap, mostInARank) {
  const order = flowOrder(nodes, edges);
  order.forEach((node, turn) => Object.assign(node, { turn, above: [], below: [] }));
  for (const edge of edges) {
    edge.isReversed = edge.from.turn > edge.to.turn;
    [edge.upper, edge.lower] = edge.isReversed ? [edge.to, edge.from] : [edge.from, edge.to];
  }
  const ranks = ranked(order, edges, mostInARank);
  for (const edge of edges) threadThrough(ranks, edge);
  untangle(ranks);
  straighten(ranks);
  for (const node of nodes) tighten(node.wires ?? [], ranks);

  const everything = ranks.flat();
  const start = everything.reduce(
    (least, node) => Math.min(least, node.across - node.before),
    Infinity,
  );
  for (const node of everything) node.across -= start;
  let along = 0;
  for (const rank of ranks) {
    const length = greatest(rank, (node) => node.length);
    for (const node of rank) Object.assign(node, { along, rankEnd: along + length });
    along += length + rankGap;
  }
  nodes.forEach(placePorts);
  for (const edge of edges) edge.points = route(edge);
  return {
    length: along - rankGap,
    breadth: greatest(everything, (node) => node.across + node.after),
  };
}

/** Sources first. Folding can make cycles, which are broken at their earliest node. */
function flowOrder(nodes, edges) {
  const [arriving, waiting, order] = [grouped(edges, (edge) => edge.to), new Set(nodes), []];
  const isReady = (node) => (arriving.get(node) ?? []).every((edge) => !waiting.has(edge.from));
  while (waiting.size) {
    order.push([...waiting].find(isReady) ?? [...waiting][0]);
    waiting.delete(order.at(-1));
  }
  return order;
}

function ranked(order, edges, mostInARank) {
  const [arriving, leaving] = [
    grouped(edges, (edge) => edge.lower),
    grouped(edges, (edge) => edge.upper),
  ];
  const counts = [];
  const settle = (node, rank) => (counts[(node.rank = rank)] = (counts[rank] ?? 0) + 1);
  const withRoom = (rank) => (counts[rank] >= mostInARank ? withRoom(rank + 1) : rank);
  for (const node of order) {
    node.rank = 0;
    if (arriving.has(node))
      settle(node, withRoom(greatest(arriving.get(node), (edge) => edge.upper.rank + 1)));
  }
  // What has no source sinks to just above its first reader. What has no reader either goes last.
  const unfed = order.filter((node) => !arriving.has(node));
  for (const node of unfed.filter((each) => leaving.has(each))) {
    settle(node, Math.min(...leaving.get(node).map((edge) => edge.lower.rank)) - 1);
  }
  const last = Math.max(0, counts.length - 1);
  for (const node of unfed.filter((each) => !leaving.has(each))) settle(node, withRoom(last));
  return range(counts.length).map((rank) => order.filter((node) => node.rank === rank));
}

/** Gives an edge a slim stand-in in each rank that it crosses. One source's edges share them. */
function threadThrough(ranks, edge) {
  const { upper, lower } = edge;
  upper.wires ??= [];
  edge.stops = [upper];
  for (let rank = upper.rank + 1; rank < lower.rank; rank++) {
    if (!upper.wires[rank]) {
      upper.wires[rank] = { isWire: true, length: 0, before: 0, after: 0, above: [], below: [] };
      ranks[rank].push(upper.wires[rank]);
    }
    edge.stops.push(upper.wires[rank]);
  }
  edge.stops.push(lower);
  edge.stops.slice(1).forEach((stop, number) => {
    if (stop.above.includes(edge.stops[number])) return;
    stop.above.push(edge.stops[number]);
    edge.stops[number].below.push(stop);
  });
}

const mean = (items, value) => sum(items, value) / items.length;

/** Sorts each rank by where its neighbours are, sweeping down and up. */
function untangle(ranks) {
  const number = (rank) => rank.forEach((node, place) => (node.across = place - rank.length / 2));
  ranks.forEach(number);
  for (let sweep = 0; sweep <= 2 * SWEEPS; sweep++) {
    const side = sweep % 2 ? "below" : "above";
    for (const rank of sweep % 2 ? ranks.toReversed() : ranks) {
      for (const node of rank)
        node.wish = node[side].length ? mean(node[side], (n) => n.across) : node.across;
      number(rank.sort((first, second) => first.wish - second.wish));
    }
  }
}

/** Moves nodes towards their neighbours. Boxes line up with boxes, and wires make way. */
function straighten(ranks) {
  for (const rank of ranks) pack(rank, () => 0);
  for (let sweep = 0; sweep < 4 * SWEEPS; sweep++) {
    for (const rank of sweep % 2 ? ranks.toReversed() : ranks) {
      pack(rank, (node) => {
        const neighbours = [...node.above, ...node.below];
        const alike = neighbours.filter((each) => each.isWire === node.isWire);
        return neighbours.length
          ? mean(alike.length ? alike : neighbours, (each) => each.across)
          : node.across;
      });
    }
  }
  // Averaging leaves a chain slanted, so each box that follows just one goes straight under it.
  for (const rank of ranks) {
    pack(rank, (node) => {
      const [only, ...others] = node.above.filter((each) => !each.isWire);
      const isLink =
        only &&
        !node.isWire &&
        !others.length &&
        only.below.filter((each) => !each.isWire).length === 1;
      return isLink ? only.across : node.across;
    });
  }
}

/** Makes a long wire straight, if one line is free in all the ranks that it crosses. */
function tighten(wires, ranks) {
  let [least, most] = [-Infinity, Infinity];
  wires.forEach((wire, rank) => {
    const place = ranks[rank].indexOf(wire);
    const [previous, next] = [ranks[rank][place - 1], ranks[rank][place + 1]];
    if (previous) least = Math.max(least, previous.across + previous.after + WIRE_GAP);
    if (next) most = Math.min(most, next.across - next.before - WIRE_GAP);
  });
  const own = wires.filter(Boolean);
  if (!own.length || least > most) return;
  const across = Math.max(
    least,
    Math.min(
      most,
      mean(own, (wire) => wire.across),
    ),
  );
  for (const wire of own) wire.across = across;
}

/** Puts a rank's nodes as near their wishes as order and gaps allow, by pooling those that collide. */
function pack(rank, wishOf) {
  const pools = [];
  let offset = 0;
  rank.forEach((node, place) => {
    const previous = rank[place - 1];
    if (previous)
      offset +=
        previous.after + node.before + (previous.isWire || node.isWire ? WIRE_GAP : BOX_GAP);
    const weight = node.isWire ? 0.05 : 1;
    let pool = { members: [[node, offset]], weight, start: wishOf(node) - offset };
    while (pools.length && pools.at(-1).start > pool.start) {
      const other = pools.pop();
      const together = other.weight + pool.weight;
      const start = (other.start * other.weight + pool.start * pool.weight) / together;
      pool = { members: [...other.members, ...pool.members], weight: together, start };
    }
    pools.push(pool);
  });
  for (const { members, start } of pools)
    for (const [node, at] of members) node.across = start + at;
}

/** Gives each node a port for each neighbour, as nearly opposite to it as the node reaches. */
function placePorts(node) {
  const within = (box, across) =>
    Math.max(box.across - 0.7 * box.before, Math.min(box.across + 0.7 * box.after, across));
  const reach = (box) => Math.min(box.before, box.after);
  node.ports = new Map();
  for (const others of [node.above, node.below]) {
    const ports = others
      .toSorted((first, second) => first.across - second.across)
      .map((other) => ({ other, isWire: true, before: 1, after: 1 }));
    pack(ports, ({ other }) => {
      const share = reach(node) / (reach(node) + reach(other));
      return within(node, node.across + share * (other.across - node.across));
    });
    for (const { other, across } of ports) {
      node.ports.set(
        other,
        Math.max(node.across - node.before + 4, Math.min(node.across + node.after - 4, across)),
      );
    }
  }
}

/** Pairs of along and across, from the upper node to the lower. */
function route({ stops, upper, lower }) {
  const leaving = upper.ports.get(stops[1]);
  return [
    [upper.along + upper.length, leaving],
    [upper.rankEnd, leaving],
    ...stops.slice(1, -1).flatMap((wire) => [
      [wire.along, wire.across],
      [wire.rankEnd, wire.across],
    ]),
    [lower.along, lower.ports.get(stops.at(-2))],
  ];
}
