// Draws a frame: the axis, the groups, the legend and the tooltip.

const USUAL_ROLES = ["coder", "reviewer", "verifier", "analyzer", "planner", "judge"];
const HUES = [264, 180, 305, 135, 345, 222]; // none is amber or red, which say that something is wrong
const NAMED_BAR = 34; // pixels
const FADING_BAR = 20; // at least, since a process may die just as a lease begins

// Each role keeps the colour that it was first given, and no two have the same.
const roleNumbers = new Map();

function roleNumber(role) {
  if (!roleNumbers.has(role)) {
    const taken = new Set(roleNumbers.values());
    let number = USUAL_ROLES.indexOf(role);
    if (number < 0 || taken.has(number)) for (number = 0; taken.has(number); ) number++;
    roleNumbers.set(role, number);
  }
  return roleNumbers.get(role);
}

// The usual roles choose first, so that they look alike in every run.
function assignColours(roles) {
  [...roles.filter((role) => USUAL_ROLES.includes(role)), ...roles].forEach(roleNumber);
}

// When the hues run out they come again, darker, and after that a little turned.
function paint(node, role) {
  if (node.painted === role) return;
  node.painted = role;
  const number = roleNumber(role);
  const round = Math.floor(number / HUES.length);
  node.style.setProperty("--angle", HUES[number % HUES.length] + 17 * Math.floor(round / 2));
  node.style.setProperty("--deep", round % 2);
}

function position(node, item, least) {
  node.style.left = `${item.left.toFixed(1)}px`;
  node.style.width = `${Math.max(item.right - item.left - 1, least).toFixed(1)}px`;
  node.item = item;
}

function drawBar(node, bar) {
  const { stretch: s } = bar;
  const marked = isSelfReview(s);
  const narrow = bar.count > 1 || bar.right - bar.left < NAMED_BAR;
  setClass(node, "bar", s.mark, trouble(s), marked && "self-review", s.borrowed && "borrowed", s.end === null && "open",
    s.unsure && "unsure", s.abandoned && "abandoned", bar.count > 1 && "dense", bar.isMixed && "mixed", narrow && "narrow",
    bar.dim && "dim", bar.chosen && "chosen");
  paint(node, s.role);
  position(node, bar, s.unsure ? FADING_BAR : 2);
  node.style.textIndent = bar.left < -4 && bar.right > 0 ? `${4 - Math.round(bar.left)}px` : ""; // so that the name stays in sight
  node.tabIndex = narrow ? -1 : 0;
  const [first, second] = task(s).filter(Boolean);
  setText(node, bar.count > 1 ? "" : [first, ...(s.mark === "answer" ? [] : [second]), ...remarks(s)]);
}

function drawStrip(node, strip) {
  const { stretch: call } = strip;
  setClass(node, "strip", trouble(call), isSelfReview(call) && "self-review", strip.dim && "dim", strip.chosen && "chosen");
  paint(node, call.role);
  position(node, strip, trouble(call) ? 3 : 1);
}

function drawLane(node, lane) {
  const [title, [bars, strips]] = [node.firstChild, node.querySelector(".layer").children];
  setClass(node, "lane", lane.borrowers && "borrowers");
  setText(title, lane.title);
  showAll(bars, lane.bars, () => element("div"), drawBar);
  showAll(strips, lane.strips ?? [], () => Object.assign(element("div"), { tabIndex: -1 }), drawStrip);
}

function drawBand(node, band) {
  setClass(node, "band", band.look, band.chosen && "chosen");
  position(node, band, 0);
  if (band.step) node.style.backgroundSize = `${band.step}px 100%`;
}

function makeGroup() {
  return element("div", "group",
    element("div", "who", element("div", "name"), element("div", "about")),
    element("div", "lanes", element("div", "backdrop", element("div", "layer")), element("div")));
}

function drawGroup(node, group) {
  const [[name, about], [backdrop, lanes]] = [...node.children].map((half) => half.children);
  const makeLane = () => element("div", "", element("span", "slot"), element("div", "track", element("div", "layer", element("div"), element("div"))));
  setText(name, group.name);
  setClass(name, "name", group.chosen && "chosen");
  setText(about, group.about);
  setClass(about, "about", group.bad && "bad");
  showAll(backdrop.firstChild, group.bands, () => element("div"), drawBand);
  showAll(lanes, group.lanes, makeLane, drawLane);
}

function drawLegend(roles) {
  const marks = { "self-review": "not independent", failed: "failed call", "cut-off": "cut off", out: "out", gap: "not known" };
  const entries = [
    ...roles.map((role) => ({ key: `role ${role}`, look: "role", text: role })),
    ...Object.entries(marks).map(([look, text]) => ({ key: look, look, text })),
  ];
  showAll(byId("legend"), entries, (entry) => element("li", "", element("i", `swatch ${entry.look}`), element("bdi")), (node, entry) => {
    if (entry.look === "role") paint(node.firstChild, entry.text);
    setText(node.lastChild, entry.text);
  });
}

function drawTimeline(frame) {
  const offered = Object.values(frame.source.status.executors).flatMap((executor) => executor.roles);
  const roles = [...new Set([...offered, ...frame.leases.map((lease) => lease.role)])].sort();
  assignColours(roles);
  drawLegend(roles);
  const { ticks, grid } = frame.ticks();
  showAll(byId("axis").firstChild, ticks, () => element("span", "tick"), (node, tick) => {
    node.style.left = `${tick.left.toFixed(1)}px`;
    setText(node, tick.text);
  });
  showAll(byId("groups"), frame.groups(grid), makeGroup, drawGroup);
  slideTimeline(frame.margin ? "translateX(0)" : "");
}

// The browser paints nothing anew for a transform, however many bars there are.
function slideTimeline(transform) {
  for (const { style } of document.querySelectorAll(".layer")) Object.assign(style, { transform, willChange: transform && "transform" });
}

function tipLines({ stretch, count, why }, source) {
  if (why) return [["not known", why]];
  if (count > 1) return [[`${stretch.mark}s`, `${whole(count)}, too short to draw apart: zoom in`]];
  return stretch ? facts(stretch, source) : [];
}

// `at` is the pointer, or the corner of the bar that has the focus.
function drawTip(source, item, at) {
  const tip = byId("tip");
  const lines = item ? tipLines(item, source) : [];
  tip.hidden = !lines.length;
  if (tip.hidden) return;
  const rows = lines.map((line) => ({ key: line[0], line }));
  showAll(tip.firstChild, rows, () => element("div", "", element("dt"), element("dd")), (node, row) => fill(node, row.line));
  const below = at.y + 16 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(8, Math.min(at.x + 12, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${below ? at.y + 16 : Math.max(8, at.y - tip.offsetHeight - 24)}px`;
}
