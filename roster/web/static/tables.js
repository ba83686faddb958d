// The cards that are tables: executors, calls, self-reviews, answers, allowances, followers and actors.
//
// A cell is a text, a list of parts, or {text, tone, indent, share, jump, order}. With `jump` it is a button
// that shows that stretch in the timeline, and with `order` one that pauses or resumes.

const FIRST_ROWS = 25;
const MORE_ROWS = 250;

const rowsWanted = new Map(); // by card, once more have been asked for

function makeCell(column) {
  const cell = element("td", column.startsWith("#") ? "number" : "");
  cell.dataset.name = column.replace("#", "");
  return cell;
}

function drawCell(node, value) {
  const cell = value?.text === undefined ? { text: value } : value;
  const tag = cell.jump || cell.order ? "BUTTON" : "SPAN";
  if (node.firstChild?.tagName !== tag) node.replaceChildren(element(tag));
  const inner = Object.assign(node.firstChild, { jump: cell.jump, order: cell.order });
  setText(inner, cell.text);
  setClass(inner, cell.tone, cell.jump && "link", cell.share !== undefined && "gauge");
  node.classList.toggle("blank", !inner.shown);
  if (cell.order) inner.setAttribute("aria-disabled", cell.isBusy);
  if (cell.indent !== undefined) inner.style.marginLeft = `${Math.min(cell.indent, 8) * 14}px`;
  if (cell.share !== undefined) inner.style.setProperty("--share", `${Math.min(cell.share, 1) * 100}%`);
}

// A column's name starts with # if it holds numbers. Only the `items` that are shown are made into rows.
function drawTable(id, { title, note = "", empty = "", columns, items, count = items.length, limit = FIRST_ROWS, rowOf }) {
  const card = byId(id);
  const shown = items.slice(0, rowsWanted.get(id) ?? limit).map(rowOf);
  const [head, body, rest, more] = ["thead tr", "tbody", ".rest", ".more"].map((part) => card.querySelector(part));
  setText(card.querySelector("h2"), title);
  setText(card.querySelector(".subtitle"), note);
  head.hidden = !shown.length;
  const makeHead = ({ key }) => element("th", key.startsWith("#") ? "number" : "", key.replace("#", ""));
  showAll(head, columns.map((key) => ({ key })), makeHead, () => {});
  const keyed = shown.map((row) => ({ ...row, key: `${columns.length} ${row.key}` }));
  showAll(body, keyed, () => element("tr", "", ...columns.map(makeCell)), (node, row) => {
    row.cells.forEach((cell, n) => drawCell(node.children[n], cell));
  });
  setText(rest, !count ? empty : shown.length < count ? `${whole(shown.length)} of ${whole(count)} are shown.` : "");
  more.hidden = shown.length === items.length;
  more.onclick = () => rowsWanted.set(id, shown.length + MORE_ROWS);
  rest.parentNode.hidden = !rest.shown;
}

function cost(usages) {
  const sum = (field) => total(usages, (usage) => usage[field]);
  const noneEnded = sum("calls") > 0 && sum("calls") === sum("failed_calls") + sum("cancelled_calls");
  return dollarsAtLeast(sum("cost"), sum("unpriced_calls") > 0 || (noneEnded && !sum("cost")));
}

// A program answers without saying how many tokens it used.
function hasUncountedTokens(usage) {
  return usage.calls > usage.failed_calls + usage.cancelled_calls && !usage.input_tokens && !usage.output_tokens;
}

