// Numbers as text, and text as elements. Whatever a trace says enters the page only as a text node.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

function unitOf(bytes) {
  return Math.min(Math.max(Math.floor(Math.log2(bytes) / 10), 0), UNITS.length - 1);
}

function formatSize(bytes) {
  const unit = unitOf(bytes);
  return `${(bytes / 1024 ** unit).toFixed(unit === 0 ? 0 : 2)} ${UNITS[unit]}`;
}

function formatCount(count) {
  return Math.round(count).toLocaleString("en-US");
}

// With enough digits to tell it from a value that is `step` away.
function formatScaled(value, step, scale, unit) {
  const digits = Math.min(Math.max(Math.ceil(-Math.log10(step / scale) - 1e-9), 0), 9);
  return `${(value / scale).toFixed(digits)} ${unit}`;
}

function formatMicroseconds(value, step = value / 100 || 1, largest = value) {
  const [scale, unit] = largest >= 1e6 ? [1e6, "s"] : largest >= 1e3 ? [1e3, "ms"] : [1, "µs"];
  return formatScaled(value, step, scale, unit);
}

function byId(id) {
  return document.getElementById(id);
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function swatch(color, shape = "") {
  const node = element("span", `swatch ${shape}`);
  node.style.background = `var(--${color})`;
  return node;
}

// Buttons of which one is pressed.
function offerChoices(parent, labels, choose) {
  const buttons = labels.map((label) => element("button", "", label));
  const press = (chosen) => {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    choose(chosen);
  };
  buttons.forEach((button, index) => button.addEventListener("click", () => press(index)));
  parent.append(...buttons);
  press(0);
}

function showTooltip(pointer, children) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(...children);
  tooltip.hidden = false;
  const place = (at, size, room) => Math.max(at + 22 + size > room ? at - 14 - size : at + 14, 8);
  const { clientWidth, clientHeight } = document.documentElement;
  tooltip.style.left = `${place(pointer.clientX, tooltip.offsetWidth, clientWidth)}px`;
  tooltip.style.top = `${place(pointer.clientY, tooltip.offsetHeight, clientHeight)}px`;
}

function hideTooltip() {
  byId("tooltip").hidden = true;
}
