// What the page says of a stretch or an executor, wherever it shows one.

const BECAUSE = { nobody: "nobody else has the role", out: "the others are out", held: "the others are held" };
const NO_ANSWER = { timeout: "cut off by the timeout", interrupted: "cut off by an interrupt" };

// The purpose comes first: the leases of one task share their label, which may be long.
const task = (stretch) => (stretch.purpose || stretch.label ? [stretch.purpose, stretch.label] : [stretch.role ?? stretch.model ?? "a call"]);

// As in the totals, a call that failed before it used a token is not an unpriced one.
function callCost(call) {
  if (Number.isFinite(call.cost)) return `${call.estimated ? "about " : ""}${dollars(call.cost)}`;
  return call.outcome === "ok" || callTokens(call) ? "unknown" : "none reported";
}

function callTokens({ input_tokens: input, output_tokens: output, estimated }) {
  return input || output ? `${estimated ? "about " : ""}${whole(input)} in, ${whole(output)} out` : "";
}

function outcome(stretch) {
  if (stretch.mark === "call") return isCutOff(stretch) ? "cut off" : spaced(stretch.outcome);
  if (stretch.cached) return "cached";
  return Object.hasOwn(NO_ANSWER, stretch.outcome) ? NO_ANSWER[stretch.outcome] : spaced(stretch.outcome);
}

function whyNotIndependent(stretch) {
  const { because, cameToBeAuthor } = stretch.within ?? stretch;
  if (cameToBeAuthor) return "it became the author while it was held";
  return Object.hasOwn(BECAUSE, because) ? BECAUSE[because] : because ?? "no reason was given";
}

// What is wrong with a stretch, as the class that colours it.
function trouble(stretch) {
  if (stretch.mark === "call") return hasFailed(stretch) ? "failed" : isCutOff(stretch) ? "cut-off" : "";
  if (stretch.mark === "answer") return stretch.cached ? "" : "failed";
  return stretch.failedCalls ? "failed" : stretch.wasCutOff ? "cut-off" : "";
}

// What a bar says after its task.
function remarks(stretch) {
  if (stretch.mark === "answer") return [outcome(stretch)];
  return [
    stretch.mark === "lease" && (stretch.borrowed ? "borrowed" : isSelfReview(stretch) && "not independent"),
    stretch.failedCalls && `${whole(stretch.failedCalls)} failed`, stretch.wasCutOff && "cut off", stretch.isWorkerLost && "worker lost",
  ];
}

function comeback({ until, kind, trial, trial_at: trialAt, failed_trials: failed }, now) {
  const tried = failed ? ` (${counted(failed, "trial")} failed)` : "";
  if (trial === "waiting") return `trial call in ${countdown(trialAt - now)}${tried}`;
  if (trial) return (trial === "running" ? "trial call running" : "the next call is its trial") + tried;
  if (until !== null) return `back in ${countdown(until - now)}`;
  return kind === "outage" ? "until it is healthy" : "until resumed";
}

// The workers that cannot use an executor, each with its reason.
const unableWorkers = (executor) => Object.entries(executor.workers ?? {}).filter(([, reason]) => reason !== null);

// What keeps an executor from working, if anything does.
function hindrance(executor, now) {
  const [unable, workers] = [unableWorkers(executor).length, Object.keys(executor.workers ?? {}).length];
  if (unable && workers > 1) return [`out in ${whole(unable)} of ${whole(workers)} workers`];
  if (executor.exclusion) return ["out", comeback(executor.exclusion, now)];
  if (executor.rate_spent_until) return ["rate spent", `room in ${countdown(executor.rate_spent_until - now)}`];
  return null;
}

function roomLeft(executor) {
  const left = (count, limit, noun) => limit && (count < 0 ? `${whole(-count)} ${noun} over ${whole(limit)}` : `${whole(count)} of ${whole(limit)} ${noun}`);
  return [left(executor.requests_left, executor.rpm, "requests"), left(executor.tokens_left, executor.tpm, "tokens")];
}

// The lines of a tooltip.
function facts(s, source) {
  const [isLease, isCall] = [s.mark === "lease", s.mark === "call"];
  const length = duration((s.end ?? source.now()) - s.start);
  return [
    ["purpose", s.purpose], ["label", s.label], ["role", s.role], ["tenant", s.tenant],
    ["executor", isLease ? [s.executor, `slot ${s.slot}`] : s.executor], ["model", s.model],
    ["outcome", s.outcome && outcome(s)], ["attempt", isCall && s.attempt],
    ["cost", isCall && callCost(s)], ["tokens", isCall && callTokens(s)], ["first token", s.first_token && duration(s.first_token)],
    ["calls", s.calls && [whole(s.calls), ...remarks(s).slice(1)]],
    ["not independent", isSelfReview(s) && whyNotIndependent(s)], ["borrowed", s.borrowed && "shares a pinned slot"],
    ["avoided", s.independent && s.avoided?.length && s.avoided],
    ["why", s.mark === "out" ? s.reason : s.report], ["gave up", s.abandoned],
    ["waited", isLease && s.waited >= 0.001 && duration(s.waited)],
    [s.mark === "answer" ? "at" : "began", s.beganEarlier ? `before ${source.moment(s.start)}` : source.moment(s.start)],
    [s.end === null ? "so far" : "lasted", s.mark !== "answer" && (s.unsure ? "unknown: its end was not seen" : `${s.beganEarlier ? "over " : ""}${length}`)],
    ["process", s.origin],
  ].filter(([, value]) => value);
}
