// Puts the page together. However many things change, it is drawn once in the next frame.

function describeRange(trace, time) {
  const step = time.width / 100;
  const [from, to] = [time.low, Math.min(time.high, time.position[trace.moments - 1])];
  const range = `${time.format(from, step)} to ${time.format(to, step)}`;
  return `Showing ${time.byClock ? "" : "events "}${range}.`;
}

// A row of the table of holders opens to its stack, and makes its blocks stand out in the map.
function connectHolders(trace, map) {
  for (const row of document.querySelectorAll("tr[data-group]")) {
    const group = Number(row.dataset.group);
    const details = row.querySelector("details");
    const { color } = trace.legend[trace.blocks.shade[trace.blocks.group.indexOf(group)]];
    (row.querySelector("summary") ?? row.cells[0]).prepend(swatch(color));
    details?.append(describeStack(framesOf(trace, Number(row.dataset.stack)), Infinity));
    row.addEventListener("pointerenter", () => map.emphasise(group));
    row.addEventListener("pointerleave", () => map.emphasise(null));
  }
}

function start() {
  const trace = readTrace();
  let drawing = false;
  const changed = () => {
    if (!drawing) {
      drawing = true;
      requestAnimationFrame(() => {
        drawing = false;
        chart.draw();
        map.draw();
        byId("range").textContent = describeRange(trace, time);
      });
    }
  };
  const time = new TimeAxis(changed);
  const chart = new Chart(trace, time);
  const map = new AddressMap(trace, time, changed);

  offerChoices(byId("axes"), ["Events", "Clock"], (index) => time.measure(trace, index === 1));
  if (!trace.microseconds) {
    byId("axes").remove();
  }
  const names = trace.layouts.map(({ name }) => name);
  offerChoices(byId("layouts"), names, (index) => map.show(readLayout(trace.layouts[index])));
  for (const [id, factor] of [["zoom-in", 2], ["zoom-out", 0.5], ["zoom-reset", 0]]) {
    byId(id).addEventListener("click", () => {
      time.zoom(factor);
      map.addresses.zoom(factor);
    });
  }
  connectHolders(trace, map);
  window.addEventListener("resize", changed);
  window.addEventListener("scroll", () => map.point(null));
  window.matchMedia("(prefers-color-scheme: dark)").addEventListener("change", changed);
}

start();
