// A chart is a caption, traces and a layout. A point's `customdata` is what a click on it searches for.

const [BLUE, GREY, ORANGE] = ["#2563c9", "#c3cad5", "#e08a1e"];
const PALETTE = [BLUE, ORANGE, "#1a9a77", "#b8489a", "#6b5bd2", "#7a8594"];
const MAX_BARS = 12;
const MAX_LABEL_CHARS = 58;
// SVG stays quick up to a few thousand points, and unlike WebGL it works on every machine.
const MAX_CURVE_POINTS = 400;
const MAX_CLOUD_POINTS = 2500;
const CELLS_PER_DECADE = 8;
// Libraries' databases hold a few impossible times, which must not set a ceiling.
const CEILING_QUANTILE = 0.999;

// Plotly reads tags and entities in any text.
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const lines = (...texts) => texts.filter(Boolean).map(literal).join("<br>");
const shortened = (text) => (text.length > MAX_LABEL_CHARS ? `${text.slice(0, MAX_LABEL_CHARS - 1)}…` : text);
const firstOf = (all, noun) => (all.length > MAX_BARS ? ` The first ${MAX_BARS} of ${plural(all.length, noun)}.` : "");

// A series has a name, a colour and a function from an item to its value. Later ones are drawn over earlier ones.
function bars(all, { label, search, text, series, xaxis }) {
  const items = all.slice(0, MAX_BARS);
  const y = range(items.length);
  const traces = series.map(({ name, color, value }, index) => ({
    type: "bar", orientation: "h", name, y, x: items.map(value), marker: { color }, customdata: items.map(search),
    text: items.map((item) => (index ? "" : literal(text(item)))), textposition: "outside", cliponaxis: false,
    constraintext: "none", hovertext: items.map((item) => lines(label(item), text(item))),
  }));
  const ticktext = items.map((item) => literal(shortened(label(item))));
  const yaxis = { tickvals: y, ticktext, range: [Math.max(items.length, 3) - 0.5, -0.5], ticklabelstandoff: 6 };
  const [bargap, margin] = [items.length < 6 ? 0.55 : 0.3, { r: 64 }];
  const layout = { barmode: "overlay", bargap, margin, xaxis, yaxis: { ...yaxis, showgrid: false } };
  return { traces: items.length ? traces : [], layout };
}

function winsChart({ summary }) {
  const winners = summary.solvers.filter((solver) => solver.wins);
  const series = [{ color: BLUE, value: (solver) => solver.wins }];
  const text = (solver) => count(solver.wins);
  const label = (solver) => solver.solver;
  const xaxis = { title: { text: "Problems won" }, ...(winners[0]?.wins < 8 && { dtick: 1 }) };
  return {
    caption: `The problems on which each solver ranks first.${firstOf(winners, "winning solver")}`,
    ...bars(winners, { label, search: label, text, series, xaxis }),
  };
}

function worthChart({ summary }) {
  const winners = sortedBy(summary.solvers.filter((solver) => solver.wins), (solver) => solver.extra_share, true);
  const text = (solver) => `+${percent(solver.extra_share)}${solver.only_solver ? "*" : ""}`;
  const series = [{ color: ORANGE, value: (solver) => solver.extra_share }];
  const label = (solver) => solver.solver;
  const xaxis = { title: { text: "Time added without it" }, tickformat: ".0%", rangemode: "nonnegative" };
  const alone = winners.slice(0, MAX_BARS).some((solver) => solver.only_solver);
  return {
    caption: "How much the total time would grow if the solver's wins went to the next fastest solver."
      + (alone ? " * Some problems would also lose their only solver: see Solvers below." : ""),
    ...bars(winners, { label, search: label, text, series, xaxis }),
  };
}

