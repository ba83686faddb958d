// What the page knows: stretches of time, built from events and corrected by each status.
//
// A stretch has the fields of its event, and a `mark`: lease, call, wait, out or answer. Its `end` is null
// while it lasts. If it is `unsure`, its end was not seen, and is when it was last known to last.

// A shared roster's snapshot may lag its events, so a status ends a stretch only after this many seconds.
const LAG = 3;
// Seconds by which the times of a lease and its calls may disagree.
const SLACK = 0.05;
const MOST_STRAYS = 1000;
const MOST_PROCESSES = 1000;

let stretchesMade = 0;

// Stretches of one mark by their id, oldest first.
class Stretches {
  all = [];
  latest = new Map();
  lasting = new Set();
  forgotUntil = 0;

  constructor(mark, limit, onBegin = () => {}) {
    Object.assign(this, { mark, limit, onBegin });
  }

  open(id) {
    const stretch = this.latest.get(id);
    return stretch?.end === null ? stretch : undefined;
  }

  // One that is over by the time it is heard of.
  add(start, end, facts) {
    if (this.all.length > this.limit * 1.2 + this.lasting.size) this.forget();
    const stretch = { ...facts, mark: this.mark, key: stretchesMade++, start, end };
    this.all.push(stretch);
    return stretch;
  }

  begin(id, start, facts) {
    const stretch = Object.assign(this.add(start, null, facts), { id, seen: start });
    this.latest.set(id, stretch);
    this.lasting.add(stretch);
    this.onBegin(stretch);
    return stretch;
  }

  // The beginning may have passed before the page opened; the closing event says how long ago.
  finish(id, end, length, facts) {
    const known = this.latest.get(id);
    const stretch = known?.end === null || known?.unsure ? known : this.begin(id, end - length, facts);
    this.lasting.delete(stretch);
    return Object.assign(stretch, { end, unsure: false });
  }

  // `inForce` maps ids to what the roster says of them at `time`.
  correct(inForce, time) {
    for (const [id, facts] of inForce) {
      const stretch = this.latest.get(id);
      if (!stretch || (stretch.end !== null && !stretch.unsure && time - stretch.end > LAG)) {
        Object.assign(this.begin(id, facts.since ?? time, facts), { seen: time, beganEarlier: facts.since === null });
      } else if (stretch.end === null || stretch.unsure) {
        this.lasting.add(Object.assign(stretch, facts, { end: null, unsure: false, seen: time }));
      }
    }
    for (const stretch of this.lasting) if (time - stretch.seen > LAG) this.giveUp(stretch);
  }

  giveUp(stretch, end = stretch.seen) {
    this.lasting.delete(Object.assign(stretch, { end, unsure: true }));
  }

  // Those of the process `origin`, if one is given.
  giveUpAll(end, origin) {
    for (const stretch of this.lasting) if (!origin || stretch.origin === origin) this.giveUp(stretch, Math.max(end, stretch.start));
  }

  forget() {
    let surplus = this.all.length - this.lasting.size - this.limit;
    this.all = this.all.filter((stretch) => {
      if (stretch.end === null || surplus-- <= 0) return true;
      if (this.latest.get(stretch.id) === stretch) this.latest.delete(stretch.id);
      this.forgotUntil = Math.max(this.forgotUntil, stretch.end);
      return false;
    });
  }
}

class Record {
  gaps = [];
  openGap = null; // until the next event says where it ends
  first = null;
  last = 0;
  changes = 0;
  isCorrected = false; // by a status
  heard = new Map(); // the times of each process's first and last event
  strays = new Map(); // calls by the id of a lease that has not been heard of yet

  constructor(limit) {
    this.leases = new Stretches("lease", limit, (lease) => this.takeStrays(lease));
    this.calls = new Stretches("call", limit);
    this.waits = new Stretches("wait", limit / 2);
    this.outs = new Stretches("out", limit / 10);
    this.answers = new Stretches("answer", limit / 5); // a review's, if they are cached or missing
  }

  forgotUntil() {
    return Math.max(this.leases.forgotUntil, this.calls.forgotUntil, this.waits.forgotUntil);
  }

  take(event) {
    this.changes++;
    if (event.type === "lagged") {
      if (event.reason === "died" && this.heard.has(event.origin)) this.bury(event);
      else this.openGap = { missed: (this.openGap?.missed ?? 0) + event.missed };
      return;
    }
    this.closeGap(event.time);
    if (!this.heard.has(event.origin)) this.heard.set(event.origin, { first: event.time });
    this.heard.get(event.origin).last = event.time;
    if (this.heard.size > MOST_PROCESSES) this.heard.delete(this.heard.keys().next().value);
    this.first ??= event.time;
    this.last = Math.max(this.last, event.time);
    this.apply(event);
  }

  // A death is noticed late. What is not known is the time from its last event until another took its place.
  bury({ origin, time }) {
    const start = this.heard.get(origin).last;
    const successors = [...this.heard.values()].map(({ first }) => first).filter((first) => first > start);
    this.addGap({ missed: 0, start, end: Math.max(Math.min(time, ...successors), start) });
  }

  closeGap(end) {
    if (this.openGap && end >= this.last) this.addGap({ ...this.openGap, start: this.last, end });
    this.openGap = null;
  }

