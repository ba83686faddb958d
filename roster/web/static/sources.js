// Where the page's facts come from: a journal inside the file, or the server. Both answer the same questions.

const KEPT_LEASES = 5000;
const WANTED_EVENTS = "executor.*,lease.*,call.finished,lens.finished";
// In milliseconds:
const SILENCE = 8000; // the server sends a status every second
const ORDER_PATIENCE = 15_000;
const ORDER_REST = 1500; // a second click this soon belongs to the first

function gapsOf(record) {
  return record.gaps.map((gap) => ({ ...gap, why: gap.missed ? `${counted(gap.missed, "event")} missed` : "events may be missing" }));
}

class Journal {
  isLive = false;
  record = new Record(Infinity);

  constructor({ runs, status }) {
    Object.assign(this, { runs, status });
    for (const run of runs) {
      run.events.forEach((event) => this.record.take(event));
      this.record.endRun(run.end);
      run.wasCutOff = run.events.some((event) => event.type === "lens.finished" && Object.hasOwn(NO_ANSWER, event.outcome));
    }
    this.missing = this.record.answers.all.filter((answer) => !answer.cached);
  }

  now() {
    return this.status.time;
  }

  isOld() {
    return false;
  }

  state() {
    const unfinished = this.runs.filter((run) => !run.finished).length;
    if (this.runs.length > 1) return { text: [`${this.runs.length} runs`, unfinished && `${unfinished} did not finish`], tone: unfinished && "down" };
    if (unfinished) return { text: "Did not finish", tone: "down" };
    return this.runs[0]?.wasCutOff ? { text: "Cut off", tone: "down" } : { text: "Finished run" };
  }

  subtitle() {
    return this.runs[0]?.start ? dated(this.runs[0].start) : "";
  }

  notices() {
    const { leases, calls, answers } = this.record;
    const unfinished = this.runs.flatMap((run, n) => (run.finished ? [] : [n + 1]));
    const which = this.runs.length > 1 ? `Run${unfinished.length > 1 ? "s" : ""} ${unfinished.join(", ")}` : "This run";
    const causes = [...grouped(this.missing, outcome)].map(([cause, { length }]) => `${whole(length)} ${cause}`);
    return [
      unfinished.length && `${which} did not finish: the journal stops in the middle of the work.`,
      causes.length && `${counted(this.missing.length, "question")} of a review got no answer: ${causes.join(", ")}.`,
      ![leases, calls, answers].some((stretches) => stretches.all.length) && "This run has no leases.",
      ...this.status.problems,
    ];
  }

  // The axis counts from the start of the first run in sight.
  zero(from) {
    return (this.runs.find((run) => run.end >= from) ?? this.runs.at(-1))?.start ?? 0;
  }

  tick(since, step) {
    return since < 60 || step < 1 || (since >= 3600 && step < 60) ? `${+since.toFixed(3)} s` : countdown(since).replace(/ 0 (s|min)$/, "");
  }

  moment(time) {
    const number = Math.max(this.runs.findLastIndex((run) => run.start <= time + SLACK), 0);
    const since = time - this.runs[number].start;
    if (since < -SLACK) return dated(time);
    return (this.runs.length > 1 ? `run ${number + 1}, ` : "") + (since < 60 ? `${Math.max(since, 0).toFixed(2)} s` : countdown(since));
  }

  unknownTimes() {
    const between = this.runs.slice(1).map((run, n) => ({ start: this.runs[n].end, end: run.start, why: "between two runs" }));
    return [...gapsOf(this.record), ...between];
  }

  countedSince() {
    return this.status.usage_gaps ? "events are missing, so these may be too low" : "";
  }

  knownSince() {
    return "";
  }
}

class Server {
  isLive = true;
  record = new Record(KEPT_LEASES);
  status = null;
  staleSince = null; // while the server cannot vouch for its store
  lastId = null;
  heardAt = performance.now();
  trouble = "";
  orders = new Map(); // the executors whose pause or resume is under way
  base = location.pathname.replace(/\/?$/, "/");
  token = remembered();

  // By the age of the last status, since a server that hangs keeps its connections open.
  isCutOff() {
    return Boolean(this.trouble) || performance.now() - this.heardAt > SILENCE;
  }

