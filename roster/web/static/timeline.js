// The timeline: a group for each executor, a lane for each slot, a bar for each lease.

const USUAL_ROLES = ["coder", "reviewer", "verifier", "analyzer", "planner", "judge"];
const TICK_STEPS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600,
  900, 1800, 3600, 7200, 21600, 43200, 86400];
const TICK_PIXELS = 90; // at least, between two ticks
const IDLE_LANES = 16; // further slots get a lane once they are used
const WAIT_LANES = 3;
const THINNEST_BAR = 5; // pixels; thinner neighbours are drawn as one

const isSelfReview = (lease) => lease.independent === false || lease.borrowed === true;

function hue(role) {
  const usual = USUAL_ROLES.indexOf(role);
  const spread = () => [...String(role).slice(0, 40)].reduce((sum, c) => sum + c.codePointAt(0), 0);
  return `hue-${usual >= 0 ? usual : spread() % USUAL_ROLES.length}`;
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

// One drawing of the stretch of time from `from` to `to`.
class Frame {
  constructor({ record, status, now, from, to, width, find, zero }) {
    Object.assign(this, { record, status, now, from, to, width, find, zero });
  }

  x(time) {
    return ((time - this.from) / (this.to - this.from)) * this.width;
  }

  endOf(stretch) {
    return stretch.end ?? Math.max(this.now, stretch.start);
  }

  visible(stretches) {
    return stretches.filter((s) => s.start <= this.to && this.endOf(s) >= this.from).sort((a, b) => a.start - b.start);
  }

  place(start, end) {
    return { left: Math.max(this.x(start), -4), right: Math.min(this.x(end), this.width + 4) };
  }

  moment(time, step = 0.01) {
    if (this.zero === null) return timeOfDay(time) + (step < 1 ? (time % 1).toFixed(3).slice(1) : "");
    const since = time - this.zero;
    return since < 60 || step < 1 ? `${+since.toFixed(3)} s` : countdown(since).replace(/ 0 (s|min)$/, "");
  }

  ticks() {
    const least = ((this.to - this.from) / this.width) * TICK_PIXELS;
    const step = TICK_STEPS.find((s) => s >= least) ?? Math.ceil(least / 86400) * 86400;
    const zero = this.zero ?? 0;
    const ticks = [];
    const first = Math.max(Math.ceil((this.from - zero) / step), 0);
    for (let n = 0; n <= this.width / TICK_PIXELS; n++) {
      const time = zero + (first + n) * step;
      ticks.push({ key: first + n, left: this.x(time), text: this.moment(time, step) });
    }
    return { ticks, pixels: this.x(this.from + step) };
  }

  bars(stretches, kind) {
    const bars = [];
    for (const stretch of stretches) {
      const { left, right } = this.place(stretch.start, this.endOf(stretch));
      const thin = right - left < THINNEST_BAR && stretch.end !== null;
      const marked = kind === "lease" && isSelfReview(stretch);
      const dim = this.find !== "" && !joined(stretch.label, stretch.purpose, stretch.role).toLowerCase().includes(this.find);
      const last = bars.at(-1);
      if (thin && last?.thin && last.marked === marked && last.dim === dim && left - last.right < THINNEST_BAR) {
        Object.assign(last, { right: Math.max(last.right, right), count: last.count + 1 });
      } else {
        bars.push({ key: stretch.key, stretch, kind, left, right, thin, marked, dim, count: 1 });
      }
    }
    return bars;
  }

  slotLanes(executor, leases) {
    const bySlot = grouped(leases, (lease) => lease.slot);
    const idle = Array.from({ length: Math.min(executor.slots, IDLE_LANES) }, (_, n) => n);
    const slots = [...new Set([...idle, ...bySlot.keys()])].sort((a, b) => a - b);
    return slots.flatMap((slot) => {
      const shares = grouped(bySlot.get(slot) ?? [], (lease) => lease.borrowed === true);
      const lanes = [{ key: slot, title: slot, bars: this.bars(shares.get(false) ?? [], "lease") }];
      // A borrower shares the slot with its holder, so it gets a lane of its own just below.
      if (shares.has(true)) {
        lanes.push({ key: `${slot}+`, title: "↳", borrowers: true, bars: this.bars(shares.get(true), "lease") });
      }
      return lanes;
    });
  }

  // Bands that every group has: the present, and the times of which the page knows too little.
  commonBands() {
    const { gaps, leases } = this.record;
    const unknown = [...gaps, { start: 0, end: leases.forgotUntil }].filter((gap) => gap.end > this.from);
    const bands = unknown.map((gap, n) => ({ key: `gap${n}`, kind: "gap", ...this.place(gap.start, gap.end), stretch: gap }));
    return this.zero === null ? [...bands, { key: "now", kind: "now", ...this.place(this.now, this.now) }] : bands;
  }

  outBand(out) {
    const end = out.end ?? (this.zero === null ? out.until ?? this.to : Math.min(out.until ?? Infinity, this.now));
    return { key: out.key, kind: "out", stretch: out, ...this.place(out.start, end) };
  }

  executorGroups() {
    const leases = grouped(this.visible(this.record.leases.all), (lease) => lease.executor);
    const outs = grouped(this.visible(this.record.outs.all), (out) => out.executor);
    const executors = new Map(Object.entries(this.status.executors));
    for (const id of leases.keys()) if (!executors.has(id)) executors.set(id, { slots: 0, status: "left" });
    return [...executors].map(([id, executor]) => ({
      key: `executor ${id}`,
      name: id,
      about: this.about(executor),
      bad: Boolean(executor.exclusion),
      lanes: this.slotLanes(executor, leases.get(id) ?? []),
      bands: [...this.commonBands(), ...(outs.get(id) ?? []).map((out) => this.outBand(out))],
    }));
  }

  about(executor) {
    if (executor.exclusion) return joined("out", comeback(executor.exclusion, this.now));
    if (executor.status && executor.status !== "up") return executor.status;
    return joined(executor.model, counted(executor.slots, "slot"));
  }

  waitGroups() {
    const waits = this.visible(this.record.waits.all);
    const rows = [];
    let drawn = 0;
    for (const wait of waits) {
      let row = rows.find((taken) => this.endOf(taken.at(-1)) <= wait.start);
      if (!row && rows.length < WAIT_LANES) rows.push((row = []));
      if (!row) continue;
      row.push(wait);
      drawn++;
    }
    const about = drawn < waits.length ? `${whole(drawn)} of ${whole(waits.length)} drawn` : counted(drawn, "request");
    const lanes = rows.map((row, key) => ({ key, title: "", bars: this.bars(row, "wait") }));
    return waits.length ? [{ key: "waits", name: "Waits", about, lanes, bands: this.commonBands() }] : [];
  }

  // The lines of a bar's or a band's tooltip.
  facts({ kind, stretch: s, count }) {
    if (count > 1) return [[`${kind}s`, `${whole(count)}, too short to draw apart: zoom in`]];
    if (kind === "gap") return [["incomplete", s.missed ? `${counted(s.missed, "event")} missed` : s.missed === 0 ? "events may be missing" : "older leases were dropped"]];
    const length = s.unsure ? "unknown: its end was not seen" : duration(this.endOf(s) - s.start);
    return [
      ["label", s.label], ["purpose", s.purpose], ["role", s.role],
      ["executor", kind === "lease" ? `${s.executor}, slot ${s.slot}` : s.executor],
      ["not independent", isSelfReview(s) && (BECAUSE[s.because] ?? s.because ?? "yes")],
      ["borrowed", s.borrowed && "shares a pinned slot"],
      ["avoided", s.independent && s.avoided?.join(", ")],
      ["why", kind === "out" ? s.reason : s.report], ["gave up", s.abandoned],
      ["waited", kind === "lease" && s.waited >= 0.001 && duration(s.waited)],
      ["began", this.moment(s.start)], [s.end === null ? "so far" : "lasted", length], ["process", s.origin],
    ].filter(([, value]) => value);
  }
}

function position(node, item, least) {
  node.style.left = `${item.left.toFixed(1)}px`;
  node.style.width = `${Math.max(item.right - item.left - 1, least).toFixed(1)}px`;
  node.item = item;
}

function drawBar(node, bar) {
  const { stretch: s, marked } = bar;
  const narrow = bar.count > 1 || bar.right - bar.left < 34;
  setClass(node, "bar", bar.kind, bar.kind === "lease" && !marked && hue(s.role), marked && "self-review",
    s.borrowed && "borrowed", s.end === null && "open", s.unsure && "unsure", s.abandoned && "abandoned",
    bar.count > 1 && "dense", narrow && "narrow", bar.dim && "dim");
  position(node, bar, 2);
  node.tabIndex = narrow && !marked ? -1 : 0;
  const [name, rest] = node.children;
  const more = joined(s.purpose, marked && (s.borrowed ? "borrowed" : "not independent"));
  setText(name, s.label || s.role);
  setText(rest, more && ` · ${more}`);
}

function drawLane(node, lane) {
  setClass(node, "lane", lane.borrowers && "borrowers");
  setText(node.firstChild, lane.title);
  showAll(node.lastChild, lane.bars, () => element("div", "", element("b"), element("span")), drawBar);
}

function makeGroup() {
  return element("div", "group",
    element("div", "who", element("div", "name"), element("div", "about")),
    element("div", "lanes", element("div", "backdrop"), element("div")));
}

function drawGroup(node, group) {
  const [[name, about], [backdrop, lanes]] = [...node.children].map((half) => half.children);
  setText(name, group.name);
  setText(about, group.about);
  setClass(about, "about", group.bad && "bad");
  showAll(backdrop, group.bands, (band) => element("div", `band ${band.kind}`), (n, band) => position(n, band, 0));
  showAll(lanes, group.lanes, () => element("div", "", element("span", "slot"), element("div", "track")), drawLane);
}

function drawLegend(groups) {
  const bars = groups.flatMap((group) => group.lanes.flatMap((lane) => lane.bars));
  const roles = [...new Set(bars.filter((bar) => bar.kind === "lease").map((bar) => bar.stretch.role))];
  const entries = [
    ...roles.sort().slice(0, 8).map((role) => ({ key: `role ${role}`, style: hue(role), text: role })),
    { key: "self-review", style: "self-review", text: "not independent" },
    { key: "out", style: "out", text: "out" },
  ];
  const make = (entry) => element("li", "", element("i", `swatch ${entry.style}`), element("span"));
  showAll(byId("legend"), entries, make, (node, entry) => setText(node.lastChild, entry.text));
}

function drawTimeline(frame) {
  const { ticks, pixels } = frame.ticks();
  const inside = ticks.filter((tick) => tick.left > tick.text.length * 3.3 && tick.left < frame.width - 26);
  showAll(byId("axis"), inside, () => element("span", "tick"), (node, tick) => {
    node.style.left = `${tick.left.toFixed(1)}px`;
    setText(node, tick.text);
  });
  byId("groups").style.setProperty("--grid-step", `${pixels}px`);
  byId("groups").style.setProperty("--grid-at", `${ticks[0]?.left ?? 0}px`);
  const groups = [...frame.executorGroups(), ...frame.waitGroups()];
  showAll(byId("groups"), groups, makeGroup, drawGroup);
  drawLegend(groups);
}

// `at` is the pointer, or the corner of the bar that has the focus.
function drawTip(frame, item, at) {
  const tip = byId("tip");
  tip.hidden = !item?.stretch;
  if (tip.hidden) return;
  const lines = frame.facts(item).flatMap(([name, value]) => [element("dt", "", name), element("dd", "", printable(value))]);
  tip.replaceChildren(element("dl", "", ...lines));
  const below = at.y + 16 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(8, Math.min(at.x + 12, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${below ? at.y + 16 : Math.max(8, at.y - tip.offsetHeight - 16)}px`;
}
