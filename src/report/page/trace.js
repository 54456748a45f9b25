// The trace, unpacked from what report/page_data.cpp wrote.
//
// Time is counted in moments: moment 0 has the blocks that were live at the start, and moment m
// follows the mth event after those. What is never freed ends at `moments`, one past the last.

// The inverse of `pack` in report/packed_column.cpp.
function unpack({ count, small, unit, differences, base64 }) {
  const bytes = atob(base64);
  // Whole numbers are much faster as indices.
  const values = new (small ? Int32Array : Float64Array)(count);
  for (let index = 0, at = 0, previous = 0; index < count; ++index) {
    let value = 0;
    for (let scale = 1, byte = 128; byte >= 128; scale *= 128) {
      byte = bytes.charCodeAt(at++);
      value += (byte & 127) * scale;
    }
    previous = differences ? previous + (value % 2 ? -(value + 1) / 2 : value / 2) : value;
    values[index] = previous * unit;
  }
  return values;
}

function unpackAll(columns) {
  return Object.fromEntries(Object.entries(columns).map(([name, column]) => [name, unpack(column)]));
}

// The last index whose value is at most `value`, or 0.
function indexAt(sorted, value) {
  let low = 0;
  for (let high = sorted.length; high - low > 1; ) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] <= value) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

function liveBytes({ begin, end, size }, moments) {
  const live = new Float64Array(moments + 1);
  for (let block = 0; block < size.length; ++block) {
    live[begin[block]] += size[block];
    live[end[block]] -= size[block];
  }
  for (let moment = 1; moment < moments; ++moment) {
    live[moment] += live[moment - 1];
  }
  return live.subarray(0, moments);
}

function readTrace() {
  const data = JSON.parse(byId("data").textContent);
  const blocks = unpackAll(data.blocks);
  const order = new Int32Array(data.moments + 1).map((_, moment) => moment);
  return {
    ...data,
    blocks,
    order,
    microseconds: data.microseconds && unpack(data.microseconds),
    live: { moment: order.subarray(0, data.moments), bytes: liveBytes(blocks, data.moments) },
    reserved: data.reserved.map((curve) => ({ ...curve, ...unpackAll(curve.columns) })),
    stacks: unpackAll(data.stacks),
  };
}

// Only the layouts that are looked at are unpacked.
function readLayout(layout) {
  layout.unpacked ??= {
    ...layout,
    offset: unpack(layout.offset),
    spans: unpackAll(layout.spans),
    islands: unpackAll(layout.islands),
  };
  return layout.unpacked;
}

// The address that an offset in the map stands for.
function addressAt({ islands, unplaced }, offset) {
  if (offset < unplaced) {
    return "an unknown address";
  }
  const island = indexAt(islands.offset, offset);
  const start = (BigInt(islands.high[island]) << 32n) + BigInt(islands.low[island]);
  return `0x${(start + BigInt(offset - islands.offset[island])).toString(16)}`;
}

// Innermost first.
function framesOf(trace, stack) {
  const { first, frame } = trace.stacks;
  return Array.from(frame.subarray(first[stack], first[stack + 1]), (index) => trace.frames[index]);
}
