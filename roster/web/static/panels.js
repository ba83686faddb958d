// The figures, lists and table around the timeline.

const LONGEST_LIST = 50;

const total = (items, valueOf) => items.reduce((sum, item) => sum + valueOf(item), 0);
const request = (wait) => joined(wait.label ? `${wait.role} for ${wait.label}` : wait.role, wait.purpose);

function comeback(exclusion, now) {
  if (exclusion.until !== null) return `back in ${countdown(exclusion.until - now)}`;
  return exclusion.kind === "outage" ? "until it is healthy" : "until resumed";
}

// A call with no known price must not look free.
function cost(usages) {
  const known = total(usages, (usage) => usage.cost);
  if (!total(usages, (usage) => usage.unpriced_calls)) return dollars(known);
  return known ? `≥ ${dollars(known)}` : "unknown";
}

function usageFigures(status) {
  const usages = Object.values(status.usage);
  const sum = (field) => total(usages, (usage) => usage[field]);
  const [input, output, unpriced, selfReviews] = ["input_tokens", "output_tokens", "unpriced_calls", "not_independent"].map(sum);
  return [
    { key: "Not independent", value: whole(selfReviews), note: `of ${counted(sum("leases"), "lease")}`, tone: selfReviews && "warn" },
    { key: "Tokens", value: COMPACT.format(input + output), note: `${COMPACT.format(input)} in · ${COMPACT.format(output)} out` },
    { key: "Cost", value: cost(usages), note: joined(counted(sum("calls"), "call"), unpriced && `${whole(unpriced)} unpriced`) },
  ];
}

function livePanels({ status, now }) {
  const executors = Object.values(status.executors);
  const outs = executors.filter((executor) => executor.exclusion);
  const busy = total(executors, (executor) => new Set(executor.leases.map((lease) => lease.slot)).size);
  const longest = status.waiters.length ? `longest ${duration(now - status.waiters[0].since)}` : "nobody";
  return {
    figures: [
      { key: "Slots in use", value: `${whole(busy)} / ${whole(total(executors, (e) => e.slots))}`, note: counted(executors.length, "executor") },
      { key: "Waiting", value: whole(status.waiting), note: longest },
      { key: "Out", value: whole(outs.length), note: `of ${counted(executors.length, "executor")}`, tone: outs.length && "bad" },
    ],
    waits: {
      title: "Waiting now", empty: "Nobody is waiting.", count: status.waiting,
      rows: status.waiters.map((w) => ({ key: w.lease, what: request(w), when: duration(now - w.since), why: w.report })),
    },
    outs: {
      title: "Out now", empty: "No executor is out.", count: outs.length,
      rows: outs.map(({ id, exclusion }) => ({ key: id, what: id, when: comeback(exclusion, now), why: exclusion.reason })),
    },
  };
}

function finishedPanels(frame) {
  const { record, now, zero } = frame;
  const length = (stretch) => frame.endOf(stretch) - stretch.start;
  const waits = [...record.waits.all].sort((a, b) => length(b) - length(a));
  const outs = record.outs.all;
  const ending = (wait) => (wait.end === null ? "still waiting" : wait.abandoned && `gave up: ${wait.abandoned}`);
  const span = (out) => (out.end === null ? "still out at the end" : `for ${duration(length(out))}`);
  return {
    figures: [
      { key: "Duration", value: duration(now - zero), note: counted(record.leases.all.length, "lease") },
      { key: "Waits", value: whole(waits.length), note: waits.length ? `longest ${duration(length(waits[0]))}` : "none" },
      { key: "Exclusions", value: whole(outs.length), note: counted(new Set(outs.map((out) => out.id)).size, "executor"), tone: outs.length && "bad" },
    ],
    waits: {
      title: "Longest waits", empty: "Nobody waited.", count: waits.length,
      rows: waits.slice(0, LONGEST_LIST).map((w) => ({ key: w.key, what: request(w), when: joined(duration(length(w)), ending(w)), why: w.report })),
    },
    outs: {
      title: "Exclusions", empty: "No executor was out.", count: outs.length,
      rows: outs.map((out) => ({ key: out.key, what: out.id, when: span(out), why: out.reason })),
    },
  };
}

function fill(node, texts) {
  texts.forEach((text, n) => setText(node.children[n], text));
}

function drawList(id, { title, empty, count, rows }) {
  const shown = rows.slice(0, LONGEST_LIST);
  const rest = count - shown.length;
  if (rest || !count) shown.push({ key: null, what: count ? `and ${whole(rest)} more` : empty });
  setText(byId(`${id}-title`), title);
  const make = (row) => element("li", row.key === null ? "empty" : "", ...["what", "when", "why"].map((name) => element("span", name)));
  showAll(byId(id), shown, make, (node, row) => fill(node, [row.what, row.when, row.why]));
}

function drawFigures(figures) {
  const make = () => element("div", "", element("dt"), element("dd", "value"), element("dd", "note"));
  showAll(byId("figures"), figures, make, (node, figure) => {
    setClass(node, "figure", figure.tone);
    fill(node, [figure.key, figure.value, figure.note]);
  });
}

function drawUsage(status) {
  const [executors, usages] = [status.executors, status.usage].map((byName) => new Map(Object.entries(byName)));
  const rows = [...new Set([...executors.keys(), ...usages.keys()])].map((key) => ({ key }));
  const make = () => element("tr", "", element("td"), element("td", "roles"),
    ...Array.from({ length: 6 }, () => element("td")), element("td", "", element("button")));
  showAll(byId("usage"), rows, make, (node, { key: id }) => {
    const [executor, usage] = [executors.get(id), usages.get(id)];
    const counts = ["calls", "failed_calls", "input_tokens", "cached_tokens", "output_tokens"].map((field) => whole(usage?.[field] ?? 0));
    fill(node, [id, executor?.roles.join(", "), ...counts, cost(usage ? [usage] : [])]);
    const button = node.querySelector("button");
    button.hidden = !status.controls || !executor;
    button.order = { id, action: executor?.exclusion ? "resume" : "pause" };
    setText(button, executor?.exclusion ? "Resume" : "Pause");
  });
}

function drawPanels(frame) {
  const panels = frame.zero === null ? livePanels(frame) : finishedPanels(frame);
  drawFigures([...panels.figures, ...usageFigures(frame.status)]);
  drawList("waits", panels.waits);
  drawList("outs", panels.outs);
  drawUsage(frame.status);
}

function drawNotices(texts) {
  const notices = [...new Set(texts.filter(Boolean))].map((key) => ({ key }));
  showAll(byId("notices"), notices, () => element("p", "notice"), (node, notice) => setText(node, notice.key));
}