function drawExecutors(source) {
  const { status } = source;
  const [executors, usages] = [status.executors, status.usage].map((byName) => new Map(Object.entries(byName)));
  const hasRates = [...executors.values()].some((executor) => executor.rpm || executor.tpm);
  const hasUsage = status.sees !== "nothing";
  const usageCells = (usage) => [
    whole(usage?.calls ?? 0),
    ...["failed_calls", "cancelled_calls"].map((field) => ({ text: whole(usage?.[field] ?? 0), tone: usage?.[field] && "bad" })),
    ...["input_tokens", "cached_tokens", "output_tokens"]
      .map((field) => (usage && hasUncountedTokens(usage) ? "unknown" : whole(usage?.[field] ?? 0))),
    cost(usage ? [usage] : []),
  ];
  drawTable("executors", {
    title: "Executors", note: hasUsage ? source.countedSince() : "", empty: "There are none.", limit: Infinity,
    columns: [
      "Executor", "Roles", ...(hasRates ? ["Left this minute"] : []),
      ...(hasUsage ? ["#Calls", "#Failed", "#Cut off", "#Tokens in", "#Cached", "#Tokens out", "#Cost"] : []),
      ...(status.controls ? ["#"] : []),
    ],
    items: [...new Set([...executors.keys(), ...usages.keys()])],
    rowOf(id) {
      const executor = executors.get(id);
      // Each worker has rates of its own, unless the store shares the roster.
      const room = { text: executor ? roomLeft(executor) : "", tone: executor?.rate_spent_until && "bad" };
      const control = executor && status.controls ? source.control(executor) : "";
      const cells = [id, executor?.roles, ...(hasRates ? [hasUsage && status.sees !== "feed" ? room : "not known"] : [])];
      return { key: id, cells: [...cells, ...(hasUsage ? usageCells(usages.get(id)) : []), ...(status.controls ? [control] : [])] };
    },
  });
}

const CALL_ORDERS = {
  latest: (a, b) => b.end - a.end,
  earliest: (a, b) => a.start - b.start,
  slowest: (a, b) => b.seconds - a.seconds,
  costliest: (a, b) => (Number.isFinite(b.cost) ? b.cost : -1) - (Number.isFinite(a.cost) ? a.cost : -1),
};

const callList = { terms: "", record: null, changes: -1, calls: [] };

// New calls would move the rows from under the pointer or the focus, so they wait while it is there.
function listedCalls(record, isHeld) {
  const [order, failed, marked] = [byId("order").value, byId("only-failed").checked, byId("only-marked").checked];
  const terms = `${order} ${failed} ${marked}`;
  if (terms !== callList.terms || record !== callList.record || (record.changes !== callList.changes && !isHeld)) {
    const calls = record.calls.all.filter((call) => (!failed || trouble(call)) && (!marked || isSelfReview(call)));
    Object.assign(callList, { terms, record, changes: record.changes, calls: calls.sort(CALL_ORDERS[order]) });
  }
  return callList.calls;
}

function drawCalls(source) {
  const { record } = source;
  const body = byId("calls").querySelector("tbody");
  const isHeld = source.isLive && (body.matches(":focus-within") || (matchMedia("(hover)").matches && body.matches(":hover")));
  const [calls, known] = [listedCalls(record, isHeld), record.calls.all.length];
  const blind = source.status.sees === "nothing" && "Calls cannot be seen from here.";
  drawTable("calls", {
    title: calls.length < known && !isHeld ? `Calls (${whole(calls.length)} of ${whole(known)})` : `Calls (${whole(calls.length)})`,
    note: isHeld ? "held still while you are in the list" : source.knownSince(),
    empty: known ? "No call fits." : blind || "There are none.",
    columns: ["Call", "Executor", "Outcome", "#Began", "#Time", "#Attempt", "#Tokens", "#Cost"],
    items: calls, limit: source.isLive ? 10 : FIRST_ROWS,
    rowOf: (call) => ({
      key: call.key,
      cells: [
        { text: task(call), jump: call }, call.executor ?? call.model,
        { text: [outcome(call), isSelfReview(call) && "not independent"], tone: trouble(call) ? "bad" : isSelfReview(call) && "warn" },
        source.moment(call.start), duration(call.seconds), call.attempt, callTokens(call), callCost(call),
      ],
    }),
  });
}

