const LANE = 13, CLOSE = 5, TICK = 70;  // in pixels
// For the units of the instructions that issue. None is the colour of a cause.
const UNITS = ["#1b4f9c", "#6e7b8f", "#0b6b5d", "#a9c4e8", "#5a3d8a", "#b8c9a3", "#7a6a1f", "#d9b8cf", "#27343f",
  "#e3cfa8", "#8a3b52", "#9ad6cf", "#4d5a22", "#c2c2c2"];

const colour = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const dataIn = element => element.data ??= JSON.parse(element.querySelector("script").textContent);
const element = (name, ...children) => { const made = document.createElement(name); made.append(...children); return made; };

// Which of so many equal parts of a canvas the pointer is in, at the size that the canvas has now.
function partAt(event, count) {
  const box = event.currentTarget.getBoundingClientRect();
  return Math.max(0, Math.min(count - 1, Math.floor((event.clientX - box.left) / box.width * count)));
}

function pen(canvas, width, height) {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

function keyOf(title, colours) {
  const entries = [...colours].map(([name, value]) => {
    const swatch = element("i");
    swatch.style.background = value;
    return element("span", swatch, name);
  });
  return entries.length ? [element("b", title), ...entries.flatMap(entry => [" ", entry]), element("br")] : [];
}

function drawTimeline(details) {
  const {warps, cycles, units} = dataIn(details), canvas = details.querySelector("canvas");
  if (!details.open || !canvas.parentElement.clientWidth || !cycles.length) return;
  const close = document.body.classList.contains("close");
  const scale = close ? CLOSE : canvas.parentElement.clientWidth / cycles.length;
  const width = scale * cycles.length, height = LANE * (warps + 2) + 4, context = pen(canvas, width, height);
  Object.assign(canvas.style, {width: `${width}px`, height: `${height}px`});
  context.font = "11px sans-serif";
  context.fillStyle = colour("issue");
  const tick = [20, 50, 100, 200, 500, 1000].find(step => step * scale >= TICK) ?? cycles.length;
  for (let cycle = 0; cycle < cycles.length; cycle += tick) context.fillText(`|${cycle}`, scale * cycle, height - 3);
  const issued = new Map, lost = new Map;
  cycles.forEach(([warp, offset, cause], cycle) => {
    const [colours, name] = cause ? [lost, CAUSES[cause]] : [issued, units[offset]];
    if (!colours.has(name)) colours.set(name, cause ? colour(name) : UNITS[issued.size % UNITS.length]);
    context.fillStyle = colours.get(name);
    context.fillRect(scale * cycle, LANE * (cause ? warps : warp), close ? scale - 1 : 2 * scale, LANE - 2);
  });
  details.querySelector(".units").replaceChildren(...keyOf("Issued to", issued), ...keyOf("Lost to", lost));

  const rowOf = cycle => document.getElementById(`${details.closest("article").id}-${cycles[cycle][1]}`);
  canvas.onclick = event => address.write(rowOf(partAt(event, cycles.length)).id);
  canvas.onmousemove = event => {
    const cycle = partAt(event, cycles.length), [warp, , cause] = cycles[cycle], row = rowOf(cycle);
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
  canvas.onclick = event => address.write(code.querySelectorAll(".row[id]")[partAt(event, rows.length)].id);
}

function draw() {
  const article = document.querySelector("article:not([hidden])");
  article.querySelectorAll(".code").forEach(drawOverview);
  article.querySelectorAll("details.loop").forEach(drawTimeline);
}

// Rows out of sight have no size yet, so those around the one that is wanted are laid out first.
function scrollToRow(row) {
  const listing = row.closest(".listing"), part = row.closest("section");
  for (const each of [part.previousElementSibling, part, part.nextElementSibling]) each?.classList.add("seen");
  listing.scrollTop += row.getBoundingClientRect().top - listing.getBoundingClientRect().top - 60;
}

const choice = document.getElementById("choice"), articles = [...document.querySelectorAll("article")];
if (choice) choice.onchange = () => address.write(articles[choice.selectedIndex].id);
for (const details of document.querySelectorAll("details")) details.ontoggle = draw;
addEventListener("resize", draw);
address.follow((place, options, hasMoved) => {
  const article = articles.find(each => each.id === place.split("-")[0]) ?? articles[0];
  for (const each of articles) each.hidden = each !== article;
  if (choice) choice.selectedIndex = articles.indexOf(article);
  const target = document.getElementById(place)?.closest(".row");
  document.querySelector(".row.target")?.classList.remove("target");
  target?.classList.add("target");
  draw();
  const row = target ?? document.getElementById(`${article.id}-${article.dataset.start}`);
  if (row && hasMoved) {
    scrollToRow(row);
    if (target) target.closest(".code").scrollIntoView({block: "nearest"});
  }
});
