// Draws the report's charts from the numbers in #data, again whenever their width changes.
"use strict";

const run = JSON.parse(document.getElementById("data").textContent);

// See series_write in series.h.
function unpack(rows) {
  return rows.map((row) => {
    const [first, last, mean, min, max, maxStep, count] =
      row.length === 2 ? [row[0], row[0], row[1], row[1], row[1], row[0], 1] : row;
    return { first, last, mean, min, max, maxStep, count, step: (first + last) / 2 };
  });
}
const series = Object.fromEntries(Object.entries(run.series).map(([name, rows]) => [name, unpack(rows)]));

function add(parent, tag, attributes = {}, text = "") {
  const drawn = tag === "svg" || parent instanceof SVGElement;
  const child = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  child.textContent = text;
  return parent.appendChild(child);
}

const paint = (name) => `var(--${name})`;

function addKey(parent, tag, colour, text) {
  const key = add(parent, tag);
  add(key, "i", { style: `background:${paint(colour)}` });
  key.append(text);
}

// Numbers

function plain(value, digits = 4) {
  const rounded = Number(value.toPrecision(digits)), size = Math.abs(rounded);
  return size !== 0 && (size < 1e-3 || size >= 1e6) ? rounded.toExponential().replace("+", "") : String(rounded);
}

function scaled(value, base, units) {
  let unit = 0;
  for (; Math.abs(value) >= base && unit < units.length - 1; unit++) value /= base;
  return value === 0 ? "0" : plain(value) + units[unit];
}
const short = (value) => scaled(value, 1000, ["", "k", "M", "G", "T", "P", "E"]);
const bytes = (value) => scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
const seconds = (value) => scaled(value * 1e6, 1000, [" µs", " ms", " s"]);
const percent = (value) => `${plain(100 * value, 3)}%`;
const whole = (value) => value.toLocaleString("en");

// Axes

function evenTicks(low, high, wanted, minGap = 0) {
  const rough = Math.max((high - low) / wanted, minGap), power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.floor(low / gap), count = Math.ceil(high / gap) - first + 1;
  return count > 1 && count < 50 ? Array.from({ length: count }, (_, i) => (first + i) * gap) : [low, high];
}

function linearAxis(low, high, { fromZero, binary }) {
  if (fromZero) low = Math.min(low, 0);
  if (high - low <= 1e-4 * Math.abs(high)) {
    const margin = 0.1 * Math.abs(high) || 1;
    [low, high] = [low === 0 ? 0 : low - margin, high + margin];
  }
  const unit = binary && high > 1 ? 1024 ** Math.floor(Math.log2(high) / 10) : 1;
  const ticks = evenTicks(low / unit, high / unit, 5).map((tick) => tick * unit);
  return { ticks, place: (value) => (value / 2 - ticks[0] / 2) / (ticks.at(-1) / 2 - ticks[0] / 2) };
}

function logAxis(low, high) {
  const [from, to] = [Math.log10(low) - 0.03, Math.log10(high) + 0.03], decades = to - from;
  const factors = decades > 2.5 ? [1] : [1, 2, 5];
  let ticks = [];
  for (let power = Math.floor(from); power <= to; power += Math.ceil(decades / 6))
    ticks.push(...factors.map((factor) => factor * 10 ** power));
  if (decades < 1) ticks = evenTicks(low, high * 1.001, 5);
  const place = (value) => (Math.log10(Math.max(value, low)) - from) / decades;
  return { ticks: ticks.filter((tick) => Math.log10(tick) >= from && Math.log10(tick) <= to), place };
}

