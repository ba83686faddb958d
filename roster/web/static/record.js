// What the page knows: stretches of time, built from events and corrected by each status.

// A shared roster's snapshot may lag its events, so a status ends a stretch only after this many seconds.
const LAG = 3;

// Stretches of one kind (leases, waits or exclusions) by their id, oldest first.
class Stretches {
  all = [];
  latest = new Map();
  forgotUntil = 0;
  made = 0;

  constructor(limit) {
    this.limit = limit;
  }

  open(id) {
    const stretch = this.latest.get(id);
    return stretch?.end === null ? stretch : undefined;
  }

  begin(id, start, facts) {
    const stretch = { ...facts, key: this.made++, id, start, end: null, seen: start };
    this.all.push(stretch);
    this.latest.set(id, stretch);
    if (this.all.length > this.limit * 1.2 && this.made % 100 === 0) this.forget();
    return stretch;
  }

  // The beginning may have passed before the page opened; the closing event says how long ago.
  finish(id, end, length, facts) {
    const known = this.latest.get(id);
    const stretch = known?.end === null || known?.unsure ? known : this.begin(id, end - length, facts);
    return Object.assign(stretch, { end, unsure: false });
  }

  // `inForce` maps ids to what the roster says of them at `time`.
  correct(inForce, time) {
    for (const [id, facts] of inForce) {
      const stretch = this.latest.get(id);
      if (!stretch || (stretch.end !== null && !stretch.unsure && time - stretch.end > LAG)) {
        this.begin(id, facts.since ?? time, facts).seen = time;
      } else if (stretch.end === null || stretch.unsure) {
        Object.assign(stretch, facts, { end: null, unsure: false, seen: time });
      }
    }
    for (const stretch of this.all) {
      if (stretch.end === null && time - stretch.seen > LAG) this.giveUp(stretch);
    }
  }

  giveUp(stretch) {
    Object.assign(stretch, { end: stretch.seen, unsure: true });
  }

  forget() {
    let surplus = this.all.length - this.limit;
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
  last = 0;
  missed = null; // while a gap is open, its count of events: 0 if that is unknown

  constructor(limit) {
    this.leases = new Stretches(limit);
    this.waits = new Stretches(limit / 2);
    this.outs = new Stretches(limit / 10);
  }

  take(event) {
    if (event.type === "lagged") {
      this.missed += event.missed;
      return;
    }
    if (this.missed !== null) {
      this.gaps = [...this.gaps.slice(-50), { start: this.last, end: event.time, missed: this.missed }];
      this.missed = null;
    }
    this.last = Math.max(this.last, event.time);
    this.apply(event);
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
        if (this.waits.open(lease)) this.waits.finish(lease, time);
        const known = this.leases.open(lease);
        if (known?.since) {
          Object.assign(known, event);
          break;
        }
        if (known) this.leases.giveUp(known); // a later run in the same journal uses the id again
        this.leases.begin(lease, time, event);
        break;
      }
      case "executor.released":
        this.leases.finish(lease, time, event.duration, event);
        break;
      case "executor.excluded":
        Object.assign(this.outs.open(executor) ?? this.outs.begin(executor, time, event), event, { seen: time });
        break;
      case "executor.resumed":
        if (this.outs.open(executor)) this.outs.finish(executor, time);
        break;
    }
  }

  correct(status) {
    const executors = Object.values(status.executors);
    const byLease = (items) => items.map((item) => [item.lease, item]);
    const excluded = executors.filter((executor) => executor.exclusion);
    this.leases.correct(byLease(executors.flatMap((executor) => executor.leases)), status.time);
    this.waits.correct(byLease(status.waiters), status.time);
    this.outs.correct(excluded.map(({ id, exclusion }) => [id, { executor: id, ...exclusion }]), status.time);
  }
}
