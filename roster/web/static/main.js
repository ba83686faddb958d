// The view (which stretch of time is shown), its controls, and the redrawing.

const run = JSON.parse(byId("run").textContent);
const source = run ? new FinishedRun(run) : new Server();
const timeline = byId("timeline");

// `end` is null at home: following the present, or fitted to the whole run.
const view = { span: 0, end: null };
let pointer = null;
let dragged = null;
let frame = null;
let scheduled = false;

function goHome() {
  view.end = null;
  if (run) view.span = Math.max(source.now() - source.zero, 0.01) * 1.02;
  else view.span ||= innerWidth > 600 ? 60 : 20;
}

function viewEnd() {
  return view.end ?? source.now() + view.span * (run ? 0.01 : 0.04);
}

function zoom(factor, anchor) {
  const span = Math.min(Math.max(view.span * factor, 0.005), 30 * 86400);
  const following = !run && view.end === null && anchor === undefined;
  if (!following) view.end = viewEnd() + (span - view.span) * (1 - (anchor ?? 0.5));
  view.span = span;
  redraw();
}

function pan(share) {
  view.end = viewEnd() + view.span * share;
  redraw();
}

function pointedAt() {
  if (dragged) return [];
  if (pointer) return [document.elementsFromPoint(pointer.x, pointer.y).find((node) => node.item)?.item, pointer];
  const focused = document.querySelector(".bar:focus");
  const box = focused?.getBoundingClientRect();
  return focused ? [focused.item, { x: box.left, y: box.bottom - 10 }] : [];
}

function draw() {
  scheduled = false;
  setText(byId("state"), source.state.text);
  setClass(byId("state"), "state", source.state.tone);
  setText(byId("subtitle"), source.subtitle());
  drawNotices(source.notices());
  const { record, status, zero } = source;
  byId("main").hidden = !status;
  if (!status) return;
  const to = viewEnd();
  const width = Math.max(byId("axis").clientWidth, 1);
  const find = byId("find").value.trim().toLowerCase();
  frame = new Frame({ record, status, zero, now: source.now(), from: to - view.span, to, width, find });
  drawTimeline(frame);
  drawPanels(frame);
  drawTip(frame, ...pointedAt());
  setText(byId("usage-since"), run ? "" : `counted since ${new Date(status.usage_since * 1000).toLocaleString()}`);
  byId("home").setAttribute("aria-pressed", view.end === null);
  timeline.dataset.leases = record.leases.all.length;
}

// A hidden tab gets no animation frames, so it draws nothing.
function redraw() {
  if (!scheduled) requestAnimationFrame(draw);
  scheduled = true;
}

const KEYS = new Map([
  ["ArrowLeft", () => pan(-0.1)], ["ArrowRight", () => pan(0.1)],
  ["+", () => zoom(0.5)], ["=", () => zoom(0.5)], ["-", () => zoom(2)], ["Home", goHome],
]);

timeline.onkeydown = (event) => {
  if (!KEYS.has(event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  KEYS.get(event.key)();
};
timeline.onpointermove = (event) => {
  const moved = event.clientX - (dragged ?? pointer?.x ?? event.clientX);
  if (event.buttons === 1 && (dragged || Math.abs(moved) > 2)) {
    pan(-moved / byId("axis").clientWidth);
    dragged = event.clientX;
  } else if (event.buttons !== 1) {
    [pointer, dragged] = [{ x: event.clientX, y: event.clientY }, null];
  }
};
timeline.onpointerdown = timeline.onpointerup = (event) => ([pointer, dragged] = [{ x: event.clientX, y: event.clientY }, null]);
timeline.onpointerleave = () => {
  pointer = dragged = null;
  byId("tip").hidden = true;
};
timeline.addEventListener("wheel", (event) => {
  const box = byId("axis").getBoundingClientRect();
  if (event.ctrlKey || event.metaKey) zoom(Math.exp(event.deltaY / 300), (event.clientX - box.left) / box.width);
  else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / box.width);
  else return;
  event.preventDefault();
}, { passive: false });

byId("zoom-in").onclick = () => zoom(0.5);
byId("zoom-out").onclick = () => zoom(2);
byId("home").onclick = goHome;
byId("usage").onclick = (event) => event.target.order && source.order(event.target.order);
for (const name of ["click", "input", "keydown", "resize"]) addEventListener(name, redraw);
for (const name of ["focusin", "focusout", "pointermove", "pointerup", "scroll"]) {
  addEventListener(name, () => frame && drawTip(frame, ...pointedAt()));
}

setText(byId("home"), run ? "Fit" : "Follow");
goHome();
redraw();
if (!run) {
  document.body.className = "live-page";
  source.follow();
  setInterval(redraw, 200);
}
