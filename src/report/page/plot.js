// What the chart and the map share: a range that zooms, a canvas with axes, and the gestures.

// The visible part of 0..whole. It is never narrower than `least`.
class Extent {
  constructor(changed) {
    this.changed = changed;
  }

  reset(whole = this.whole, least = this.least) {
    Object.assign(this, { whole, least: Math.min(least, whole) });
    this.show(0, whole);
  }

  get width() {
    return this.high - this.low;
  }

  get zoomed() {
    return this.width < this.whole;
  }

  show(low, width) {
    this.low = Math.min(Math.max(low, 0), this.whole - width);
    this.high = this.low + width;
    this.changed();
  }

  // The point at `fraction` of the visible part stays where it is.
  zoom(factor, fraction = 0.5) {
    const width = Math.min(Math.max(this.width / factor, this.least), this.whole);
    this.show(this.low + (this.width - width) * fraction, width);
  }

  move(fraction) {
    this.show(this.low + this.width * fraction, this.width);
  }
}

// Moments placed along the horizontal axis, by their order or by the clock.
class TimeAxis extends Extent {
  measure(trace, byClock) {
    this.byClock = byClock;
    this.origin = byClock ? 0 : trace.start; // events are numbered as in the verdict
    this.position = byClock ? trace.microseconds : trace.order;
    this.reset(this.position[trace.moments], 4);
  }

  ticks(most) {
    const rough = Math.max(this.width / most, 1);
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((multiple) => power * multiple >= rough);
    return multiples(step, this.origin + this.low, this.origin + this.high)
      .map((value) => value - this.origin)
      .map((value) => [value, this.format(value, step)]);
  }

  format(value, step) {
    return this.byClock ? formatMicroseconds(value, step, this.high) : formatCount(this.origin + value);
  }
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return Array.from({ length }, (_, index) => (first + index) * step);
}

function byteTicks(low, high, most) {
  const step = 2 ** Math.max(Math.ceil(Math.log2((high - low) / most)), 0);
  const unit = unitOf(high);
  const label = (value) => formatScaled(value, step / 2.5, 1024 ** unit, UNITS[unit]);
  const whole = (value) => `${value / 1024 ** unit} ${UNITS[unit]}`;
  return multiples(step, low, high).map((at) => [at, step >= 1024 ** unit ? whole(at) : label(at)]);
}

const MARGIN = { left: 74, right: 6, top: 18, bottom: 22 };

// Draws in CSS pixels, with the origin at the top left of the area inside the axes.
class Plot {
  constructor(canvas, time) {
    Object.assign(this, { canvas, time, context: canvas.getContext("2d") });
  }

  color(name) {
    return getComputedStyle(this.canvas).getPropertyValue(`--${name}`).trim();
  }

  clear() {
    const { canvas, context } = this;
    this.scale = Math.min(window.devicePixelRatio, 2);
    canvas.width = Math.round(canvas.clientWidth * this.scale);
    canvas.height = Math.round(canvas.clientHeight * this.scale);
    this.width = Math.max(canvas.clientWidth - MARGIN.left - MARGIN.right, 1);
    this.height = Math.max(canvas.clientHeight - MARGIN.top - MARGIN.bottom, 1);
    context.scale(this.scale, this.scale);
    context.translate(MARGIN.left, MARGIN.top);
    context.font = "11px system-ui, sans-serif";
  }

  x(position) {
    return ((position - this.time.low) / this.time.width) * this.width;
  }

  // As fractions of the area, from its bottom left.
  locate(pointer) {
    const box = this.canvas.getBoundingClientRect();
    const x = (pointer.clientX - box.left - MARGIN.left) / this.width;
    const y = 1 - (pointer.clientY - box.top - MARGIN.top) / this.height;
    return { x, y, inside: x >= 0 && x < 1 && y > 0 && y <= 1 };
  }