function drawSelfReviews(source) {
  const leases = source.record.leases.all.filter(isSelfReview).reverse();
  const lost = total(Object.values(source.status.usage), (usage) => usage.not_independent) - leases.length;
  byId("self-reviews").hidden = !leases.length && lost <= 0;
  drawTable("self-reviews", {
    title: `Not independent (${whole(leases.length)})`,
    note: lost > 0 ? `${whole(lost)} more were counted, and are older than what this page has` : "",
    columns: ["Task", "Role", "Executor", "Why", "#Began"],
    items: leases, limit: source.isLive ? 5 : FIRST_ROWS,
    rowOf: (lease) => ({
      key: lease.key,
      cells: [{ text: task(lease), jump: lease }, lease.role, lease.executor, whyNotIndependent(lease), source.moment(lease.start)],
    }),
  });
}

function drawAnswers(source) {
  const answers = source.record.answers.all;
  const [cached, missing] = [true, false].map((isCached) => answers.filter((answer) => Boolean(answer.cached) === isCached));
  byId("answers").hidden = !answers.length;
  drawTable("answers", {
    title: ["Review answers", missing.length && `${whole(missing.length)} missing`, cached.length && `${whole(cached.length)} cached`],
    columns: ["Question", "Role", "Executor", "Outcome", "#At"],
    items: [...missing, ...cached],
    rowOf: (answer) => ({
      key: answer.key,
      cells: [
        { text: task(answer), jump: answer }, answer.role, answer.executor,
        { text: outcome(answer), tone: !answer.cached && "bad" }, source.moment(answer.end),
      ],
    }),
  });
}

// A part of the status that is read apart from the rest, and so may be older or missing.
function drawReading(id, source, { title, empty, about = "", ...table }) {
  const reading = source.status[id];
  byId(id).hidden = !reading;
  if (!reading) return;
  const { rows, count, time, problem } = reading;
  byId(id).classList.toggle("old", problem !== null);
  const note = problem ? [time ? `as of ${source.moment(time)}` : "not known", problem] : about;
  drawTable(id, { ...table, title, note, empty: time ? empty : "", items: rows, count });
}

function drawAllowances(source) {
  drawReading("allowances", source, {
    title: "Allowances", columns: ["Tenant", "Spent", "#Used"],
    about: source.status.sees === "process" ? "" : "only those that this server was given",
    rowOf(row) {
      const tone = row.share >= 1 ? "bad" : row.share >= 0.8 && "warn";
      const spent = [
        row.cost_limit !== null && `${dollarsAtLeast(row.cost, row.unpriced_calls)} of ${dollars(row.cost_limit)}`,
        row.tokens_limit !== null && `${whole(row.tokens)} of ${whole(row.tokens_limit)} tokens`,
        row.period === "day" ? "today" : "this month",
      ];
      const least = row.unpriced_calls && row.cost_limit !== null ? "≥ " : "";
      return { key: row.tenant, cells: [row.tenant, spent, { text: `${least}${Math.floor(row.share * 100 + 1e-9)}%`, share: row.share, tone }] };
    },
  });
}

function drawFollowers(source) {
  drawReading("followers", source, {
    title: "Followers of the feed", empty: "Nobody follows the feed.", columns: ["Name", "#Processes", "#Events behind", "#Oldest"],
    rowOf: ({ name, members, behind, since }) => ({
      key: name,
      cells: [
        name, { text: members || "none", tone: !members && "bad" }, whole(behind),
        since === null ? "" : countdown(source.status.followers.time - since),
      ],
    }),
  });
}

function drawActors(source) {
  drawReading("actors", source, {
    title: "Supervisor", columns: ["Name", "State", "#Mailbox", "#Restarts"],
    rowOf: (row) => ({
      key: row.path,
      cells: [
        { text: [row.name, row.left_out && `${whole(row.left_out)} more, with less mail`], indent: row.depth },
        { text: [row.state, row.busy_for !== null && duration(row.busy_for)], tone: ["restarting", "stopped"].includes(row.state) && "bad" },
        whole(row.mailbox), { text: whole(row.restarts), tone: row.restarts && "warn" },
      ],
    }),
  });
}

const TABLES = [drawExecutors, drawCalls, drawSelfReviews, drawAnswers, drawAllowances, drawFollowers, drawActors];
