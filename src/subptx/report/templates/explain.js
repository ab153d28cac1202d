const LANE = 13, MARGIN = 56, CLOSE = 5, TICK = 70;  // in pixels
const UNITS = {
  fma: "#3d7fe0", imad: "#62c3ee", half: "#62c3ee", alu: "#2e9e5b", fp64: "#1fa5a5", xu: "#d9bd2b",
  lsu: "#8f5bd6", tensor: "#e0502f", wgmma: "#e0502f", uniform: "#92b83a",
};
const OTHER = "#8793a6";

const colour = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const dataIn = element => JSON.parse(element.querySelector("script").textContent);

function pen(canvas, width, height) {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

function drawTimeline(details) {
  const {warps, cycles, units} = dataIn(details), canvas = details.querySelector("canvas");
  if (!canvas.parentElement.clientWidth) return;  // its kernel is hidden
  const close = details.querySelector("input").checked;
  const scale = close ? CLOSE : (canvas.parentElement.clientWidth - MARGIN) / cycles.length;
  const width = MARGIN + scale * cycles.length, height = LANE * (warps + 2) + 4;
  const context = pen(canvas, width, height), causes = CAUSES.map(colour);
  Object.assign(canvas.style, {width: `${width}px`, height: `${height}px`});
  context.font = "11px sans-serif";
  context.fillStyle = OTHER;
  for (let lane = 0; lane <= warps; lane++) context.fillText(lane < warps ? `warp ${lane}` : "lost", 0, LANE * lane + 10);
  const tick = [20, 50, 100, 200, 500, 1000].find(step => step * scale >= TICK) ?? cycles.length;
  for (let cycle = 0; cycle < cycles.length; cycle += tick) context.fillText(`|${cycle}`, MARGIN + scale * cycle, height - 3);
  cycles.forEach(([warp, offset, cause], cycle) => {
    context.fillStyle = cause ? causes[cause] : UNITS[units[offset]] ?? OTHER;
    context.fillRect(MARGIN + scale * cycle, LANE * (cause ? warps : warp), close ? scale - 1 : 2 * scale, LANE - 2);
  });
  details.querySelector(".units").replaceChildren(...[...new Set(Object.values(units))].map(unit => {
    const entry = document.createElement("span"), swatch = document.createElement("i");
    swatch.style.background = UNITS[unit] ?? OTHER;
    entry.append(swatch, unit);
    return entry;
  }));

  const cycleAt = event => Math.max(0, Math.min(cycles.length - 1, Math.floor((event.offsetX - MARGIN) / scale)));
  const rowOf = cycle => document.getElementById(`${details.closest("article").id}-${cycles[cycle][1]}`);
  canvas.onclick = event => { location.hash = rowOf(cycleAt(event)).id; };
  canvas.onmousemove = event => {
    const cycle = cycleAt(event), [warp, , cause] = cycles[cycle], row = rowOf(cycle);
    const what = cause ? `lost to ${CAUSES[cause]} by` : `warp ${warp} issues`;
    const text = `${row.firstChild.textContent} ${row.querySelector("span").textContent}`;
    details.querySelector(".pointed").textContent = `Cycle ${cycle}: ${what} ${text}`;
  };
}

function drawOverview(code) {
  const rows = dataIn(code), canvas = code.querySelector("canvas");
  const width = canvas.clientWidth, height = canvas.clientHeight, context = pen(canvas, width, height);
  const step = width / rows.length;
  for (const [column, name, scale] of [[0, "pressure", canvas.dataset.registers], [1, "cost", 200]]) {
    context.fillStyle = colour(name);
    rows.forEach((row, index) => {
      context.fillRect(Math.floor(index * step), height, Math.ceil(step), -height * row[column] / scale);
    });
  }
  canvas.onclick = event => { location.hash = code.querySelectorAll(".row[id]")[Math.floor(event.offsetX / step)].id; };
}

function show(article) {
  for (const each of document.querySelectorAll("article")) each.hidden = each !== article;
  const code = article.querySelector(".code"), main = article.querySelector("details[open]");
  if (!code) return;
  drawOverview(code);
  article.querySelectorAll("details[open]").forEach(drawTimeline);
  const start = document.getElementById(`${article.id}-${main?.dataset.start}`), listing = code.querySelector(".listing");
  if (start && !location.hash.startsWith(`#${article.id}-`))
    listing.scrollTop += start.getBoundingClientRect().top - listing.getBoundingClientRect().top - 40;
}

for (const details of document.querySelectorAll("details")) {
  details.ontoggle = details.onchange = () => details.open && drawTimeline(details);
}
const choice = document.getElementById("choice"), articles = [...document.querySelectorAll("article")];
const linked = Math.max(0, articles.findIndex(article => location.hash.startsWith(`#${article.id}-`)));
if (choice) {
  choice.selectedIndex = linked;
  choice.onchange = () => show(articles[choice.selectedIndex]);
}
show(articles[linked]);
