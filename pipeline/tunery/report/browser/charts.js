// The bar charts of a Selection. Each function gives a `caption` and `bars`, or else `whyEmpty`.

const MAX_BARS = 12;
// The histogram's bins lie between these. Most gains are small, and a few are huge.
const RATIO_EDGES = [1, 1.01, 1.05, 1.1, 1.25, 1.5, 2, 3, 5, 10, 100];
const NO_WINNER = { whyEmpty: "no problem has a winner" };

// A sentence to add to a caption if there are more items than bars.
function omissionNote(items, noun) {
  if (items.length <= MAX_BARS) {
    return "";
  }
  return ` The first ${MAX_BARS} of ${plural(items.length, noun)}.`;
}

// They come with the most wins first.
function winningSolvers(summary) {
  return summary.solvers.filter((solver) => solver.wins > 0);
}

function solverBar({ solver, wins }, length, text) {
  return { label: solver, length, text, search: exactTerm("winner", solver), count: wins };
}

function winsChart({ summary }) {
  const winners = winningSolvers(summary);
  const barOf = (solver) => solverBar(solver, solver.wins, formatPercent(solver.wins / summary.solved));
  const caption = `The problems on which each solver ranks first.${omissionNote(winners, "winning solver")}`;
  return { caption, bars: winners.slice(0, MAX_BARS).map(barOf) };
}

function worthChart({ summary }) {
  const winners = largestFirst(winningSolvers(summary), (solver) => solver.extra_share);
  if (winners.every((solver) => solver.only_solver === solver.wins)) {
    return { whyEmpty: "no problem has a second solver" };
  }
  const drawn = winners.slice(0, MAX_BARS);
  const textOf = (solver) => `+${formatPercent(solver.extra_share)}${solver.only_solver ? "*" : ""}`;
  let caption = "How much the total time would grow if the solver's wins went to the next fastest solver.";
  if (drawn.some((solver) => solver.only_solver)) {
    caption += " * Some problems would also lose their only solver: see Solvers below.";
  }
  return { caption, bars: drawn.map((solver) => solverBar(solver, solver.extra_share, textOf(solver))) };
}

// The bin from `low` up to just below `high`. The first bin has no `low`, and the last no `high`.
function ratioBin(field, low, high) {
  if (!low) {
    return { label: `Below ${high}x`, search: `${field}<${high}` };
  }
  if (!high) {
    return { label: `${low}x and more`, search: `${field}>=${low}` };
  }
  return { label: `${low}x to ${high}x`, search: `${field}>=${low} ${field}<${high}` };
}

function medianOfSorted(values) {
  const lower = values[Math.floor((values.length - 1) / 2)];
  const upper = values[Math.floor(values.length / 2)];
  return (lower + upper) / 2;
}

function gainsChart(selection) {
  const field = selection.summary.compared > 0 ? "gain" : "lead";
  // Ratios and edges are rounded to 32 bits, as in a search.
  const ratios = new Float32Array(selection.solvedRows.map(selection[field]).filter(isKnown)).sort();
  const edges = new Float32Array(RATIO_EDGES);
  if (ratios.length === 0) {
    return { whyEmpty: "no default and no second solver was timed" };
  }
  const counts = new Array(edges.length + 1).fill(0);
  let bin = 0;
  for (const ratio of ratios) {
    while (ratio >= edges[bin]) {
      bin += 1;
    }
    counts[bin] += 1;
  }
  const bars = counts.map((count, index) => ({
    ...ratioBin(field, RATIO_EDGES[index - 1], RATIO_EDGES[index]),
    length: count,
    text: formatPercent(count / ratios.length),
    count,
  }));
  const subject = {
    gain: "The default's time over the winner's, from the same race.",
    lead: "No default was timed, so this is the winner's lead over the next solver.",
  };
  const caption = `${subject[field]} The median is ${formatRatio(medianOfSorted(ratios))}.`;
  return { caption, bars: bars.slice(counts.findIndex(Boolean), counts.findLastIndex(Boolean) + 1) };
}

// The bar of the time that some problems take. One without a winner adds none.
function timeBar({ summary, spentMs, defaultSpentMs }, rows, label, search) {
  const length = sum(rows, (row) => spentMs(row) || 0);
  const bar = { label, length, text: formatPercent(length / summary.total_ms), search, count: rows.length };
  if (summary.compared > 0) {
    // A problem without a default counts with its winner's time on both sides.
    bar.behind = sum(rows, (row) => defaultSpentMs(row) || spentMs(row) || 0);
  }
  return bar;
}

function defaultsNote({ summary }) {
  return summary.compared > 0 ? " Grey is the time with the defaults." : "";
}

function heaviestChart(selection) {
  const { solvedRows, spentMs, name } = selection;
  const heaviest = largestFirst(solvedRows, spentMs).slice(0, MAX_BARS);
  const bars = heaviest.map((row) => timeBar(selection, [row], name(row), searchForRace(selection, row)));
  const notes = omissionNote(solvedRows, "problem") + defaultsNote(selection);
  return { caption: `Calls × time, as a share of the tuned total.${notes}`, bars };
}

function operationsChart(selection) {
  const { op, dtype } = selection.races;
  // One number for each pair of an operation and a data type, which is quicker to group by than a text.
  const kindOf = (row) => op.codes[row] * dtype.labels.length + dtype.codes[row];
  const bars = groupedBy(selection.rows, kindOf).map((rows) => {
    const [operation, type] = [op.at(rows[0]), dtype.at(rows[0])];
    const search = `${exactTerm("op", operation)} ${exactTerm("dtype", type)}`;
    return timeBar(selection, rows, `${operation} ${type}`, search);
  });
  const caption = `The same time, by operation and data type.${omissionNote(bars, "kind")}${defaultsNote(selection)}`;
  return { caption, bars: largestFirst(bars, (bar) => bar.length).slice(0, MAX_BARS) };
}

// By the id of the element that each is drawn in.
const BAR_CHARTS = {
  wins: winsChart,
  worth: worthChart,
  gains: gainsChart,
  heaviest: heaviestChart,
  operations: operationsChart,
};

// Shows a chart's card with its caption, or hides it. Returns a sentence on why it is hidden, or else an empty text.
function showChartCard(node, { caption = "", whyEmpty }) {
  const card = node.closest("section");
  card.querySelector("p").textContent = caption;
  card.hidden = Boolean(whyEmpty);
  return whyEmpty ? `"${card.querySelector("h2").textContent}" is left out, as ${whyEmpty}.` : "";
}

function showCharts(selection, address) {
  const hasWinners = selection.solvedRows.length > 0;
  const omissions = [];
  for (const [id, chartOf] of Object.entries(BAR_CHARTS)) {
    const chart = hasWinners ? chartOf(selection) : NO_WINNER;
    byId(id).replaceChildren(barList(chart.bars ?? [], address));
    omissions.push(showChartCard(byId(id), chart));
  }
  const roofline = hasWinners ? rooflineChart(selection) : NO_WINNER;
  omissions.push(showChartCard(byId("roofline"), roofline));
  byId("omissions").textContent = hasWinners ? omissions.filter(Boolean).join(" ") : "";
  return showRoofline(roofline, selection, address);
}