// Bars for groups of rows. A row without a default counts with its winner's time on both sides.
function timeBars(selection, groups) {
  const { total_ms, compared } = selection.summary;
  const spent = (group) => sum(group.rows, selection.spentMs);
  const before = (group) => sum(group.rows, (row) => selection.defaultSpentMs(row) || selection.spentMs(row));
  const [unit, unitMs] = total_ms > 1e4 ? ["s", 1e3] : ["ms", 1];
  const series = [
    ...(compared ? [{ name: "Default", color: GREY, value: (group) => before(group) / unitMs }] : []),
    { name: "Winner", color: BLUE, value: (group) => spent(group) / unitMs },
  ];
  return bars(sortedBy(groups, spent, true), {
    label: (group) => group.label, search: (group) => group.search, text: (group) => percent(spent(group) / total_ms),
    series, xaxis: { title: { text: `Calls × time, in ${unit}` } },
  });
}

function heaviestChart(selection) {
  const { races, solved, spentMs, name } = selection;
  const rows = sortedBy(solved, spentMs, true).slice(0, MAX_BARS);
  return {
    caption: `The heaviest problems, with their share of the tuned time.${firstOf(solved, "problem")}`,
    ...timeBars(selection, rows.map((row) => ({ label: name(row), search: races.problem_id.at(row), rows: [row] }))),
  };
}

function operationsChart(selection) {
  const { op, dtype } = selection.races;
  const kind = (row) => op.codes[row] * dtype.labels.length + dtype.codes[row];
  const kinds = [...groupedBy(selection.solved, kind).values()];
  const groups = kinds.map((rows) => ({ rows, label: `${op.at(rows[0])} ${dtype.at(rows[0])}` }));
  return {
    caption: `The same time, by operation and data type.${firstOf(groups, "kind")}`,
    ...timeBars(selection, groups.map((group) => ({ ...group, search: group.label }))),
  };
}

function logAxis(text, values) {
  const [low, high] = extent(values);
  const ticks = { dtick: high / low < 1e3 ? "D2" : 1, exponentformat: "SI extended", minorloglabels: "complete" };
  return { type: "log", title: { text, standoff: 12 }, ...ticks };
}

function points(selection, rows, value) {
  const { best_solver, best_ms, problem_id } = selection.races;
  const winner = (row) => `${best_solver.at(row)}, ${duration(best_ms[row])}`;
  return {
    type: "scatter", mode: "markers", customdata: rows.map((row) => problem_id.at(row)),
    hovertext: rows.map((row) => lines(selection.name(row), winner(row), value(row))),
  };
}

function gainsChart(selection) {
  const { compared } = selection.summary;
  const ratio = compared ? selection.gain : selection.lead;
  const ranked = sortedBy(selection.solved.filter((row) => known(ratio(row))), ratio, true);
  const shown = Math.min(ranked.length, MAX_CURVE_POINTS);
  const places = range(shown).map((i) => Math.round((i * (ranked.length - 1)) / Math.max(1, shown - 1)));
  const rows = places.map((place) => ranked[place]);
  const trace = {
    ...points(selection, rows, (row) => times(ratio(row))), x: places.map((place) => place + 1), y: rows.map(ratio),
    mode: "lines+markers", line: { color: GREY }, marker: { color: BLUE, size: shown > 100 ? 4 : 8 },
  };
  const what = compared
    ? "The default's time over the winner's, from the same race."
    : "No default was timed, so this is the winner's lead over the next solver.";
  const middle = [ranked[(ranked.length - 1) >> 1], ranked[ranked.length >> 1]];
  const median = ranked.length ? ` The median is ${times(sum(middle, ratio) / 2)}.` : "";
  const thinned = shown < ranked.length ? ` Of ${count(ranked.length)} ranks, ${shown} are drawn.` : "";
  const wide = ratio(ranked[0]) > 20;
  return {
    caption: what + median + thinned,
    traces: shown ? [trace] : [],
    layout: {
      xaxis: { title: { text: "Problems, largest first" }, ...(shown < 8 && { dtick: 1 }) },
      yaxis: {
        title: { text: compared ? "Gain" : "Lead", standoff: 12 }, ticksuffix: "x",
        ...(wide && { type: "log", dtick: 1, tickformat: ",~r" }),
      },
      shapes: [{ type: "line", xref: "paper", x0: 0, x1: 1, y0: 1, y1: 1, line: { color: GREY, dash: "dot" } }],
    },
  };
}

