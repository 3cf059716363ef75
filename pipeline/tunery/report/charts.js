// The charts. Each is a function from a Selection to a caption, and to Plotly's traces and layout.
// A point's `customdata` is the text that a click on it searches for.

const BLUE = "#2563c9";
const GREY = "#c3cad5";
const ORANGE = "#e08a1e";
const PALETTE = [BLUE, ORANGE, "#1a9a77", "#b8489a", "#6b5bd2", "#7a8594"];

const MAX_BARS = 12;
const MAX_LABEL_CHARS = 58;
// On an axis that counts to less than this, Plotly would put ticks at fractions.
const FEW_TICKS = 8;
// The charts are SVG, which unlike WebGL works on every machine, but stays quick only up to a few thousand points.
const MAX_CURVE_POINTS = 400;
const MAX_CLOUD_POINTS = 2500;
// A larger cloud is thinned to one point in each cell of a logarithmic grid.
const CELLS_PER_DECADE = 8;
// Libraries' databases hold a few impossible times, which must not set a ceiling of the roofline.
const CEILING_QUANTILE = 0.999;

// Plotly reads tags and entities in any text, so every text of a user's goes through this.
function escapeMarkup(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function hoverText(...lines) {
  return lines.filter(Boolean).map(escapeMarkup).join("<br>");
}

function shortened(text) {
  if (text.length <= MAX_LABEL_CHARS) {
    return text;
  }
  return `${text.slice(0, MAX_LABEL_CHARS - 1)}…`;
}

// A sentence to add to a caption if there are more items than bars.
function omissionNote(items, noun) {
  if (items.length <= MAX_BARS) {
    return "";
  }
  return ` The first ${MAX_BARS} of ${plural(items.length, noun)}.`;
}

// Horizontal bars for the first items. `labelOf`, `searchOf` and `textOf` give an item's label on the axis, what a
// click searches for, and the text beside its bar. Each of `series` has a `name`, a `color` and a function `getValue`.
// Later series are drawn over earlier ones.
function bars(allItems, { labelOf, searchOf, textOf, series, xaxis }) {
  const items = allItems.slice(0, MAX_BARS);
  const positions = range(items.length);
  const traces = series.map(({ name, color, getValue }, index) => ({
    type: "bar",
    orientation: "h",
    name,
    x: items.map(getValue),
    y: positions,
    marker: { color },
    customdata: items.map(searchOf),
    text: items.map((item) => (index === 0 ? escapeMarkup(textOf(item)) : "")),
    textposition: "outside",
    cliponaxis: false,
    constraintext: "none",
    hovertext: items.map((item) => hoverText(labelOf(item), textOf(item))),
  }));
  // With room for at least three bars, a single one does not fill the chart.
  const slots = Math.max(items.length, 3);
  const layout = {
    barmode: "overlay",
    bargap: items.length < 6 ? 0.55 : 0.3,
    margin: { r: 64 },
    xaxis,
    yaxis: {
      tickvals: positions,
      ticktext: items.map((item) => escapeMarkup(shortened(labelOf(item)))),
      range: [slots - 0.5, -0.5], // from the top down
      ticklabelstandoff: 6,
      showgrid: false,
    },
  };
  return { traces: items.length > 0 ? traces : [], layout };
}

// They come with the most wins first.
function winningSolvers(summary) {
  return summary.solvers.filter((solver) => solver.wins > 0);
}

function solverBars(solvers, { color, getValue, textOf, xaxis }) {
  const nameOf = (solver) => solver.solver;
  return bars(solvers, { labelOf: nameOf, searchOf: nameOf, textOf, series: [{ color, getValue }], xaxis });
}

function winsChart({ summary }) {
  const winners = winningSolvers(summary);
  const xaxis = { title: { text: "Problems won" } };
  if (winners.length > 0 && winners[0].wins < FEW_TICKS) {
    xaxis.dtick = 1;
  }
  const { traces, layout } = solverBars(winners, {
    color: BLUE,
    getValue: (solver) => solver.wins,
    textOf: (solver) => formatCount(solver.wins),
    xaxis,
  });
  const caption = `The problems on which each solver ranks first.${omissionNote(winners, "winning solver")}`;
  return { caption, traces, layout };
}

function worthChart({ summary }) {
  const winners = largestFirst(winningSolvers(summary), (solver) => solver.extra_share);
  const { traces, layout } = solverBars(winners, {
    color: ORANGE,
    getValue: (solver) => solver.extra_share,
    textOf: (solver) => `+${formatPercent(solver.extra_share)}${solver.only_solver ? "*" : ""}`,
    xaxis: { title: { text: "Time added without it" }, tickformat: ".0%", rangemode: "nonnegative" },
  });
  let caption = "How much the total time would grow if the solver's wins went to the next fastest solver.";
  if (winners.slice(0, MAX_BARS).some((solver) => solver.only_solver)) {
    caption += " * Some problems would also lose their only solver: see Solvers below.";
  }
  return { caption, traces, layout };
}

// Bars of the time that groups of problems take. A group has `rows`, a `label` and a text to `search` for.
function timeBars(selection, groups) {
  const { summary, spentMs, defaultSpentMs } = selection;
  // A problem without a default counts with its winner's time on both sides.
  const untunedMs = (row) => defaultSpentMs(row) || spentMs(row);
  const winnersMs = (group) => sum(group.rows, spentMs);
  const defaultsMs = (group) => sum(group.rows, untunedMs);
  const unit = summary.total_ms > 1e4 ? { name: "s", ms: 1e3 } : { name: "ms", ms: 1 };

  const series = [];
  if (summary.compared > 0) {
    series.push({ name: "Default", color: GREY, getValue: (group) => defaultsMs(group) / unit.ms });
  }
  series.push({ name: "Winner", color: BLUE, getValue: (group) => winnersMs(group) / unit.ms });
  return bars(largestFirst(groups, winnersMs), {
    labelOf: (group) => group.label,
    searchOf: (group) => group.search,
    textOf: (group) => formatPercent(winnersMs(group) / summary.total_ms),
    series,
    xaxis: { title: { text: `Calls × time, in ${unit.name}` } },
  });
}

function heaviestChart(selection) {
  const { races, solvedRows, spentMs, name } = selection;
  const heaviest = largestFirst(solvedRows, spentMs).slice(0, MAX_BARS);
  const groups = heaviest.map((row) => ({ rows: [row], label: name(row), search: races.problem_id.at(row) }));
  const caption = `The heaviest problems, with their share of the tuned time.${omissionNote(solvedRows, "problem")}`;
  return { caption, ...timeBars(selection, groups) };
}

function operationsChart(selection) {
  const { op, dtype } = selection.races;
  // One number for each pair of an operation and a data type, which is quicker to group by than a text.
  const kindOf = (row) => op.codes[row] * dtype.labels.length + dtype.codes[row];
  const groups = groupedBy(selection.solvedRows, kindOf).map((rows) => {
    const label = `${op.at(rows[0])} ${dtype.at(rows[0])}`;
    return { rows, label, search: label };
  });
  const caption = `The same time, by operation and data type.${omissionNote(groups, "kind")}`;
  return { caption, ...timeBars(selection, groups) };
}

// What scatter traces of problems have in common. `detailOf` gives the last line of a row's hover text.
function problemPoints(selection, rows, detailOf) {
  const { best_solver, best_ms, problem_id } = selection.races;
  const winnerOf = (row) => `${best_solver.at(row)}, ${formatMs(best_ms[row])}`;
  return {
    type: "scatter",
    mode: "markers",
    customdata: rows.map((row) => problem_id.at(row)),
    hovertext: rows.map((row) => hoverText(selection.name(row), winnerOf(row), detailOf(row))),
  };
}

// At most `limit` indices into a list, evenly spread from its first item to its last.
function evenlySpread(length, limit) {
  if (length <= limit) {
    return range(length);
  }
  return range(limit).map((step) => Math.round((step * (length - 1)) / (limit - 1)));
}

function medianOfSorted(items, getValue) {
  const lower = items[Math.floor((items.length - 1) / 2)];
  const upper = items[Math.floor(items.length / 2)];
  return (getValue(lower) + getValue(upper)) / 2;
}

function gainsChart(selection) {
  const hasDefaults = selection.summary.compared > 0;
  const ratioOf = hasDefaults ? selection.gain : selection.lead;
  const rowsWithRatio = selection.solvedRows.filter((row) => isKnown(ratioOf(row)));
  const ranked = largestFirst(rowsWithRatio, ratioOf);
  const drawnIndices = evenlySpread(ranked.length, MAX_CURVE_POINTS);
  const drawn = drawnIndices.map((index) => ranked[index]);

  let caption = hasDefaults
    ? "The default's time over the winner's, from the same race."
    : "No default was timed, so this is the winner's lead over the next solver.";
  if (ranked.length > 0) {
    caption += ` The median is ${formatRatio(medianOfSorted(ranked, ratioOf))}.`;
  }
  if (drawn.length < ranked.length) {
    caption += ` Of ${formatCount(ranked.length)} ranks, ${drawn.length} are drawn.`;
  }

  const curve = {
    ...problemPoints(selection, drawn, (row) => formatRatio(ratioOf(row))),
    mode: "lines+markers",
    x: drawnIndices.map((index) => index + 1),
    y: drawn.map(ratioOf),
    line: { color: GREY },
    marker: { color: BLUE, size: drawn.length > 100 ? 4 : 8 },
  };
  const xaxis = { title: { text: "Problems, largest first" } };
  if (drawn.length < FEW_TICKS) {
    xaxis.dtick = 1;
  }
  const yaxis = { title: { text: hasDefaults ? "Gain" : "Lead", standoff: 12 }, ticksuffix: "x" };
  // On a linear axis, one very large ratio would flatten all the others.
  if (ranked.length > 0 && ratioOf(ranked[0]) > 20) {
    Object.assign(yaxis, { type: "log", dtick: 1, tickformat: ",~r" });
  }
  const breakEven = { type: "line", xref: "paper", x0: 0, x1: 1, y0: 1, y1: 1, line: { color: GREY, dash: "dot" } };
  return { caption, traces: drawn.length > 0 ? [curve] : [], layout: { xaxis, yaxis, shapes: [breakEven] } };
}

function logAxis(title, values) {
  const [low, high] = extent(values);
  return {
    type: "log",
    title: { text: title, standoff: 12 },
    dtick: high / low < 1e3 ? "D2" : 1, // ticks at 1, 2 and 5, or only at powers of ten
    exponentformat: "SI extended",
    minorloglabels: "complete",
  };
}

// The highest rate that the rows reach, outliers aside.
function ceiling(rows, rateOf) {
  const rates = new Float64Array(rows.map(rateOf)).sort();
  return rates[Math.ceil(CEILING_QUANTILE * rates.length) - 1];
}

// One row for each cell of a logarithmic grid that has any.
function onePerCell(rows, xOf, yOf) {
  const cellOf = (value) => Math.round(CELLS_PER_DECADE * Math.log10(value));
  const rowByCell = new Map();
  for (const row of rows) {
    // No axis is 1000 cells long, so this number names one cell.
    rowByCell.set(1000 * cellOf(xOf(row)) + cellOf(yOf(row)), row);
  }
  return [...rowByCell.values()];
}

function rooflineCaption({ synthetic, rowCount, bandwidth, thinned }) {
  const subject = synthetic ? "made-up times" : "winners";
  let caption = `The dashed ceilings are not the device's peaks, but the most that these ${subject} reach`;
  if (rowCount > 0) {
    caption += ` (${formatByteRate(bandwidth)})`;
  }
  const hasOutliers = rowCount >= 1 / (1 - CEILING_QUANTILE);
  caption += hasOutliers ? ", leaving out the top 0.1%." : ".";
  if (thinned) {
    caption += " One point stands for its close neighbours.";
  }
  return caption;
}

// Each data type has a cloud of points and a roof. A roof rises with the memory's bandwidth, which all types share,
// up to its ridge. From there it is level at the type's highest FLOP rate.
function rooflineChart(selection) {
  const { races, flopsPerSecond, bytesPerSecond, summary } = selection;
  const intensityOf = (row) => races.flops[row] / races.bytes[row];
  const ratesOf = (row) => `${formatFlopRate(flopsPerSecond(row))}, ${formatByteRate(bytesPerSecond(row))}`;
  const rows = selection.solvedRows.filter((row) => races.flops[row] > 0 && races.bytes[row] > 0);
  const bandwidth = ceiling(rows, bytesPerSecond);
  const [lowestIntensity, highestIntensity] = extent(rows.map(intensityOf));
  const thinned = rows.length > MAX_CLOUD_POINTS;
  const rowsByType = groupedBy(rows, (row) => races.dtype.codes[row]);

  const clouds = [];
  const roofs = [];
  for (const [index, typeRows] of largestFirst(rowsByType, (group) => group.length).entries()) {
    const color = PALETTE[index % PALETTE.length];
    const legendgroup = String(index);
    const drawn = thinned ? onePerCell(typeRows, intensityOf, flopsPerSecond) : typeRows;
    const topRate = ceiling(typeRows, flopsPerSecond);
    clouds.push({
      ...problemPoints(selection, drawn, ratesOf),
      name: escapeMarkup(`${races.dtype.at(typeRows[0])}: ${formatFlopRate(topRate)}`),
      legendgroup,
      x: drawn.map(intensityOf),
      y: drawn.map(flopsPerSecond),
      marker: thinned ? { color, size: 4, opacity: 0.45 } : { color, size: 8, opacity: 0.8 },
    });

    const ridge = topRate / bandwidth;
    const left = Math.min(lowestIntensity, ridge) / 2;
    const right = Math.max(highestIntensity, ridge) * 2;
    roofs.push({
      type: "scatter",
      mode: "lines",
      x: [left, ridge, right],
      y: [left * bandwidth, topRate, topRate],
      legendgroup,
      showlegend: false,
      hoverinfo: "skip",
      line: { color, dash: "dash", width: 1.5 },
    });
  }

  const traces = [...clouds, ...roofs];
  const allX = traces.flatMap((trace) => trace.x);
  const allY = traces.flatMap((trace) => trace.y);
  const layout = {
    xaxis: logAxis("FLOP per byte", allX),
    yaxis: logAxis("FLOP/s", allY),
    showlegend: true,
    legend: {
      x: 1,
      xanchor: "right",
      y: 0,
      yanchor: "bottom",
      bgcolor: "#ffffffb0",
      tracegroupgap: 0,
      itemsizing: "constant",
    },
  };
  const caption = rooflineCaption({ synthetic: summary.synthetic, rowCount: rows.length, bandwidth, thinned });
  return { caption, traces, layout };
}

// By the id of the element that each is drawn in.
const CHARTS = {
  wins: winsChart,
  worth: worthChart,
  gains: gainsChart,
  roofline: rooflineChart,
  heaviest: heaviestChart,
  operations: operationsChart,
};

// Draws a chart in the style that all share. `onClick` is given the search text of the point that was clicked.
async function drawChart(node, { caption, traces, layout }, onClick) {
  node.previousElementSibling.textContent = caption;
  const isEmpty = traces.length === 0;
  const axisStyle = { automargin: true, gridcolor: "#edf0f4", zeroline: false, visible: !isEmpty };
  const styledLayout = {
    height: 330,
    font: { family: getComputedStyle(node).fontFamily, size: 12, color: "#39434f" },
    hovermode: "closest",
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    ...layout,
    margin: { l: 8, r: 8, t: 8, b: 8, ...layout.margin },
    xaxis: { ...axisStyle, ...layout.xaxis },
    yaxis: { ...axisStyle, ...layout.yaxis },
  };
  if (isEmpty) {
    styledLayout.annotations = [{ text: "Nothing to draw", xref: "paper", yref: "paper", showarrow: false }];
    styledLayout.shapes = [];
  }
  const styledTraces = traces.map((trace) => ({ hoverinfo: "text", ...trace }));
  await Plotly.newPlot(node, styledTraces, styledLayout, { displayModeBar: false, responsive: true });
  node.on("plotly_click", (event) => onClick(event.points[0].customdata));
}