// Draws the axes, and returns the functions that place a step and a value. `right`, if given, formats the ticks of a second axis.
function frame(holder, height, axis, format, right) {
  const width = holder.clientWidth, room = (words) => 12 + 6.4 * Math.max(3, ...axis.ticks.map((tick) => words(tick).length));
  const [left, end, top, bottom] = [Math.max(44, room(format)), width - (right ? room(right) : 12), 10, height - 22];
  const label = holder.closest("section").querySelector("h2").textContent;
  const svg = add(holder, "svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${label}, by step` });
  const x = (step) => left + ((end - left) * step) / run.step;
  const y = (value) => bottom - (bottom - top) * Math.min(1, axis.place(value));
  for (const tick of axis.ticks) {
    add(svg, "path", { d: `M${left} ${y(tick)}H${end}`, stroke: paint("rule") });
    add(svg, "text", { x: left - 7, y: y(tick) + 4, "text-anchor": "end" }, format(tick));
    if (right) add(svg, "text", { x: end + 7, y: y(tick) + 4 }, right(tick));
  }
  for (const step of evenTicks(0, run.step, Math.max(3, width / 110), 1).filter((tick) => tick <= run.step))
    add(svg, "text", { x: x(step), y: height - 4, "text-anchor": "middle" }, step ? short(step) : "step");
  return { holder, svg, x, y, left, end, top, bottom };
}

// Lines and markers

const through = (points) => points.map(([x, y]) => `${x.toFixed(1)} ${y.toFixed(1)}`).join("L");

function drawLine({ svg, x, y, left, end }, bins, colour, dotted) {
  const edge = (key) => bins.map((bin) => [x(bin.step), y(bin[key])]);
  const style = { stroke: paint(colour), "stroke-linejoin": "round" };
  // The band has an outline, so that a spike one step wide is still a pixel wide.
  if (bins.some((bin) => bin.count > 1))
    add(svg, "path", { ...style, d: `M${through([...edge("max"), ...edge("min").reverse()])}Z`,
                       fill: paint(colour), "fill-opacity": 0.15, "stroke-opacity": 0.45 });
  add(svg, "path", { ...style, d: `M${through(edge("mean"))}`, fill: "none", "stroke-width": 1.5 });
  if (bins.length <= (dotted ? (end - left) / 20 : 12))
    for (const [cx, cy] of edge("mean")) add(svg, "circle", { cx, cy, r: 3, fill: paint(colour) });
}

function drawLevel({ svg, y, left, end }, value, text) {
  add(svg, "path", { d: `M${left} ${y(value)}H${end}`, stroke: paint("quiet"), "stroke-dasharray": "4 4" });
  add(svg, "text", { x: end - 2, y: y(value) + (y(value) < 24 ? 13 : -5), "text-anchor": "end" }, text);
}

const eventColours = { skipped: "bad", recovered: "caution", resumed: "good" };

function drawEvents({ svg, x, top, bottom }, legend) {
  for (const [name, colour] of Object.entries(eventColours)) {
    if (series[name].length === 0) continue;
    const tall = name === "resumed" && series[name].length <= 20;
    const d = series[name].map((bin) => `M${x(bin.first)} ${bottom}V${tall ? top : bottom - 9}`).join("");
    add(svg, "path", { d, stroke: paint(colour), "stroke-width": tall ? 1 : 2, "stroke-dasharray": tall ? "3 3" : "none" });
    if (legend) addKey(legend, "span", colour, name);
  }
}

const nearest = (bins, step) =>
  bins.reduce((best, bin) => (Math.abs(bin.step - step) < Math.abs(best.step - step) ? bin : best));

// `describe` adds lines to the tip for the bin under the pointer.
function follow({ holder, svg, x, left, end, top, bottom }, bins, describe) {
  const cursor = add(svg, "path", { stroke: paint("quiet") }), tip = add(holder, "div", { class: "tip", hidden: "" });
  svg.onpointermove = svg.onpointerdown = (event) => {
    const at = event.clientX - svg.getBoundingClientRect().left;
    const bin = nearest(bins, (run.step * (at - left)) / (end - left)), place = x(bin.step);
    cursor.setAttribute("d", `M${place} ${top}V${bottom}`);
    tip.replaceChildren();
    add(tip, "strong", {}, bin.count > 1 ? `Steps ${whole(bin.first)} to ${whole(bin.last)}` : `Step ${whole(bin.first)}`);
    describe(tip, bin);
    tip.hidden = false;
    const beside = place > (left + end) / 2 ? place - 10 - tip.offsetWidth : place + 10;
    tip.style.left = `${Math.max(0, Math.min(beside, holder.clientWidth - tip.offsetWidth))}px`;
  };
  svg.onpointerleave = () => {
    tip.hidden = true;
    cursor.removeAttribute("d");
  };
}

// Charts

// The right axis is MFU if the run kept to one peak, and otherwise the model's FLOP/s.
function speedChart() {
  const flops = (speed) => `${scaled(Number((speed * run.flops_per_token).toPrecision(3)), 1000, [" ", " k", " M", " G", " T", " P", " E"])}FLOP/s`;
  const mfus = series.mfu, speeds = series.tokens_per_s;
  const ratio = mfus.length === speeds.length && mfus.length > 0 ? mfus[0].mean / speeds[0].mean : NaN;
  const steady = ratio > 0 && mfus.every((mfu, i) => Math.abs(mfu.mean - ratio * speeds[i].mean) <= 1e-3 * mfu.mean);
  const describe = (tip, bin) => {
    if (run.flops_per_token > 0) add(tip, "div", {}, flops(bin.mean));
    const mfu = mfus.find((other) => other.first <= bin.last && other.last >= bin.first);
    if (mfu) add(tip, "div", {}, `MFU ${percent(mfu.mean)}`);
  };
  let right = null;
  if (steady) right = (speed) => percent(ratio * speed);
  else if (run.flops_per_token > 0) right = (speed) => (speed ? flops(speed) : "0");
  return { name: `${run.unit}s/s`, format: short, fromZero: true, right, describe };
}

const charts = {
  loss: { name: "training", format: plain, height: 300, switches: ["log", "zoom"], second: series.val_loss, hasLegend: true },
  grad_norm: { name: "norm", format: plain, fromZero: true, switches: ["log", "zoom"], level: [run.clip, "clip"] },
  lr: { name: "rate", format: (value) => (value ? Number(value.toPrecision(4)).toExponential() : "0"), fromZero: true },
  tokens_per_s: speedChart(),
  peak_bytes: { name: "peak", format: bytes, fromZero: true, binary: true, level: [run.memory_limit, "limit"] },
};

function drawMetric(holder, chart) {
  const bins = series[holder.dataset.chart], second = chart.second ?? [], all = [...bins, ...second];
  const [level, levelName] = chart.level ?? [];
  const low = Math.min(...all.map((bin) => bin.min));
  let high = Math.max(...all.map((bin) => bin.max));
  const ranked = (key, share) => all.map((bin) => bin[key]).sort((a, b) => a - b)[Math.floor(share * all.length)];
  const floor = Math.min(...all.flatMap((bin) => [bin.min, bin.max]).filter((value) => value > 0));
  chart.log ??= Boolean(chart.switches) && floor < Infinity && high > 12 * ranked("mean", 0.5);
  // Zooming cuts off the first fall and the spikes.
  if (chart.zoom) high = ranked("max", 0.9);
  const isLog = chart.log && high > 0, showsLevel = level > 0 && level <= 2 * high && (!isLog || level >= floor);
  if (showsLevel) high = Math.max(high, level);
  const axis = isLog ? logAxis(floor, high) : linearAxis(low, high, chart);

  const legend = chart.hasLegend && add(holder, "div", { class: "legend" });
  const plot = frame(holder, holder.clientWidth > 600 ? chart.height ?? 210 : 210, axis, chart.format, chart.right);
  if (legend) addKey(legend, "span", "line", chart.name);
  if (legend && second.length > 0) addKey(legend, "span", "second", "validation");
  drawEvents(plot, legend);
  if (bins.length > 0) drawLine(plot, bins, "line");
  if (second.length > 0) drawLine(plot, second, "second", true);
  if (showsLevel) drawLevel(plot, level, levelName);
  follow(plot, bins.length > 0 ? bins : second, (tip, bin) => {
    if (bins.length > 0) addKey(tip, "div", "line", `${chart.name} ${chart.format(bin.mean)}`);
    if (bin.min < bin.max)
      add(tip, "div", { class: "quiet" }, `highest ${chart.format(bin.max)}, at step ${whole(bin.maxStep)}`);
    const other = second.length > 0 && nearest(second, bin.step);
    if (other) addKey(tip, "div", "second", `validation ${chart.format(other.mean)}, at step ${whole(other.last)}`);
    chart.describe?.(tip, bin);
  });
}

// Stacked columns, few enough to tell apart.
function drawPhases(holder) {
  const names = [...document.querySelectorAll("[data-phase]")].map((row) => row.dataset.phase);
  const bins = series[names[0]], each = Math.ceil(bins.length / (holder.clientWidth / 7)), columns = [];
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  for (let i = 0; i < bins.length; i += each) {
    const parts = bins.slice(i, i + each), count = sum(parts.map((part) => part.count));
    const means = names.map((name) => sum(series[name].slice(i, i + each).map((part) => part.mean * part.count)) / count);
    const [first, last] = [parts[0].first, parts.at(-1).last];
    columns.push({ first, last, count, means, step: (first - 1 + last) / 2 });
  }
  // A save or a validation may dwarf its step, and is then cut off at the top.
  const totals = columns.map((column) => sum(column.means)).sort((a, b) => a - b);
  const high = Math.min(totals.at(-1), 3 * totals[totals.length >> 1] || Infinity);
  const plot = frame(holder, 210, linearAxis(0, high, { fromZero: true }), seconds), { x, y } = plot;
  names.forEach((name, index) => {
    const d = columns.map(({ first, last, means }) => {
      const below = sum(means.slice(0, index));
      return `M${x(first - 1)} ${y(below)}H${Math.max(x(first - 1) + 1, x(last) - 1)}V${y(below + means[index])}H${x(first - 1)}Z`;
    });
    add(plot.svg, "path", { d: d.join(""), fill: paint(name) });
  });
  follow(plot, columns, (tip, { means }) => {
    for (const [i, name] of names.entries()) if (means[i] > 0) addKey(tip, "div", name, `${name} ${seconds(means[i])}`);
  });
}

function drawStrips(table) {
  const means = unpack(JSON.parse(table.dataset.shares)), start = means[0].first - 1, darkest = 0.3;
  for (const cell of table.querySelectorAll("td.strip")) {
    const svg = add(cell, "svg", { viewBox: `0 0 1000 1`, preserveAspectRatio: "none", "shape-rendering": "crispEdges" });
    const x = (step) => (1000 * (step - start)) / (means.at(-1).last - start);
    unpack(JSON.parse(cell.dataset.shares)).forEach((own, i) => {
      const from = x(means[i - 1]?.last ?? start), lead = Math.max(0, (means[i]?.mean ?? 0) - own.mean);
      const rectangle = add(svg, "rect", { x: from, width: Math.max(0, x(own.last) - from), height: 1, fill: paint("second"),
                                     "fill-opacity": Math.min(1, lead / darkest) });
      add(rectangle, "title", {}, `Steps ${whole(own.first)} to ${whole(own.last)}: waiting for ${percent(own.mean)}`);
    });
  }
}

for (const holder of document.querySelectorAll(".chart")) {
  const chart = charts[holder.dataset.chart];
  const bar = chart?.switches && add(holder.closest("section"), "div", { class: "switches" });
  const buttons = (chart?.switches ?? []).map((name) => add(bar, "button", {}, name));
  let width;
  const draw = () => {
    width = holder.clientWidth;
    holder.replaceChildren();
    if (width === 0) return;
    if (chart) drawMetric(holder, chart);
    else drawPhases(holder);
    for (const button of buttons) button.setAttribute("aria-pressed", Boolean(chart[button.textContent]));
  };
  for (const button of buttons)
    button.onclick = () => {
      chart[button.textContent] = !chart[button.textContent];
      draw();
    };
  draw();
  const drawIfResized = () => {
    if (width !== holder.clientWidth) draw();
  };
  new ResizeObserver(() => requestAnimationFrame(drawIfResized)).observe(holder);
}
document.querySelectorAll(".ranks").forEach(drawStrips);
for (const box of document.querySelectorAll(".filters input"))
  box.onchange = () => document.querySelectorAll(`.events tr.${box.value}`).forEach((row) => (row.hidden = !box.checked));
