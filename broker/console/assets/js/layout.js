// Arranges a directed graph in columns, from left to right. It knows nothing of jobs or of pixels.

/**
 * Takes vertex ids, and edges as `{ from, to }`. Gives the columns as lists of ids, and each edge with a `path` of
 * ids. An edge that skips columns gets a waypoint in each, so that it passes no vertex; one that closes a cycle is
 * marked `returns`.
 */
export function arrange(ids, givenEdges) {
  const edges = givenEdges.map((edge) => ({ ...edge, returns: false }));
  const leaving = (id) => edges.filter((edge) => edge.from === id && !edge.returns);
  const isSource = (id) => !edges.some((edge) => edge.to === id && !edge.returns);

  const [order, seen, open] = [[], new Set(), new Set()];
  const visit = (id) => {
    if (seen.has(id)) return;
    seen.add(id);
    open.add(id);
    for (const edge of leaving(id)) {
      if (open.has(edge.to)) edge.returns = true;
      else visit(edge.to);
    }
    open.delete(id);
    order.unshift(id);
  };
  [...ids.filter(isSource), ...ids].forEach(visit);

  const column = new Map(ids.map((id) => [id, 0]));
  for (const id of order) {
    for (const { to } of leaving(id)) column.set(to, Math.max(column.get(to), column.get(id) + 1));
  }
  // A source stands right before its first reader.
  for (const id of ids.filter((id) => isSource(id) && leaving(id).length)) {
    column.set(id, Math.min(...leaving(id).map(({ to }) => column.get(to))) - 1);
  }

  const columns = Array.from({ length: Math.max(0, ...column.values()) + 1 }, () => []);
  for (const id of ids) columns[column.get(id)].push(id);
  edges.forEach((edge, index) => {
    edge.path = [edge.from];
    for (let at = column.get(edge.from) + 1; at < column.get(edge.to); at++) {
      edge.path.push(`waypoint ${index} ${at}`);
      columns[at].push(edge.path.at(-1));
    }
    edge.path.push(edge.to);
  });
  untangle(
    columns,
    edges.filter((edge) => !edge.returns).map((edge) => edge.path),
  );
  return { columns, edges };
}

/** Sorts each column by where its neighbours in the next one are, forwards and back, so that few edges cross. */
function untangle(columns, paths) {
  const height = (column, id) => (column.indexOf(id) + 0.5) / column.length;
  const follow = (column, other, step) => {
    const wanted = (id) => {
      const neighbours = paths
        .filter((path) => path.includes(id))
        .map((path) => path[path.indexOf(id) + step]);
      const heights = neighbours.filter(Boolean).map((neighbour) => height(other, neighbour));
      return heights.length ? heights.reduce((one, two) => one + two) / heights.length : height(column, id);
    };
    const heights = new Map(column.map((id) => [id, wanted(id)]));
    column.sort((one, two) => heights.get(one) - heights.get(two));
  };
  for (let at = 1; at < columns.length; at++) follow(columns[at], columns[at - 1], -1);
  for (let at = columns.length - 2; at >= 0; at--) follow(columns[at], columns[at + 1], 1);
}
