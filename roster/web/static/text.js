// Words, numbers and elements. Outside text enters the page only as text nodes.

const LONGEST_TEXT = 400;
const UNPRINTABLE = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const TINY = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const WHOLE = new Intl.NumberFormat("en");

const byId = (id) => document.getElementById(id);
const total = (items, valueOf) => items.reduce((sum, item) => sum + valueOf(item), 0);
const whole = (number) => WHOLE.format(number);
const counted = (number, noun, plural = `${noun}s`) => `${whole(number)} ${number === 1 ? noun : plural}`;
const spaced = (name) => String(name).replaceAll("_", " ");

function dollars(cost) {
  if (cost > 0 && cost < 0.01) return `$${TINY.format(cost)}`;
  return `$${cost.toFixed(cost > 0 && cost < 1 ? 4 : 2)}`;
}

// A call with no known price must not look free.
function dollarsAtLeast(known, isPartial) {
  if (!isPartial) return dollars(known);
  return known ? `≥ ${dollars(known)}` : "unknown";
}

// A long text loses its middle, since names often differ only at the end.
function printable(value) {
  const text = String(value ?? "");
  const short = text.length > LONGEST_TEXT ? `${text.slice(0, LONGEST_TEXT - 60)}…${text.slice(-60)}` : text;
  return short.replace(UNPRINTABLE, (c) => "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0"));
}

function duration(seconds) {
  const s = Math.max(seconds, 0);
  if (s < 1) return s > 0 && s < 0.0005 ? "< 1 ms" : `${Math.round(s * 1000)} ms`;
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

// With its date, unless that is the date of `now`.
function dated(time, now = NaN) {
  const [day, today] = [time, now].map((each) => new Date(each * 1000));
  if (day.toDateString() === today.toDateString()) return timeOfDay(time);
  return `${day.toLocaleDateString("en", { dateStyle: "medium" })}, ${timeOfDay(time)}`;
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// `value` is a text, or a list of parts. Each part has its own direction, so that right-to-left text cannot
// swap places with its neighbours. Writing only what changed keeps a selection alive between frames.
function setText(node, value) {
  const parts = (Array.isArray(value) ? value.filter(Boolean) : [value]).map(printable);
  const shown = parts.join("\n");
  if (node.shown === shown) return;
  node.shown = shown;
  if (parts.length < 2) node.textContent = shown;
  else node.replaceChildren(...parts.flatMap((part) => [" · ", element("bdi", "", part)]).slice(1));
}

function fill(node, texts) {
  texts.forEach((text, n) => setText(node.children[n], text));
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
