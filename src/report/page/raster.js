// Says which rectangle owns each pixel. The first to claim a pixel keeps it.
//
// A canvas takes seconds to fill half a million rectangles, and far more if they are long. Here a
// rectangle is walked along its longer side, and links lead past the pixels that are taken, so a
// frame costs about one step for each rectangle and two for each pixel.

const NOBODY = -1;

class Raster {
  constructor(width, height) {
    Object.assign(this, { width, height });
    this.owner = new Int32Array(width * height);
    this.rowSkips = new Uint16Array((width + 1) * height);
    this.columnSkips = new Uint16Array((height + 1) * width);
  }

  clear() {
    this.owner.fill(NOBODY);
    this.rowSkips.fill(0);
    this.columnSkips.fill(0);
  }

  // The pixels from (x0, y0) up to, but without, (x1, y1). There is one at least.
  claim(id, x0, y0, x1, y1) {
    const { width, height } = this;
    if (x1 - x0 >= y1 - y0) {
      for (let y = y0; y < y1; ++y) {
        this.claimRow(id, y, x0, x1);
      }
    } else {
      for (let x = x0; x < x1; ++x) {
        this.claimLine(id, this.columnSkips, x * (height + 1), y0, y1, x, width);
      }
    }
  }

  claimRow(id, y, x0, x1) {
    this.claimLine(id, this.rowSkips, y * (this.width + 1), x0, x1, y * this.width, 1);
  }

  // skips[line + at] is 0, or a later place before which this line has been walked already.
  claimLine(id, skips, line, from, to, firstPixel, stride) {
    const { owner } = this;
    for (let at = from; at < to; ) {
      const next = skips[line + at];
      if (next === 0 && owner[firstPixel + at * stride] === NOBODY) {
        owner[firstPixel + at * stride] = id;
      }
      skips[line + at] = Math.max(next, to);
      at = next || at + 1;
    }
  }

  // The nearest owner below `limit`, within `reach` pixels.
  near(x, y, reach, limit) {
    let [best, distance] = [NOBODY, Infinity];
    for (let row = Math.max(y - reach, 0); row <= y + reach && row < this.height; ++row) {
      for (let at = Math.max(x - reach, 0); at <= x + reach && at < this.width; ++at) {
        const id = this.owner[row * this.width + at];
        if (id !== NOBODY && id < limit && Math.hypot(at - x, row - y) < distance) {
          [best, distance] = [id, Math.hypot(at - x, row - y)];
        }
      }
    }
    return best;
  }
}
