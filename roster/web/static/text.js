// Words, numbers and elements. Outside text enters the page only through textContent.

const LONGEST_TEXT = 400;
const UNPRINTABLE = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;
const BECAUSE = { nobody: "nobody else has the role", out: "the others are out", held: "the others are held" };
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

const byId = (id) => document.getElementById(id);
const joined = (...parts) => parts.filter(Boolean).join(" · ");
const whole = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const dollars = (cost) => "$" + cost.toFixed(cost > 0 && cost < 1 ? 4 : 2);

function printable(value) {
  const text = String(value ?? "");
  const short = text.length > LONGEST_TEXT ? text.slice(0, LONGEST_TEXT) + "…" : text;
  return short.replace(UNPRINTABLE, (c) => "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0"));
}

function duration(seconds) {
  const s = Math.max(seconds, 0);
  if (s < 1) return `${Math.round(s * 1000)} ms`;
  return s < 60 ? `${s.toFixed(1)} s` : countdown(s);
}

function countdown(seconds) {
  const s = Math.ceil(Math.max(seconds, 0));
  if (s < 60) return `${s} s`;
  if (s < 3600) return `${Math.floor(s / 60)} min ${s % 60} s`;
  return `${Math.floor(s / 3600)} h ${Math.floor((s % 3600) / 60)} min`;
}

function timeOfDay(time) {
  return new Date(time * 1000).toTimeString().slice(0, 8);
}

function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// Writing only what changed keeps a selection alive between frames.
function setText(node, value) {
  const text = printable(value);
  if (node.textContent !== text) node.textContent = text;
}

function setClass(node, ...names) {
  const className = names.filter(Boolean).join(" ");
  if (node.className !== className) node.className = className;
}

// Give `parent` one child for each item, in order. A child lasts as long as its item's `key`,
// so that focus, hover and a click in progress survive a redraw.
function showAll(parent, items, make, update) {
  const keys = new Set(items.map((item) => item.key));
  const kept = new Map();
  for (const child of [...parent.children]) {
    if (keys.has(child.key) && !kept.has(child.key)) kept.set(child.key, child);
    else child.remove();
  }
  let next = parent.firstElementChild;
  for (const item of items) {
    const child = kept.get(item.key) ?? Object.assign(make(item), { key: item.key });
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
    update(child, item);
  }
}