  isOld() {
    return this.isCutOff() || this.staleSince !== null;
  }

  hasNoWorker() {
    const workers = Object.values(this.status.executors).flatMap((executor) => Object.keys(executor.workers));
    return this.status.sees === "roster" && this.staleSince === null && !workers.length;
  }

  // The server's clock, since the browser's may be wrong. It stops with the news, so that no bar grows on a guess.
  now() {
    return this.staleSince ?? this.status.time + (this.isCutOff() ? 0 : Math.min(performance.now() - this.heardAt, 2000) / 1000);
  }

  state() {
    if (this.isCutOff()) return { text: "Disconnected", tone: "down" };
    if (!this.status) return { text: "Connecting" };
    return this.staleSince === null ? { text: "Live", tone: "live" } : { text: "Old data", tone: "down" };
  }

  subtitle() {
    const whose = { process: "this process only", roster: "all workers", feed: "from the feed" };
    return this.status ? [whose[this.status.sees], timeOfDay(this.now())] : "";
  }

  notices() {
    const stood = this.status ? ` This is how things stood at ${this.moment(this.now())}.` : "";
    const cutOff = this.isCutOff() && `No connection (${this.trouble || "the server does not answer"}); trying again.${stood}`;
    if (!this.status) return [cutOff];
    const { sees, followers, problems } = this.status;
    return [
      cutOff || (this.staleSince !== null && `The store is not up to date.${stood}`),
      sees === "nothing" && "Leases, waits and calls cannot be seen: this store shares only limits, pauses and allowances. A feed or a Valkey store would show them.",
      sees === "feed" && followers.problem && "The feed cannot be read, so leases, waits and calls are not up to date.",
      this.hasNoWorker() && "No worker is running on this store, so its executors cannot be seen.",
      ...problems,
    ];
  }

  zero() {
    return 0;
  }

  tick(time, step) {
    if (step >= 86400) return new Date(time * 1000).toLocaleDateString("en", { month: "short", day: "numeric" });
    return timeOfDay(time) + (step < 1 ? (time % 1).toFixed(3).slice(1) : "");
  }

  moment(time) {
    return dated(time, this.status.time);
  }

  knownFrom() {
    return Math.max(this.record.first ?? this.status.usage_since, this.record.forgotUntil());
  }

  unknownTimes() {
    const { sees, followers } = this.status;
    if (sees === "nothing") return [{ start: 0, end: Infinity, why: "leases cannot be seen from here" }];
    const lastNews = this.isOld() ? this.now() : sees === "feed" && followers.problem ? this.record.last : Infinity;
    return [
      { start: 0, end: this.knownFrom(), why: "this is before all that the server and the page remember" },
      ...gapsOf(this.record), { start: lastNews, end: Infinity, why: "there has been no news since" },
    ];
  }

  countedSince() {
    return [`counted since ${this.moment(this.status.usage_since)}`, this.status.usage_gaps && "some events were missed"];
  }

  knownSince() {
    return this.status.sees === "nothing" ? "" : `since ${this.moment(this.knownFrom())}`;
  }

  // fetch, not EventSource, which cannot send a token in a header. Only the time for the token has no limit.
  async ask(path, patience, { headers = {}, ...options }) {
    for (;;) {
      const sent = this.token ? { ...headers, Authorization: `Bearer ${this.token}` } : headers;
      const giveUp = new AbortController();
      const timer = setTimeout(() => giveUp.abort(new Error("the server does not answer")), patience);
      const response = await fetch(location.origin + this.base + path, { ...options, headers: sent, cache: "no-store", signal: giveUp.signal })
        .finally(() => clearTimeout(timer));
      if (response.ok) return response;
      const problem = (await response.json().catch(() => null))?.error ?? `the server answered ${response.status}`;
      if (response.status !== 401) throw new Error(problem);
      const token = await askForToken(Boolean(this.token));
      if (!token) throw new Error("no token was given");
      this.token = remember(token);
    }
  }

  // An executor's button. It stays as it was clicked until the status has had time to show the result.
  control({ id, exclusion }) {
    const action = this.orders.get(id) ?? (exclusion ? "resume" : "pause");
    return { text: action === "pause" ? "Pause" : "Resume", order: { id, action }, isBusy: this.orders.has(id) };
  }