function ceiling(rows, value) {
  return new Float64Array(rows.map(value)).sort()[Math.ceil(CEILING_QUANTILE * rows.length) - 1];
}

function rooflineChart(selection) {
  const { races, flopsPerS, bytesPerS, summary } = selection;
  const intensity = (row) => races.flops[row] / races.bytes[row];
  const rows = selection.solved.filter((row) => races.flops[row] > 0 && races.bytes[row] > 0);
  const bandwidth = ceiling(rows, bytesPerS);
  const byType = [...groupedBy(rows, (row) => races.dtype.at(row))].sort((a, b) => b[1].length - a[1].length);
  const thin = rows.length > MAX_CLOUD_POINTS;
  const step = (value) => Math.round(CELLS_PER_DECADE * Math.log10(value));
  const cell = (row) => 1000 * step(intensity(row)) + step(flopsPerS(row));
  const [left, right] = extent(rows.map(intensity));

  const layers = byType.map(([dtype, own], index) => {
    const color = PALETTE[index % PALETTE.length];
    const shown = thin ? [...new Map(own.map((row) => [cell(row), row])).values()] : own;
    const top = ceiling(own, flopsPerS);
    const ridge = top / bandwidth;
    const x = [Math.min(left, ridge) / 2, ridge, 2 * Math.max(right, ridge)];
    const cloud = {
      ...points(selection, shown, (row) => `${flopRate(flopsPerS(row))}, ${byteRate(bytesPerS(row))}`),
      name: literal(`${dtype}: ${flopRate(top)}`), legendgroup: String(index), x: shown.map(intensity),
      y: shown.map(flopsPerS), marker: { color, size: thin ? 4 : 8, opacity: thin ? 0.45 : 0.8 },
    };
    const roof = {
      type: "scatter", mode: "lines", x, y: [x[0] * bandwidth, top, top], legendgroup: String(index),
      showlegend: false, hoverinfo: "skip", line: { color, dash: "dash", width: 1.5 },
    };
    return [cloud, roof];
  });
  const axis = (name, text) => logAxis(text, layers.flat().flatMap((trace) => trace[name]));
  const legend = { x: 1, xanchor: "right", y: 0, yanchor: "bottom", bgcolor: "#ffffffb0", tracegroupgap: 0 };
  const what = summary.synthetic ? "made-up times" : "winners";
  return {
    caption: `The dashed ceilings are not the device's peaks, but the most that these ${what} reach`
      + (rows.length ? ` (${byteRate(bandwidth)})` : "")
      + (rows.length >= 1 / (1 - CEILING_QUANTILE) ? ", leaving out the top 0.1%." : ".")
      + (thin ? " One point stands for its close neighbours." : ""),
    traces: [...layers.map(([cloud]) => cloud), ...layers.map(([, roof]) => roof)],
    layout: {
      xaxis: axis("x", "FLOP per byte"), yaxis: axis("y", "FLOP/s"),
      showlegend: true, legend: { ...legend, itemsizing: "constant" },
    },
  };
}

const CHARTS = {
  wins: winsChart, worth: worthChart, gains: gainsChart, roofline: rooflineChart, heaviest: heaviestChart,
  operations: operationsChart,
};

async function drawChart(node, { caption, traces, layout }, onPick) {
  node.previousElementSibling.textContent = caption;
  const axis = { automargin: true, gridcolor: "#edf0f4", zeroline: false, visible: traces.length > 0 };
  const nothing = { text: "Nothing to draw", xref: "paper", yref: "paper", showarrow: false };
  await Plotly.newPlot(node, traces.map((trace) => ({ hoverinfo: "text", ...trace })), {
    height: 330, font: { family: getComputedStyle(node).fontFamily, size: 12, color: "#39434f" }, hovermode: "closest",
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    ...layout,
    ...(!traces.length && { annotations: [nothing], shapes: [] }),
    margin: { l: 8, r: 8, t: 8, b: 8, ...layout.margin },
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  }, { displayModeBar: false, responsive: true });
  node.on("plotly_click", (event) => onPick(event.points[0].customdata));
}
