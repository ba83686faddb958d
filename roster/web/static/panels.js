// The notices, the figures, and the lists of who waits and who is out.

const LONGEST_LIST = 200;
const UNSEEN = { value: "?", note: "cannot be seen" };

function usageFigures(status) {
  const usages = Object.values(status.usage);
  const sum = (field) => total(usages, (usage) => usage[field]);
  const [input, output, failed, cutOff] = ["input_tokens", "output_tokens", "failed_calls", "cancelled_calls"].map(sum);
  const [unpriced, estimated, selfReviews] = ["unpriced_calls", "estimated_calls", "not_independent"].map(sum);
  const least = usages.some(hasUncountedTokens) ? "≥ " : "";
  const figures = [
    {
      key: "Failed calls", value: whole(failed + cutOff), tone: failed + cutOff && "bad", card: "calls",
      note: [`of ${whole(sum("calls"))}`, cutOff && `including ${whole(cutOff)} cut off`],
    },
    {
      key: "Not independent", value: whole(selfReviews), note: `of ${counted(sum("leases"), "lease")}`,
      tone: selfReviews && "warn", card: "self-reviews",
    },
    input + output === 0 && least ? { key: "Tokens", value: "unknown", note: "none were reported" } : {
      key: "Tokens", value: least + COMPACT.format(input + output),
      note: [`${COMPACT.format(input)} in`, `${COMPACT.format(output)} out`],
    },
    {
      key: "Cost", value: cost(usages),
      note: [counted(sum("calls"), "call"), unpriced && `${whole(unpriced)} unpriced`, estimated && `${whole(estimated)} estimated`],
    },
  ];
  return status.sees === "nothing" ? figures.map(({ key }) => ({ key, ...UNSEEN })) : figures;
}

const asker = (wait) => [wait.role, wait.purpose, wait.label];

function outRows(executor, source) {
  const { id, exclusion } = executor;
  const unable = Object.keys(executor.workers).length > 1 ? unableWorkers(executor) : [];
  const rows = unable.map(([worker, reason]) => ({ key: `${id} ${worker}`, what: [id, `worker ${worker}`], when: "out there", why: reason }));
  if (!exclusion || (unable.length && exclusion.kind === "unusable")) return rows;
  const since = exclusion.since === null ? "start not known" : `since ${source.moment(exclusion.since)}`;
  return [{ key: id, what: id, when: comeback(exclusion, source.now()), why: [exclusion.reason, since] }, ...rows];
}

function livePanels(source) {
  const { status, record } = source;
  const executors = Object.values(status.executors);
  const outs = executors.filter((executor) => executor.exclusion || unableWorkers(executor).length);
  const partly = outs.filter((executor) => !executor.exclusion).length;
  const [isBlind, fromFeed] = [status.sees === "nothing", status.sees === "feed"];
  const waiters = fromFeed ? [...record.waits.lasting].map((wait) => ({ ...wait, since: wait.start })) : status.waiters;
  const waiting = fromFeed ? waiters.length : status.waiting;
  const age = (waiter) => duration((waiter.since > source.now() ? status.time : source.now()) - waiter.since);
  const busy = total(executors, (executor) => new Set(executor.leases.map((lease) => lease.slot)).size);
  const slots = fromFeed
    ? { value: whole(record.leases.lasting.size), note: "as the feed has it" }
    : { value: `${whole(busy)} / ${whole(total(executors, (e) => e.slots))}`, note: counted(executors.length, "executor") };
  const hasNoWorker = source.hasNoWorker();
  const when = source.isOld() ? `at ${source.moment(source.now())}` : "now";
  const unknown = isBlind ? "Waits cannot be seen from here." : source.isOld() ? "Who waits now is not known." : hasNoWorker && "There is no worker to ask.";
  return {
    figures: [
      { key: "Slots in use", ...(isBlind ? UNSEEN : hasNoWorker ? { value: "?", note: "no worker", tone: "bad" } : slots) },
      { key: "Waiting", ...(isBlind ? UNSEEN : { value: whole(waiting), note: waiting ? `longest ${age(waiters[0])}` : "", card: "waits-card" }) },
      hasNoWorker && !outs.length ? { key: "Out", value: "?", note: "no worker" } : {
        key: "Out", value: whole(outs.length), tone: outs.length && "bad", card: "outs-card",
        note: [`of ${whole(executors.length)}`, partly && `${whole(partly)} in some workers`],
      },
    ],
    waits: {
      title: `Waiting ${when}`, empty: unknown || "Nobody is waiting.", count: waiting,
      rows: waiters.map((waiter) => ({ key: waiter.lease, what: asker(waiter), when: age(waiter), why: waiter.report })),
    },
    outs: {
      title: `Out ${when}`, count: outs.length, rows: outs.flatMap((executor) => outRows(executor, source)),
      empty: source.isOld() || hasNoWorker ? "Who is out now is not known."
        : isBlind || fromFeed ? "None in this server's config is paused or limited. Other executors and bad keys cannot be seen from here." : "No executor is out.",
    },
  };
}

