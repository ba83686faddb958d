// Which stretch of time is shown, and what is found or chosen in it.

const SHORTEST_SPAN = 0.005;
const LONGEST_SPAN = 366 * 86400;

class View {
  span = 0;
  end = null; // null at home: following the present, or fitted to the whole journal
  chosen = null;

  constructor(source) {
    this.source = source;
    this.goHome();
    const { runs = [] } = source;
    // Runs that are far apart would each be a sliver.
    if (runs.length > 1 && total(runs, (run) => run.end - run.start) < this.span / 4) this.fit(runs.at(-1));
  }

  goHome() {
    const { source } = this;
    this.end = this.chosen = null;
    if (source.isLive) this.span = innerWidth > 600 ? 60 : 20;
    else this.span = Math.max(source.now() - source.zero(0), 0.01) * 1.02;
  }

  to() {
    return this.end ?? this.source.now() + this.span * (this.source.isLive ? 0.04 : 0.01);
  }

  fit({ start, end }, room = 1.02) {
    this.span = Math.max((end - start) * room, SHORTEST_SPAN);
    this.end = (start + end + this.span) / 2;
  }

  zoom(factor, anchor) {
    const span = Math.min(Math.max(this.span * factor, SHORTEST_SPAN), LONGEST_SPAN);
    const isFollowing = this.source.isLive && this.end === null && anchor === undefined;
    if (!isFollowing) this.end = this.to() + (span - this.span) * (1 - (anchor ?? 0.5));
    this.span = span;
  }

  pan(share) {
    this.end = this.to() + this.span * share;
  }

  // Bring a stretch to the middle. The scale stays, if it can be seen at that scale.
  show(stretch) {
    this.chosen = stretch;
    if (stretch.mark === "executor") return;
    const [start, end] = [stretch.start, stretch.end ?? this.source.now()];
    const share = (end - start) / this.span;
    if (stretch.mark !== "answer" && (share < 0.03 || share > 0.9)) this.fit({ start, end }, share > 0.9 ? 1.3 : 8);
    else this.end = (start + end + this.span) / 2;
  }
}

// What a search looks in. A lease answers for its calls.
function searchText(stretch) {
  const { purpose, label, role, executor, model, tenant } = stretch;
  const state = [stretch.outcome && outcome(stretch), trouble(stretch) === "failed" && "failed", isSelfReview(stretch) && "not independent"];
  return [purpose, label, role, executor, model, tenant, stretch.outcome, ...state, ...remarks(stretch)].filter(Boolean).join("\n").toLowerCase();
}

class Search {
  words = "";
  matches = []; // in order of time
  found = null; // the same as a set, or null while there is nothing to pick out

  update(words, { record, status }) {
    if (words === this.words && record === this.record && record.changes === this.changes) return;
    Object.assign(this, { words, record, changes: record.changes });
    const all = words ? [record.leases, record.calls, record.waits, record.outs, record.answers].flatMap((each) => each.all) : [];
    const found = new Set(all.filter((stretch) => searchText(stretch).includes(words)).map((stretch) => stretch.within ?? stretch));
    const busy = new Set([...found].map((stretch) => stretch.executor));
    const idle = Object.keys(status.executors).filter((id) => words && !busy.has(id) && id.toLowerCase().includes(words));
    this.matches = [...[...found].sort((a, b) => a.start - b.start), ...idle.map((id) => ({ mark: "executor", executor: id, key: id }))];
    this.found = found.size ? found : null;
  }

  indexOf(stretch) {
    return this.matches.findIndex((match) => match.key === stretch?.key);
  }

  // The match that is `step` on from `stretch`, going round at the ends.
  beside(stretch, step) {
    const index = this.indexOf(stretch);
    return this.matches.at((index < 0 && step < 0 ? -1 : index + step) % this.matches.length);
  }

  summary(chosen) {
    const [count, index] = [this.matches.length, this.indexOf(chosen)];
    if (!count) return this.words ? "No match" : "";
    return index < 0 ? counted(count, "match", "matches") : `${whole(index + 1)} of ${whole(count)}`;
  }
}
