// The top of the page: its title, its warnings and its headline figures.

function originOf(summary) {
  if (summary.source === "imported") {
    return "imported";
  }
  return `build ${summary.build}, ${summary.method}`;
}

function warning(title, text) {
  return element("p", {}, element("strong", {}, title), ` ${text}`);
}

// What a reader must know before trusting the figures.
function warningsOf({ summary, races, solvedRows, predictedRows, untimedRows }) {
  const warnings = [];
  if (summary.synthetic) {
    warnings.push(warning("Synthetic times.", "They are made up, so nothing here says how fast a device is."));
  }
  const unchecked = sum(solvedRows, (row) => races.unchecked[row]);
  if (summary.source === "imported") {
    const text = "These results come from a file. Tunery measured none and checked no output.";
    warnings.push(warning("Imported and unchecked.", text));
  } else if (unchecked > 0) {
    warnings.push(warning("Unchecked.", `The output of ${plural(unchecked, "winner")} was not checked.`));
  }
  if (predictedRows.length > 0) {
    const text = `${plural(predictedRows.length, "problem")} with predicted entries. No figure counts them.`;
    warnings.push(warning("Predicted and unchecked.", `There is a table of ${text}`));
  }
  if (untimedRows.length > 0) {
    const text = `${plural(untimedRows.length, "imported result")} without a time. No figure counts them.`;
    warnings.push(warning("Without times.", `There is a table of ${text}`));
  }
  if (summary.failed_defaults > 0) {
    const text = `The default failed on ${plural(summary.failed_defaults, "problem")}, which the gain leaves out.`;
    warnings.push(warning("Failing defaults.", text));
  }
  if (summary.noisy > 0) {
    const text = `The machine was disturbed during ${plural(summary.noisy, "race")}. The next run repeats those.`;
    warnings.push(warning("Noisy.", text));
  }
  if (summary.covered < summary.wanted) {
    const share = `${formatCount(summary.covered)} of its ${plural(summary.wanted, "problem")}`;
    warnings.push(warning("Part of the workload.", `This device and provider cover ${share}.`));
  }
  return warnings;
}

// One headline figure.
function tile(title, figure, note) {
  const parts = [element("p", {}, title), element("strong", {}, figure), element("p", {}, note)];
  return element("div", { className: "tile" }, ...parts);
}

function gainTile({ summary }) {
  if (!summary.compared) {
    return tile("Gain over the defaults", "Unknown", "No default was timed");
  }
  const title = summary.synthetic ? "Synthetic gain over the defaults" : "Gain over the defaults";
  const change = `${formatMs(summary.default_ms)} to ${formatMs(summary.best_ms)}`;
  const interval = `95% interval ${formatRatio(summary.gain_low)} to ${formatRatio(summary.gain_high)}`;
  return tile(title, formatRatio(summary.gain), `${change}, on ${plural(summary.compared, "problem")}; ${interval}`);
}

function problemsTile({ summary, rows, calls }) {
  const weighting = rows.every((row) => calls[row] === 1) ? "at one call each" : "over all calls";
  const note = `of ${formatCount(summary.problems)}; ${formatMs(summary.total_ms ?? 0)} ${weighting}`;
  return tile("Problems with a winner", formatCount(summary.solved), note);
}

function solversTile({ summary }) {
  const candidates = sum(summary.solvers, (solver) => solver.candidates);
  const note = `of ${formatCount(summary.solvers.length)}, with ${plural(candidates, "candidate")}`;
  return tile("Solvers that win", formatCount(winningSolvers(summary).length), note);
}

function failuresTile({ summary }) {
  const failures = summary.failures.filter((failure) => isFailure(failure.status));
  const candidates = sum(failures, (failure) => failure.candidates);
  const statuses = new Set(failures.map((failure) => failure.status));
  const note = statuses.size > 0 ? [...statuses].join(", ") : "None";
  return tile("Failed candidates", formatCount(candidates), note);
}

const TILES = [gainTile, problemsTile, solversTile, failuresTile];

function showHeadline(selection) {
  const { summary } = selection;
  const title = `${summary.provider} on ${summary.product}`;
  const tiles = summary.problems > 0 ? TILES : [];
  document.title = `Tunery report: ${title}`;
  byId("title").textContent = title;
  byId("origin").textContent = `${summary.device}, ${originOf(summary)}, ${summary.date}`;
  byId("warnings").replaceChildren(...warningsOf(selection));
  byId("tiles").replaceChildren(...tiles.map((tileOf) => tileOf(selection)));
}

// An address may be from another report. What is shown in its place must not pass for what it names.
function showUnknownFields(fields) {
  const text = `This report does not have the ${fields.join(" or ")} that the address names, and shows another.`;
  byId("unknown").replaceChildren(...(fields.length > 0 ? [warning("Another view.", text)] : []));
}
