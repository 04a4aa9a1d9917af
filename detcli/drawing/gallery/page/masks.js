// A mask in COCO's run-length code, as paths that stay sharp at any zoom.

// Return the lengths of the runs of 0 and 1 in turn, down each column. core/run_lengths.py writes them.
function runLengths(code) {
  const counts = [];
  let value = 0;
  let place = 1;
  for (const character of code) {
    const group = character.charCodeAt(0) - 48;
    value += (group & 31) * place;
    place *= 32;
    if (group & 32) continue;
    if (group & 16) value -= place;
    counts.push(counts.length > 2 ? value + counts.at(-2) : value);
    [value, place] = [0, 1];
  }
  return counts;
}

// Return, for each column that has pixels, the rows at which its runs start and end.
function maskColumns(code, height) {
  const columns = new Map();
  let end = 0;
  runLengths(code).forEach((count, index) => {
    let start = end;
    end += count;
    while (index % 2 && start < end) {
      const x = Math.floor(start / height);
      const stop = Math.min(end, (x + 1) * height);
      if (!columns.has(x)) columns.set(x, []);
      columns.get(x).push(start - x * height, stop - x * height);
      start = stop;
    }
  });
  return columns;
}

function maskPaths(code, height) {
  const columns = maskColumns(code, height);
  const [area, edge] = [new Path2D(), new Path2D()];
  const line = (x1, y1, x2, y2) => {
    edge.moveTo(x1, y1);
    edge.lineTo(x2, y2);
  };
  const inPairs = (rows, use) => rows.forEach((row, at) => at % 2 && row > rows[at - 1] && use(rows[at - 1], row));
  for (const [x, rows] of columns) {
    inPairs(rows, (top, bottom) => area.rect(x, top, 1, bottom - top));
    for (const y of rows) line(x, y, x + 1, y);
    // Two columns differ between every other pair of their ends, once those are put in order.
    inPairs(
      [...rows, ...(columns.get(x - 1) ?? [])].sort((a, b) => a - b),
      (top, bottom) => line(x, top, x, bottom),
    );
    if (!columns.has(x + 1)) inPairs(rows, (top, bottom) => line(x + 1, top, x + 1, bottom));
  }
  return { area, edge };
}
