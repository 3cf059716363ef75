// The roofline, which Plotly draws. Its legend is a list of links to the problems that are its points.

// It is SVG, which unlike WebGL works on every machine, but stays quick only up to a few thousand points.
const MAX_CLOUD_POINTS = 2500;
// A larger cloud is thinned to one point in each cell of a logarithmic grid.
const CELLS_PER_DECADE = 8;
// Libraries' databases hold a few impossible times, which must not set a ceiling.
const CEILING_QUANTILE = 0.999;
// page.css has this many colours for data types.
const SERIES_COLORS = 6;
// Plotly does not wrap a hover text, so it is cut into lines that fit a phone.
const HOVER_LINE = /.{1,44}(?:\s|$)|.{1,44}/gsu;

// Plotly reads tags and entities in any text, so every text of a user's goes through this.
function escapeMarkup(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function hoverText(...texts) {
  const lines = texts.flatMap((text) => text.slice(0, MAX_WHOLE_CHARS).match(HOVER_LINE) ?? []);
  return lines.map(escapeMarkup).join("<br>");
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

function rooflineCaption({ synthetic, rowCount, bandwidth, isThinned }) {
  const subject = synthetic ? "made-up times" : "winners";
  let caption = `The dashed ceilings are not the device's peaks, but the most that these ${subject} reach`;
  caption += ` (${formatByteRate(bandwidth)})`;
  const hasOutliers = rowCount >= 1 / (1 - CEILING_QUANTILE);
  caption += hasOutliers ? ", leaving out the top 0.1%." : ".";
  if (isThinned) {
    caption += " One point stands for its close neighbours.";
  }
  return caption;
}

// Each data type has a cloud of points and a roof. A roof rises with the memory's bandwidth, which all types share,
// up to its ridge. From there it is level at the type's highest FLOP rate.
function rooflineChart({ races, solvedRows, flopsPerSecond, flopsPerByte, bytesPerSecond, summary }) {
  const rows = solvedRows.filter((row) => flopsPerSecond(row) > 0);
  if (rows.length === 0) {
    return { whyEmpty: "the FLOPs of these problems are not known" };
  }
  const bandwidth = ceiling(rows, bytesPerSecond);
  const [lowestIntensity, highestIntensity] = extent(rows.map(flopsPerByte));
  const isThinned = rows.length > MAX_CLOUD_POINTS;
  const rowsByType = groupedBy(rows, (row) => races.dtype.codes[row]);

  const clouds = largestFirst(rowsByType, (group) => group.length).map((typeRows, index) => {
    const topRate = ceiling(typeRows, flopsPerSecond);
    const ridge = topRate / bandwidth;
    const left = Math.min(lowestIntensity, ridge) / 2;
    const right = Math.max(highestIntensity, ridge) * 2;
    return {
      dtype: races.dtype.at(typeRows[0]),
      color: `--series-${index % SERIES_COLORS}`,
      count: typeRows.length,
      drawn: isThinned ? onePerCell(typeRows, flopsPerByte, flopsPerSecond) : typeRows,
      topRate,
      roof: { x: [left, ridge, right], y: [left * bandwidth, topRate, topRate] },
    };
  });
  const caption = rooflineCaption({ synthetic: summary.synthetic, rowCount: rows.length, bandwidth, isThinned });
  return { caption, clouds, isThinned };
}

// Plotly needs the colour itself, and not its variable's name.
function themeColor(name) {
  return getComputedStyle(document.body).getPropertyValue(name).trim();
}

function cloudTrace({ drawn, color }, isThinned, selection) {
  const { races, flopsPerByte, flopsPerSecond, bytesPerSecond } = selection;
  const ratesOf = (row) => `${formatFlopRate(flopsPerSecond(row))}, ${formatByteRate(bytesPerSecond(row))}`;
  const timeOf = (row) => formatMs(races.best_ms[row]);
  const textOf = (row) => hoverText(selection.name(row), races.solver.at(row), timeOf(row), ratesOf(row));
  return {
    type: "scatter",
    mode: "markers",
    x: drawn.map(flopsPerByte),
    y: drawn.map(flopsPerSecond),
    customdata: drawn,
    hoverinfo: "text",
    hovertext: drawn.map(textOf),
    marker: { color: themeColor(color), size: isThinned ? 4 : 8, opacity: isThinned ? 0.5 : 0.8 },
  };
}

function roofTrace({ roof, color }) {
  const line = { color: themeColor(color), dash: "dash", width: 1.5 };
  return { type: "scatter", mode: "lines", ...roof, hoverinfo: "skip", line };
}

// It cannot be zoomed, so a swipe over the chart scrolls the page.
function logAxis(title, values) {
  const [low, high] = extent(values);
  return {
    type: "log",
    title: { text: title, standoff: 12 },
    dtick: high / low < 100 ? "D2" : 1, // ticks at 1, 2 and 5, or only at powers of ten
    exponentformat: "SI extended",
    minorloglabels: "complete",
    fixedrange: true,
    automargin: true,
    gridcolor: themeColor("--line"),
    zeroline: false,
  };
}

function legendItem({ dtype, color, count, topRate }, address) {
  const swatch = element("span", { className: "swatch" });
  swatch.style.background = `var(${color})`;
  const counted = element("span", { className: "count" }, plural(count, "problem"));
  const search = `${exactTerm("dtype", dtype)} rate>0`;
  return element("li", {}, searchLink(address, search, swatch, `${dtype}: ${formatFlopRate(topRate)} `, counted));
}

async function showRoofline({ clouds = [], isThinned }, selection, address) {
  const node = byId("plot");
  byId("legend").replaceChildren(...clouds.map((cloud) => legendItem(cloud, address)));
  if (clouds.length === 0) {
    Plotly.purge(node);
    return;
  }
  const traces = [...clouds.map((cloud) => cloudTrace(cloud, isThinned, selection)), ...clouds.map(roofTrace)];
  const allX = traces.flatMap((trace) => trace.x);
  const allY = traces.flatMap((trace) => trace.y);
  const layout = {
    height: 330,
    margin: { l: 8, r: 8, t: 8, b: 8 },
    font: { family: getComputedStyle(node).fontFamily, size: 12, color: themeColor("--muted") },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    hovermode: "closest",
    dragmode: false,
    showlegend: false,
    xaxis: logAxis("FLOP per byte", allX),
    yaxis: logAxis("FLOP/s", allY),
  };
  await Plotly.newPlot(node, traces, layout, { displayModeBar: false, responsive: true });
  node.on("plotly_click", ({ points }) => {
    visitProblems(address, address.hashOf({ q: searchForRace(selection, points[0].customdata) }));
  });
}