  async order({ id, action }) {
    if (this.orders.has(id)) return;
    this.orders.set(id, action);
    try {
      await this.ask(`executors/${encodeURIComponent(id)}/${action}`, ORDER_PATIENCE, { method: "POST" });
      await pause(ORDER_REST);
    } catch (error) {
      mention(`Could not ${action} ${id}: ${error.message}`);
    }
    this.orders.delete(id);
  }

  async follow() {
    for (let failures = 0; ; ) {
      const heardBefore = this.heardAt;
      const problem = await this.listen().then(() => "the stream ended", (error) => error.message);
      // A stream that worked may simply have reached its time limit, so try again before saying anything.
      failures = this.heardAt === heardBefore ? failures + 1 : 0;
      if (failures) this.trouble = problem;
      await pause(Math.min(100 + 500 * failures, 5000));
    }
  }

  async listen() {
    const headers = this.lastId ? { "Last-Event-ID": this.lastId } : {};
    const response = await this.ask(`events?status=1&history=1&type=${WANTED_EVENTS}`, SILENCE, { headers });
    if (!this.lastId) this.record = new Record(KEPT_LEASES); // a history that was broken off comes again whole
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let pending = ""; ; ) {
      const watchdog = setTimeout(() => reader.cancel(), 2 * SILENCE);
      const { value, done } = await reader.read().finally(() => clearTimeout(watchdog));
      if (done) return;
      const messages = (pending + value).split("\n\n");
      pending = messages.pop();
      messages.forEach((message) => this.take(message));
    }
  }

  take(message) {
    const fields = new Map(message.split("\n").map((line) => line.split(/: (.*)/s, 2)));
    this.lastId = fields.get("id") ?? this.lastId;
    if (!fields.has("data")) return;
    const data = JSON.parse(fields.get("data"));
    if (fields.get("event") === "status") {
      this.takeStatus(data);
    } else if (data.type === "stream.reset") {
      Object.assign(this, { record: new Record(KEPT_LEASES), lastId: null });
      mention("The server restarted, or another process answered. The timeline shows what that one remembers.");
    } else {
      // Their ends may be in the gap. The next status revives those that it can vouch for.
      if (data.type === "lagged") this.record.giveUpLeases((this.record.heard.get(data.origin ?? null) ?? this.record).last, data.origin);
      this.record.take(data);
    }
  }

  takeStatus(status) {
    const { record, status: before } = this;
    const isStale = status.stale_since !== null;
    this.staleSince = isStale ? this.staleSince ?? status.stale_since : null;
    if (isStale && before && record.isCorrected) {
      // A store that is coming back has an emptier picture than the last good one.
      const waiters = [...new Map([...before.waiters, ...status.waiters].map((waiter) => [waiter.lease, waiter])).values()];
      status = { ...status, executors: before.executors, waiters, waiting: Math.max(before.waiting, waiters.length) };
    } else {
      const time = this.staleSince ?? status.time;
      record.closeGap(time);
      record.correctOuts(status, time);
      if (status.sees === "roster" || status.sees === "process") record.correctLeases(status, time);
      record.isCorrected = true;
    }
    Object.assign(this, { status, heardAt: performance.now(), trouble: "" });
  }
}

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// The token lasts as long as the tab. Where storage is forbidden, it lasts until the next reload.
function remembered() {
  try {
    return sessionStorage.getItem("roster.token");
  } catch {
    return null;
  }
}

function remember(token) {
  try {
    sessionStorage.setItem("roster.token", token);
  } catch {
    // see above
  }
  return token;
}

// Requests that need the token at the same time share one dialog.
function askForToken(refused) {
  const [dialog, input] = [byId("sign-in"), byId("token")];
  if (!dialog.open) {
    setText(byId("sign-in-why"), refused ? "That token was refused." : "Enter the token that this server was started with.");
    input.value = dialog.returnValue = "";
    input.pattern = "\\s*[!-~]+\\s*";
    dialog.showModal();
  }
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "go" ? input.value.trim() : null), { once: true });
  });
}
