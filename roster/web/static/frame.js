// Where everything goes in one drawing of the timeline: a group for each executor, a lane for each slot,
// a bar for each lease, and a strip along it for each call. It touches no element.

const TICK_STEPS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600,
  900, 1800, 3600, 7200, 21600, 43200, 86400];
const TICK_PIXELS = 90; // at least, between two ticks
const IDLE_LANES = 16; // further slots get a lane once they are used
const WAIT_LANES = 5;
const ANSWER_LANES = 10;
const ANSWER_PIXELS = 230;
const THINNEST_BAR = 5; // pixels; thinner neighbours are drawn as one
const MOST_BARS = 600; // roughly; past that, wider ones are too
const NO_EXECUTOR = "(no executor)";

// Put each item in the first row where it does not overlap, while there may be more rows.
function packed(items, startOf, endOf, mostRows = Infinity) {
  const rows = [];
  for (const item of items) {
    const row = rows.find((taken) => endOf(taken.at(-1)) <= startOf(item));
    if (row) row.push(item);
    else if (rows.length < mostRows) rows.push([item]);
  }
  return rows;
}

// The time from `from` to `to`, laid over `width` pixels.
class Frame {
  // `found` is the set of what a search has found, or null. `chosen` is always drawn, and by itself.
  // `margin` pixels are drawn beyond each edge, so that a pan can slide the drawing and need not make another.
  constructor(source, { from, to, width, found, chosen, margin }) {
    Object.assign(this, { source, from, to, width, found, chosen, margin, record: source.record, now: source.now() });
    const beyond = (margin / this.width) * (this.to - this.from);
    [this.earliest, this.latest] = [this.from - beyond, this.to + beyond];
    [this.leases, this.calls] = [this.visible(this.record.leases), this.visible(this.record.calls)];
    const inView = [...this.leases, ...this.calls].filter((s) => s.start <= this.to && this.endOf(s) >= this.from);
    const lanes = total(Object.values(source.status.executors), (executor) => Math.min(executor.slots, 64)) || 1;
    const crowded = Math.max(THINNEST_BAR, Math.min((lanes * this.width) / MOST_BARS, this.width / 12));
    this.thinnest = inView.length > MOST_BARS ? crowded : THINNEST_BAR;
    // What is wrong keeps its true place for as long as it can.
    this.nearestOdd = total(inView, (s) => Boolean(trouble(s) || isSelfReview(s))) > 3 * MOST_BARS ? crowded : THINNEST_BAR;
  }

  x(time) {
    return ((time - this.from) / (this.to - this.from)) * this.width;
  }

  endOf(stretch) {
    return stretch.end ?? Math.max(this.now, stretch.start);
  }

  visible(stretches) {
    return stretches.all.filter((s) => s.start <= this.latest && this.endOf(s) >= this.earliest).sort((a, b) => a.start - b.start);
  }

  place(start, end) {
    return { left: Math.max(this.x(start), -this.margin - 4), right: Math.min(this.x(end), this.width + this.margin + 4) };
  }

  isThin(stretch) {
    return stretch.end !== null && stretch !== this.chosen && this.x(stretch.end) - this.x(stretch.start) < this.thinnest;
  }

  isDim(stretch) {
    return this.found !== null && !this.found.has(stretch) && !this.found.has(stretch.within);
  }

  ticks() {
    const least = ((this.to - this.from) / this.width) * TICK_PIXELS;
    const step = TICK_STEPS.find((s) => s >= least) ?? Math.ceil(least / 86400) * 86400;
    const zero = this.source.zero(this.from);
    const first = Math.max(Math.ceil((this.earliest - zero) / step), 0);
    const ticks = Array.from({ length: (this.width + 2 * this.margin) / TICK_PIXELS + 1 }, (_, n) => {
      const since = (first + n) * step;
      return { key: first + n, left: this.x(zero + since), text: this.source.tick(since, step) };
    });
    const isWhole = (tick) => Math.min(tick.left, this.width - tick.left) + this.margin > tick.text.length * 3.4;
    const grid = { key: "grid", look: "grid", left: ticks[0].left, right: this.width + this.margin, step: this.x(this.from + step) };
    return { ticks: ticks.filter(isWhole), grid };
  }

  // Thin bars merge only with their like, so a failure stays in sight among thousands of calls.
  bars(stretches) {
    const bars = [];
    const lastThin = new Map();
    for (const stretch of stretches) {
      const { left, right } = this.place(stretch.start, this.endOf(stretch));
      const [isThin, dim] = [this.isThin(stretch), this.isDim(stretch)];
      const look = trouble(stretch) + (dim ? " dim" : "") + (isSelfReview(stretch) ? " marked" : "") + (stretch.abandoned ? " abandoned" : "");
      const last = isThin && lastThin.get(look);
      if (last && left - last.right < (trouble(stretch) || isSelfReview(stretch) ? this.nearestOdd : this.thinnest)) {
        last.right = Math.max(last.right, right);
        last.isMixed ||= stretch.role !== last.stretch.role;
        last.count++;
      } else {
        bars.push({ key: stretch.key, stretch, left, right, dim, chosen: stretch === this.chosen, count: 1 });
        if (isThin) lastThin.set(look, bars.at(-1));
      }
    }
    return bars;
  }

  rowsOf(stretches, mostRows) {
    return packed(stretches, (s) => s.start + Math.min(SLACK, (this.endOf(s) - s.start) / 2), (s) => this.endOf(s), mostRows);
  }