function savedPanels({ record, runs }) {
  const length = (stretch) => stretch.end - stretch.start;
  const waits = [...record.waits.all].sort((a, b) => length(b) - length(a));
  const outs = record.outs.all;
  const ending = (wait) => (wait.unsure ? "its end was not seen" : wait.abandoned && `gave up: ${wait.abandoned}`);
  const span = (out) => (out.unsure ? "still out at the end" : `for ${duration(length(out))}`);
  const leases = counted(record.leases.all.length, "lease");
  return {
    figures: [
      { key: "Duration", value: duration(total(runs, length)), note: [runs.length > 1 && counted(runs.length, "run"), leases] },
      { key: "Waits", value: whole(waits.length), note: waits.length ? `longest ${duration(length(waits[0]))}` : "", card: "waits-card" },
      {
        key: "Exclusions", value: whole(outs.length), tone: outs.length && "bad", card: "outs-card",
        note: outs.length ? counted(new Set(outs.map((out) => out.id)).size, "executor") : "",
      },
    ],
    waits: {
      title: "Longest waits", empty: "Nobody waited.", count: waits.length,
      rows: waits.slice(0, LONGEST_LIST).map((w) => ({ key: w.key, what: asker(w), when: [duration(length(w)), ending(w)], why: w.report })),
    },
    outs: {
      title: "Exclusions", empty: "No executor was out.", count: outs.length,
      rows: outs.map((out) => ({ key: out.key, what: out.id, when: span(out), why: out.reason })),
    },
  };
}

function drawList(id, { title, empty, count, rows }) {
  const shown = rows.slice(0, LONGEST_LIST);
  const rest = Math.max(count, rows.length) - shown.length;
  if (rest || !count) shown.push({ key: null, what: count ? `and ${whole(rest)} more` : empty });
  setText(byId(`${id}-title`), count ? `${title} (${whole(count)})` : title);
  const make = (row) => element("li", row.key === null ? "empty" : "", ...["what", "when", "why"].map((name) => element("span", name)));
  showAll(byId(id), shown, make, (node, row) => fill(node, [row.what, row.when, row.why]));
}

// A figure that is not 0 leads to the card that lists what it counts.
function drawFigures(figures) {
  const make = () => element("div", "", element("dt"), element("dd", "value", element("a")), element("dd", "note"));
  showAll(byId("figures"), figures, make, (node, { key, value, note, tone, card }) => {
    const [name, { firstChild: link }, below] = node.children;
    setClass(node, "figure", tone);
    setText(name, key);
    setText(link, value);
    setText(below, note);
    if (card && value !== "0") link.setAttribute("href", `#${card}`);
    else link.removeAttribute("href");
  });
}

function drawRuns({ runs = [] }) {
  const items = runs.length > 1 ? runs.map((run, key) => ({ key, run })) : [];
  byId("runs").hidden = !items.length;
  showAll(byId("runs"), items, () => element("button"), (node, { key, run }) => {
    const ending = !run.finished ? "did not finish" : run.wasCutOff && "cut off";
    setText(node, [`Run ${key + 1}`, dated(run.start), duration(run.end - run.start), ending]);
    setClass(node, ending && "bad");
    node.run = run;
  });
}

function drawPanels(source) {
  const panels = source.isLive ? livePanels(source) : savedPanels(source);
  drawFigures([...panels.figures, ...usageFigures(source.status)]);
  setText(byId("counted"), source.status.sees === "nothing" ? "" : source.countedSince());
  drawRuns(source);
  drawList("waits", panels.waits);
  drawList("outs", panels.outs);
  for (const draw of TABLES) draw(source);
}

function drawState(source) {
  const { text, tone } = source.state();
  setText(byId("state"), text);
  setClass(byId("state"), "state", tone);
  setText(byId("subtitle"), source.subtitle());
  byId("main").classList.toggle("old", source.isOld());
  const notices = [...new Set(source.notices().filter(Boolean))].map((key) => ({ key }));
  showAll(byId("notices"), notices, () => element("p", "notice"), (node, notice) => setText(node, notice.key));
}

// For what the operator must see, wherever the page is scrolled to.
function mention(text) {
  const toast = byId("toast");
  setText(toast, text);
  toast.hidden = false;
  clearTimeout(toast.timer);
  toast.timer = setTimeout(() => (toast.hidden = true), 12_000);
}
