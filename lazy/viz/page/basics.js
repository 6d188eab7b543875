// Makes elements, and spells numbers. Strings only ever become text nodes, never markup.

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  return refill(element, children);
}

/** Children may be nested in arrays, and falsy ones are left out. */
function refill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const div = (classes, ...children) => html("div", { class: classes }, children);
const faint = (...children) => html("span", { class: "faint" }, children);
const bold = (text) => html("b", {}, text);
const swatch = (style) => html("span", { class: `swatch ${style}` });
const code = (text) => html("code", {}, text);
/** An anchor, as a button could not wrap with its sentence. */
const link = (text, action) => {
  const onclick = (event) => {
    event.preventDefault();
    action();
  };
  return html("a", { class: "link", href: "#", onclick }, text);
};
const pair = (left, right) => div("pair", html("span", {}, left), html("span", {}, right));
const bar = (style, share) =>
  html("div", { class: `bar ${style}`, style: `width: ${100 * share}%` });
const fact = (name, value) => html("div", {}, html("dt", {}, name), html("dd", {}, value));

const sum = (items, value = (each) => each) =>
  items.reduce((total, each) => total + value(each), 0);
const greatest = (items, value = (each) => each) =>
  items.reduce((most, each) => Math.max(most, value(each)), 0);
/** The first of the items with the greatest value. */
const best = (items, value) =>
  items.reduce((most, each) => (value(each) > value(most) ? each : most), items[0]);
const joined = (items, between) => items.map((each, place) => [place > 0 && between, each]);
const range = (length) => Array.from({ length }, (_, number) => number);
const distinct = (items) => [...new Set(items)];

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function scaled(value, units) {
  const power = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log10(value * 1.0005) / 3)));
  return `${Number((value / 1000 ** power).toPrecision(3))} ${units[power]}`;
}

/** As the package prints sizes. */
function bytesText(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(bytes) / 3));
  return power > 0
    ? `${(bytes / 1000 ** power).toFixed(1)} ${"kMG"[power - 1]}B`
    : `${bytes} bytes`;
}

const flopsText = (flops) => scaled(flops, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"]);
const secondsText = (seconds) => scaled(seconds * 1e6, ["µs", "ms", "s"]);
const rateText = (amount, seconds) => (amount / seconds / 1e9).toFixed(1);
const shareText = (share) =>
  share > 0 && share < 0.01 ? "<1%" : `${Math.round(100 * share) || 0}%`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const ruler = document.createElement("canvas").getContext("2d");
const fontFamily = getComputedStyle(document.body).fontFamily;
const widths = new Map(); // The layers of a stack repeat their texts.

function widthOf(text, font) {
  const key = `${font} ${text}`;
  if (!widths.has(key)) {
    ruler.font = `${font} ${fontFamily}`;
    widths.set(key, ruler.measureText(text).width);
  }
  return widths.get(key);
}

function clipped(text, font, width) {
  const whole = widthOf(text, font);
  if (whole <= width + 0.5) return text;
  let length = Math.floor((text.length * width) / whole);
  while (length > 0 && widthOf(`${text.slice(0, length)}…`, font) > width) length--;
  return `${text.slice(0, length)}…`;
}