  drawAxes(low, high) {
    const { context, width, height } = this;
    const [rule, muted] = [this.color("rule"), this.color("muted")];
    context.textAlign = "right";
    for (const [value, label] of byteTicks(low, high, height / 32)) {
      const y = Math.round(height * (1 - (value - low) / (high - low)));
      context.fillStyle = rule;
      context.fillRect(-4, y, width + 4, 1);
      context.fillStyle = muted;
      context.fillText(label, -8, y + 4, MARGIN.left - 8);
    }
    context.fillText(this.time.byClock ? "time" : "event", -30, height + 17);
    context.textAlign = "center";
    for (const [value, label] of this.time.ticks(width / 90)) {
      const x = Math.round(this.x(value));
      context.fillRect(x, height, 1, 4);
      context.fillText(label, Math.min(x, width - context.measureText(label).width / 2), height + 17);
    }
  }

  // The peak and the failed requests. A label that would cover an earlier one is left out.
  drawMarks(marks) {
    const { context } = this;
    const taken = [];
    context.textAlign = "left";
    for (const { moment, label, alarm } of marks) {
      const x = Math.round(this.x(this.time.position[moment]));
      if (x < 0 || x > this.width) {
        continue;
      }
      context.fillStyle = this.color(alarm ? "alarm" : "text");
      for (let y = -3; y < this.height - 3; y += 6) {
        context.fillRect(x, y, 1, 3);
      }
      const width = context.measureText(label).width;
      const left = Math.min(Math.max(x - width / 2, 0), this.width - width);
      if (taken.every(([from, to]) => left > to + 6 || left + width < from - 6)) {
        context.fillText(label, left, -7);
        taken.push([left, left + width]);
      }
    }
  }
}

// `vertical` may be null. `point` is called with the pointer while it hovers, and then with null.
function handleGestures(plot, vertical, { point, click = () => {} }) {
  const { canvas, time } = plot;
  const extents = vertical ? [time, vertical] : [time];
  const reset = () => extents.forEach((extent) => extent.reset());
  let drag = null;

  const wheel = (event) => {
    const delta = (event.deltaY || event.deltaX) * (event.deltaMode === 0 ? 1 : 30);
    const { x, y, inside } = plot.locate(event);
    // With nothing left to zoom out of, the page scrolls.
    if (inside && (delta < 0 || extents.some((extent) => extent.zoomed))) {
      event.preventDefault();
      const factor = Math.exp(-Math.min(Math.max(delta, -400), 400) / 300);
      time.zoom(factor, x);
      vertical?.zoom(event.shiftKey ? 1 : factor, y);
      point(event);
    }
  };
  canvas.addEventListener("wheel", wheel, { passive: false });
  canvas.addEventListener("dblclick", reset);
  canvas.addEventListener("pointerdown", (event) => {
    drag = event.button === 0 ? { last: plot.locate(event), start: event, moved: false } : null;
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (drag) {
      drag.moved ||= Math.hypot(event.x - drag.start.x, event.y - drag.start.y) > 3;
      const now = plot.locate(event);
      time.move(drag.last.x - now.x);
      vertical?.move(drag.last.y - now.y);
      drag.last = now;
    }
    point(drag ? null : event);
  });
  canvas.addEventListener("pointerup", (event) => {
    if (drag && !drag.moved) {
      click(event);
    }
    drag = null;
  });
  canvas.addEventListener("pointercancel", () => (drag = null));
  canvas.addEventListener("pointerleave", () => point(null));
  handleKeys(canvas, extents);
}

function handleKeys(canvas, extents) {
  const [time, vertical] = extents;
  const zoom = (factor) => () => extents.forEach((extent) => extent.zoom(factor));
  const keys = {
    "+": zoom(2),
    "=": zoom(2),
    "-": zoom(0.5),
    0: zoom(0),
    ArrowLeft: () => time.move(-0.2),
    ArrowRight: () => time.move(0.2),
    ArrowUp: vertical && (() => vertical.move(0.2)),
    ArrowDown: vertical && (() => vertical.move(-0.2)),
  };
  canvas.addEventListener("keydown", (event) => {
    if (keys[event.key] && !event.ctrlKey && !event.metaKey && !event.altKey) {
      event.preventDefault();
      keys[event.key]();
    }
  });
}
