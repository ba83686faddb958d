// Where the page's facts come from: a finished run inside the file, or the server.

const KEPT_LEASES = 5000;
const SILENCE = 10_000; // milliseconds; the server sends a status every second

class FinishedRun {
  record = new Record(Infinity);
  state = { text: "Finished run" };

  constructor({ events, status, start }) {
    Object.assign(this, { status, zero: start });
    events.forEach((event) => this.record.take(event));
  }

  now() {
    return this.status.time;
  }

  notices() {
    return this.status.problems;
  }

  subtitle() {
    return this.zero ? new Date(this.zero * 1000).toLocaleString() : "";
  }
}

class Server {
  record = new Record(KEPT_LEASES);
  state = { text: "Connecting" };
  status = null;
  zero = null;
  lastId = null;
  heardAt = 0;
  trouble = "";
  passing = { text: "", until: 0 };
  base = location.pathname.replace(/\/?$/, "/");
  token = remembered();

  // The server's clock, since the browser's may be wrong. It stops when the server goes quiet,
  // so that no bar grows on a guess.
  now() {
    return this.status.time + Math.min(performance.now() - this.heardAt, 2000) / 1000;
  }

  notices() {
    const passing = performance.now() < this.passing.until && this.passing.text;
    return [this.trouble, passing, ...(this.status?.problems ?? [])];
  }

  subtitle() {
    return this.status ? timeOfDay(this.now()) : "";
  }

  mention(text) {
    this.passing = { text, until: performance.now() + 15_000 };
  }

  // fetch, not EventSource, which cannot send a token in a header.
  async ask(path, { headers = {}, ...options }) {
    for (;;) {
      const sent = this.token ? { ...headers, Authorization: `Bearer ${this.token}` } : headers;
      const response = await fetch(location.origin + this.base + path, { ...options, headers: sent, cache: "no-store" });
      if (response.ok) return response;
      const problem = (await response.json().catch(() => null))?.error ?? `the server answered ${response.status}`;
      if (response.status !== 401) throw new Error(problem);
      const token = await askForToken(Boolean(this.token));
      if (!token) throw new Error(problem);
      this.token = remember(token);
    }
  }

  async order({ id, action }) {
    try {
      await this.ask(`executors/${encodeURIComponent(id)}/${action}`, { method: "POST" });
    } catch (error) {
      this.mention(`Could not ${action} ${id}: ${error.message}`);
    }
  }

  async follow() {
    for (let failures = 0; ; ) {
      const heardBefore = this.heardAt;
      const problem = await this.listen().then(() => "the stream ended", (error) => error.message);
      // A stream that worked may simply have reached its time limit, so try again before saying anything.
      failures = this.heardAt === heardBefore ? failures + 1 : 0;
      if (failures) {
        this.state = { text: "Disconnected", tone: "down" };
        const stale = this.status ? ` This is how things stood at ${timeOfDay(this.status.time)}.` : "";
        this.trouble = `No connection (${problem}); trying again.${stale}`;
      }
      await new Promise((resolve) => setTimeout(resolve, Math.min(100 + 500 * failures, 5000)));
    }
  }

  async listen() {
    const headers = this.lastId ? { "Last-Event-ID": this.lastId } : {};
    const types = "executor.leased,executor.released,executor.excluded,executor.resumed,lease.*";
    const response = await this.ask(`events?status=1&since=0&type=${types}`, { headers });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let pending = ""; ; ) {
      const watchdog = setTimeout(() => reader.cancel(), SILENCE);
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
      Object.assign(this, { status: data, heardAt: performance.now(), trouble: "", state: { text: "Live", tone: "live" } });
      this.record.correct(data);
    } else if (data.type === "stream.reset") {
      this.record = new Record(KEPT_LEASES);
      this.mention("The server restarted, or another process answered. The timeline shows what that one remembers.");
    } else {
      this.record.take(data);
    }
  }
}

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

function askForToken(refused) {
  const [dialog, input] = [byId("sign-in"), byId("token")];
  setText(byId("sign-in-why"), refused ? "That token was refused." : "Enter the token that this server was started with.");
  input.value = "";
  input.pattern = "\\s*[!-~]+\\s*";
  dialog.showModal();
  return new Promise((resolve) => {
    byId("sign-in-form").onsubmit = () => resolve(input.value.trim());
    dialog.oncancel = () => resolve(null);
  });
}