  addGap(gap) {
    this.gaps.push(gap);
    this.gaps.sort((a, b) => a.start - b.start);
    // The two oldest become one, so that nothing that is unknown comes to look known.
    if (this.gaps.length > 100) this.gaps.splice(0, 2, { start: this.gaps[0].start, end: this.gaps[1].end, missed: 0 });
  }

  apply(event) {
    const { lease, executor, time } = event;
    switch (event.type) {
      case "lease.waiting":
        if (!this.waits.open(lease)) this.waits.begin(lease, time, event);
        break;
      case "lease.abandoned":
        this.waits.finish(lease, time, event.waited, event).abandoned = event.reason;
        break;
      case "executor.leased": {
        if (this.waits.open(lease) || this.waits.latest.get(lease)?.unsure) this.waits.finish(lease, time);
        const known = this.leases.open(lease);
        if (known?.since) {
          Object.assign(known, event); // a status told of it first
          break;
        }
        if (known) this.leases.giveUp(known);
        this.leases.begin(lease, time, event);
        break;
      }
      case "executor.released": {
        // No bus has numbered the release that a store tells for a dead worker.
        const isWorkerLost = Boolean(event.origin) && !event.seq;
        Object.assign(this.leases.finish(lease, time, event.duration, event), { isWorkerLost, unsure: isWorkerLost });
        break;
      }
      case "call.finished":
        this.seat(this.calls.add(time - event.seconds, time, event));
        break;
      case "lens.finished":
        if (event.cached || event.outcome !== "ok") this.answers.add(time, time, event);
        break;
      case "executor.excluded":
        this.endLapsedOut(executor, event.since);
        Object.assign(this.outs.open(executor) ?? this.outs.begin(executor, event.since ?? time, {}), event, { seen: time });
        break;
      case "executor.resumed":
        if (this.outs.open(executor) || this.outs.latest.get(executor)?.unsure) this.outs.finish(executor, time);
        break;
    }
  }

  // An executor that has been out only `since` then was let in again, or is out for another cause.
  endLapsedOut(executor, since) {
    const out = this.outs.latest.get(executor);
    if (!out || out.beganEarlier || !(since > (out.since ?? out.start) + LAG)) return;
    if (out.end === null) this.outs.giveUp(out);
    this.outs.latest.delete(executor);
  }

  seat(call) {
    const lease = call.lease ? this.leases.latest.get(call.lease) : this.likeliestLease(call);
    if (lease) {
      call.within = lease;
      lease.calls = (lease.calls ?? 0) + 1;
      lease.failedCalls = (lease.failedCalls ?? 0) + hasFailed(call);
      lease.wasCutOff ||= isCutOff(call);
      lease.cameToBeAuthor ||= call.independent === false && !isSelfReview(lease);
      lease.calledUntil = call.end;
      lease.seen = Math.max(lease.seen, call.end);
    } else if (call.lease) {
      if (this.strays.size > MOST_STRAYS) this.strays.clear();
      this.strays.set(call.lease, [...(this.strays.get(call.lease) ?? []).slice(-MOST_STRAYS), call]);
    }
  }

  takeStrays(lease) {
    this.strays.get(lease.id)?.forEach((call) => this.seat(call));
    this.strays.delete(lease.id);
  }

  // The calls of the first release do not name their lease.
  likeliestLease(call) {
    const free = [...this.leases.lasting].filter((lease) => lease.executor === call.executor && lease.role === call.role
      && (lease.calledUntil ?? lease.start) <= call.start + SLACK);
    const likeness = (lease) => 2 * (lease.label === call.label) + (lease.purpose === call.purpose);
    return free.sort((a, b) => likeness(b) - likeness(a) || b.start - a.start)[0];
  }

  correctLeases(status, time) {
    const byLease = (items) => items.map((item) => [item.lease, item]);
    this.leases.correct(byLease(Object.values(status.executors).flatMap((executor) => executor.leases)), time);
    this.waits.correct(byLease(status.waiters), time);
    this.changes++;
  }

  correctOuts(status, time) {
    const excluded = Object.values(status.executors).filter((executor) => executor.exclusion);
    for (const { id, exclusion } of excluded) this.endLapsedOut(id, exclusion.since);
    this.outs.correct(excluded.map(({ id, exclusion }) => [id, { executor: id, ...exclusion }]), time);
    this.changes++;
  }

  giveUpLeases(end, origin) {
    this.leases.giveUpAll(end, origin);
    this.waits.giveUpAll(end, origin);
  }

  // Nothing of a run lasts into the next, which may use the same ids.
  endRun(end) {
    this.closeGap(end);
    this.giveUpLeases(end);
    for (const out of this.outs.lasting) this.outs.giveUp(out, Math.max(Math.min(out.until ?? end, end), out.start));
    for (const stretches of [this.leases, this.waits, this.outs]) stretches.latest.clear();
    this.strays.clear();
  }
}

const isCutOff = (call) => call.outcome === "cancelled";
const hasFailed = (call) => call.outcome !== "ok" && !isCutOff(call);

function isSelfReview(stretch) {
  return Boolean(stretch.independent === false || stretch.cameToBeAuthor || stretch.within?.independent === false);
}
