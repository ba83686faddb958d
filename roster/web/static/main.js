// The controls, and the redrawing.

const GESTURE_ENDS_AFTER = 400; // milliseconds
const MOST_STRETCH = 2;

const journal = JSON.parse(byId("journal").textContent);
const source = journal ? new Journal(journal) : new Server();
const view = new View(source);
const search = new Search();
const timeline = byId("timeline");

let pointer = null;
let dragged = null;
let scheduled = false;
let panelsAreDue = true;
let frame = null;
let settling = null; // the timer that ends a pan or a zoom

for (const card of document.querySelectorAll(".table")) card.append(byId("table").content.cloneNode(true));

// What the tooltip is about, and where it goes.
function pointedAt() {
  if (dragged) return [];
  if (pointer) return [document.elementsFromPoint(pointer.x, pointer.y).find((node) => node.item?.stretch || node.item?.why)?.item, pointer];
  const isSearching = byId("finder").matches(":focus-within");
  const node = timeline.querySelector(isSearching ? ".chosen" : ":focus");
  const box = node?.getBoundingClientRect();
  return box && box.bottom > 0 && box.top < innerHeight ? [node.item, { x: box.left, y: box.bottom - 10 }] : [];
}

// Whether the last drawing reaches far enough to be slid and stretched into place.
function slide() {
  const [left, right] = [frame.x(view.to() - view.span), frame.x(view.to())];
  const scale = frame.width / (right - left);
  const fits = left >= -frame.margin && right <= frame.width + frame.margin && scale <= MOST_STRETCH;
  if (fits) slideTimeline(`translateX(${Math.round(-left * scale)}px) scaleX(${scale.toFixed(4)})`);
  return fits;
}

function draw() {
  scheduled = false;
  if (settling && !panelsAreDue && slide()) return;
  drawState(source);
  byId("main").hidden = !source.status;
  if (!source.status) return;
  search.update(byId("find").value.trim().toLowerCase(), source);
  const [to, width] = [view.to(), Math.max(byId("axis").clientWidth, 1)];
  const hadFocus = timeline.contains(document.activeElement);
  const margin = settling ? width / 2 : 0;
  frame = new Frame(source, { from: to - view.span, to, width, margin, found: search.found, chosen: view.chosen });
  drawTimeline(frame);
  // The bar that had the focus may have left the view, and the keys must go on working.
  if (hadFocus && !timeline.contains(document.activeElement)) timeline.focus({ preventScroll: true });
  if (panelsAreDue) drawPanels(source);
  panelsAreDue = false;
  drawTip(source, ...pointedAt());
  setText(byId("matches"), search.summary(view.chosen));
  byId("previous").hidden = byId("next").hidden = !search.matches.length;
  byId("home").setAttribute("aria-pressed", view.end === null);
  timeline.dataset.leases = source.record.leases.all.length;
}

// A hidden tab gets no animation frames, so it draws nothing.
function redrawTimeline() {
  if (!scheduled) requestAnimationFrame(draw);
  scheduled = true;
}

function redraw() {
  panelsAreDue = true;
  redrawTimeline();
}

// The view has moved, and is likely to move again at once.
function followGesture() {
  clearTimeout(settling);
  settling = setTimeout(() => {
    settling = null;
    redrawTimeline();
  }, GESTURE_ENDS_AFTER);
  redrawTimeline();
}

function jumpTo(stretch, { focus }) {
  view.show(stretch);
  pointer = settling = null;
  draw();
  const node = timeline.querySelector(".chosen");
  node?.scrollIntoView({ block: focus ? "center" : "nearest" });
  if (focus) (node ?? timeline).focus({ preventScroll: true });
}

function nextMatch(step) {
  search.update(byId("find").value.trim().toLowerCase(), source);
  if (search.matches.length) jumpTo(search.beside(view.chosen, step), { focus: false });
}

const KEYS = new Map([
  ["ArrowLeft", () => view.pan(-0.1)], ["ArrowRight", () => view.pan(0.1)],
  ["+", () => view.zoom(0.5)], ["=", () => view.zoom(0.5)], ["-", () => view.zoom(2)], ["Home", () => view.goHome()],
  ["/", () => byId("find").focus()], ["Escape", () => timeline.focus({ preventScroll: true })],
]);

timeline.onkeydown = (event) => {
  if (!KEYS.has(event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  pointer = null;
  KEYS.get(event.key)();
  redrawTimeline();
};
timeline.onpointermove = (event) => {
  const moved = event.clientX - (dragged ?? pointer?.x ?? event.clientX);
  if (event.buttons === 1 && (dragged || Math.abs(moved) > 2)) {
    view.pan(-moved / frame.width);
    followGesture();
    dragged = event.clientX;
  } else if (event.buttons !== 1) {
    [pointer, dragged] = [{ x: event.clientX, y: event.clientY }, null];
  }
};
timeline.onpointerdown = timeline.onpointerup = (event) => ([pointer, dragged] = [{ x: event.clientX, y: event.clientY }, null]);
timeline.onpointerleave = () => {
  pointer = dragged = null;
  drawTip(source, ...pointedAt());
};
timeline.addEventListener("wheel", (event) => {
  const box = byId("axis").getBoundingClientRect();
  if (event.ctrlKey || event.metaKey) view.zoom(Math.exp(event.deltaY / 300), (event.clientX - box.left) / box.width);
  else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) view.pan(event.deltaX / box.width);
  else return;
  event.preventDefault();
  followGesture();
}, { passive: false });

byId("zoom-in").onclick = () => view.zoom(0.5);
byId("zoom-out").onclick = () => view.zoom(2);
byId("home").onclick = () => view.goHome();
byId("next").onclick = () => nextMatch(1);
byId("previous").onclick = () => nextMatch(-1);
byId("find").oninput = () => (view.chosen = null);
// An `onkeydown` that returned false would swallow the key.
byId("find").addEventListener("keydown", (event) => event.key === "Enter" && nextMatch(event.shiftKey ? -1 : 1));
byId("sign-in-cancel").onclick = () => byId("sign-in").close();
byId("toast").onclick = () => (byId("toast").hidden = true);
byId("main").onclick = ({ target, detail: clicks }) => {
  const { jump, order, run, hash } = target.closest("button, a") ?? {};
  if (jump) jumpTo(jump, { focus: true });
  if (order && clicks < 2) source.order(order);
  if (run) view.fit(run);
  if (hash === "#calls") [byId("only-failed").checked, byId("only-marked").checked] = [true, false];
};
// Waiters come and go above the executors, whose buttons must not move under the pointer.
byId("executors").onpointerenter = () => source.status.controls && (byId("upper").style.height = `${byId("upper").offsetHeight}px`);
byId("executors").onpointerleave = () => (byId("upper").style.height = "");

for (const name of ["click", "input", "resize"]) addEventListener(name, redraw);
for (const name of ["focusin", "focusout", "pointermove", "pointerup", "scroll"]) {
  addEventListener(name, () => source.status && drawTip(source, ...pointedAt()));
}

setText(byId("home"), source.isLive ? "Follow" : "Fit");
byId("order").value = source.isLive ? "latest" : "earliest";
redraw();
if (source.isLive) {
  source.follow();
  setInterval(redraw, 250);
}