  // A borrower shares the slot with its holder, so it gets a lane of its own just below. So does a lease of
  // another process, where processes write to one journal or feed and do not share a roster.
  slotLanes(executor, leases) {
    const bySlot = grouped(leases, (lease) => lease.slot);
    const idle = Array.from({ length: Math.min(executor.slots, IDLE_LANES) }, (_, n) => n);
    return [...new Set([...idle, ...bySlot.keys()])].sort((a, b) => a - b).flatMap((slot) => {
      const shares = grouped(bySlot.get(slot) ?? [], (lease) => lease.borrowed === true);
      const [own, borrowed] = [false, true].map((isBorrowed) => this.rowsOf(shares.get(isBorrowed) ?? []));
      return [
        ...(own.length ? own : [[]]).map((row, n) => ({ key: `${slot} ${n}`, title: slot, row })),
        ...borrowed.map((row, n) => ({ key: `${slot}+${n}`, title: "↳", borrowers: true, row })),
      ];
    });
  }

  executorLanes(executor, leases, calls) {
    const lanes = this.slotLanes(executor, leases);
    const laneOf = new Map();
    for (const lane of lanes) for (const lease of lane.row) laneOf.set(lease, lane);
    const callsIn = grouped(calls, (call) => laneOf.get(call.within));
    const isTold = (call) => call === this.chosen || trouble(call) || !this.isThin(call.within);
    const loose = this.rowsOf(callsIn.get(undefined) ?? []);
    return [
      ...lanes.map((lane) => ({ ...lane, bars: this.bars(lane.row), strips: this.bars((callsIn.get(lane) ?? []).filter(isTold)) })),
      ...loose.map((row, n) => ({ key: `loose ${n}`, title: "", bars: this.bars(row) })),
    ];
  }

  // Bands that every group has: the present, and the times of which the page knows too little.
  commonBands() {
    const unknown = this.source.unknownTimes().filter((gap) => gap.end > this.earliest && gap.start < this.latest);
    const bands = unknown.map((gap, n) => ({ key: `gap ${n}`, look: "gap", why: gap.why, ...this.place(gap.start, gap.end) }));
    return this.source.isLive ? [...bands, { key: "now", look: "now", ...this.place(this.now, this.now) }] : bands;
  }

  outBand(out) {
    const end = out.end ?? (out.trial === "waiting" ? out.trial_at : out.until) ?? this.latest;
    const place = this.place(out.start, out.end === null ? Math.max(end, this.now) : end);
    return { key: out.key, look: "out", stretch: out, chosen: out === this.chosen, ...place };
  }

  executorGroups(bands) {
    const [leases, calls, outs] = [this.leases, this.calls, this.visible(this.record.outs)]
      .map((stretches) => grouped(stretches, (stretch) => stretch.executor ?? NO_EXECUTOR));
    const executors = new Map(Object.entries(this.source.status.executors));
    for (const id of [...leases.keys(), ...calls.keys()]) if (!executors.has(id)) executors.set(id, { slots: 0 });
    return [...executors].map(([id, executor]) => {
      const problem = hindrance(executor, this.now);
      return {
        key: `executor ${id}`, name: id, about: problem ?? this.about(executor), bad: problem !== null,
        chosen: this.chosen?.mark === "executor" && this.chosen.executor === id,
        lanes: this.executorLanes(executor, leases.get(id) ?? [], calls.get(id) ?? []),
        bands: [...bands, ...(outs.get(id) ?? []).map((out) => this.outBand(out))],
      };
    });
  }

  about(executor) {
    if (!executor.slots) return "not on the roster";
    return executor.status && executor.status !== "up" ? executor.status : [executor.model, counted(executor.slots, "slot")];
  }

  // A group of a few lanes, which says how much did not fit.
  sideGroup(name, noun, all, rows, barsOf, bands) {
    if (all.includes(this.chosen) && !rows.some((row) => row.includes(this.chosen))) rows.push([this.chosen]);
    const drawn = total(rows, (row) => row.length);
    const about = drawn < all.length ? `${whole(drawn)} of ${whole(all.length)} drawn` : counted(drawn, noun);
    const lanes = rows.map((row, key) => ({ key, title: "", bars: barsOf(row) }));
    return all.length ? [{ key: name, name, about, lanes, bands }] : [];
  }

  // An answer is a moment, so it is a tag of fixed width that ends there, or begins there at the left edge.
  answerGroup(name, answers, bands) {
    const width = Math.min(ANSWER_PIXELS, this.width);
    const left = (answer) => Math.max(this.x(answer.end) - width, 0);
    const rows = packed(answers, left, (answer) => left(answer) + width, ANSWER_LANES);
    const tag = (stretch) => ({ ...this.bars([stretch])[0], left: left(stretch), right: left(stretch) + width });
    return this.sideGroup(name, "question", answers, rows, (row) => row.map(tag), bands);
  }

  groups(grid) {
    const bands = [grid, ...this.commonBands()];
    const [waits, answers] = [this.visible(this.record.waits), this.visible(this.record.answers)];
    return [
      ...this.executorGroups(bands),
      ...this.sideGroup("Waits", "request", waits, this.rowsOf(waits, WAIT_LANES), (row) => this.bars(row), bands),
      ...this.answerGroup("From the cache", answers.filter((answer) => answer.cached), bands),
      ...this.answerGroup("No answer", answers.filter((answer) => !answer.cached), bands),
    ];
  }
}
