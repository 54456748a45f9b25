// Live bytes as an area, and each allocator's reserved bytes as a line.

const DASH = 9;

class Chart {
  constructor(trace, time) {
    Object.assign(this, { trace, time, plot: new Plot(byId("chart"), time) });
    const offset = trace.reserved[0]?.name === "recorded" ? 0 : 1; // the first colour is like live's
    this.curves = trace.reserved.map((curve, index) => ({
      ...curve,
      color: curve.name === "recorded" ? "muted" : `color-${(index + offset) % 8}`,
    }));
    byId("chart-legend").append(
      element("li", "", swatch("live"), "live"),
      ...this.curves.map(({ color, name }) => element("li", "", swatch(color, "line"), name)),
    );
    handleGestures(this.plot, null, { point: (pointer) => this.point(pointer) });
  }

  // The highest value in each column of pixels, so that no peak is lost; NaN once it has stopped.
  columnsOf({ moment, bytes, end = this.trace.moments }, count) {
    const { low, width, position } = this.time;
    const columns = new Float64Array(count).fill(NaN);
    let index = indexAt(moment, low > 0 ? indexAt(position, low) : 0);
    for (let column = 0; column < count && bytes.length > 0; ++column) {
      if (low + (width * column) / count >= position[end]) {
        break;
      }
      const right = low + (width * (column + 1)) / count;
      columns[column] = bytes[index];
      while (index + 1 < moment.length && position[moment[index + 1]] < right) {
        columns[column] = Math.max(columns[column], bytes[++index]);
      }
    }
    return columns;
  }

  outline(columns, top) {
    const { context, height, scale } = this.plot;
    context.beginPath();
    columns.forEach((bytes, column) => {
      if (bytes !== columns[column - 1] || bytes !== columns[column + 1]) {
        context.lineTo(column / scale, height * (1 - bytes / top)); // which ignores NaN
        context.lineTo((column + 1) / scale, height * (1 - bytes / top));
      }
    });
  }

  draw() {
    const { plot } = this;
    const { context } = plot;
    plot.clear();
    const count = Math.round(plot.width * plot.scale);
    const series = [this.trace.live, ...this.curves].map((curve) => this.columnsOf(curve, count));
    const highest = (columns) => columns.reduce((most, bytes) => (bytes > most ? bytes : most), 1);
    const top = 1.08 * Math.max(...series.map(highest));
    plot.drawAxes(0, top);

    this.outline(series[0], top);
    context.lineTo(plot.width, plot.height);
    context.lineTo(0, plot.height);
    context.fillStyle = plot.color("live");
    context.fill();
    context.lineWidth = 2;
    this.curves.forEach(({ color }, index) => {
      this.outline(series[index + 1], top);
      context.strokeStyle = plot.color(color);
      context.stroke();
    });
    // Where lines lie on one another, each shows in its own stripes.
    this.curves.slice(0, -1).forEach(({ color }, index) => {
      context.save();
      context.beginPath();
      for (let x = DASH * index; x < plot.width; x += DASH * this.curves.length) {
        context.rect(x, 0, DASH, plot.height);
      }
      context.clip();
      this.outline(series[index + 1], top);
      context.strokeStyle = plot.color(color);
      context.stroke();
      context.restore();
    });
    plot.drawMarks(this.trace.marks);
  }

  point(pointer) {
    const { trace, time } = this;
    const at = pointer && this.plot.locate(pointer);
    if (!at?.inside) {
      hideTooltip();
      return;
    }
    const moment = Math.min(indexAt(time.position, time.low + at.x * time.width), trace.moments - 1);
    const reserved = (curve) =>
      moment < curve.end ? formatSize(curve.bytes[indexAt(curve.moment, moment)]) : "stopped";
    const clock = trace.microseconds ? `, ${formatMicroseconds(trace.microseconds[moment])}` : "";
    showTooltip(pointer, [
      element("strong", "", `Event ${formatCount(trace.start + moment)}${clock}`),
      element("div", "", swatch("live"), `live: ${formatSize(trace.live.bytes[moment])}`),
      ...this.curves.map((curve) =>
        element("div", "", swatch(curve.color, "line"), `${curve.name}: ${reserved(curve)}`),
      ),
    ]);
  }
}
