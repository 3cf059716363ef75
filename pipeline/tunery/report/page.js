// The page: its two menus, its headline figures, and wiring the charts and tables together.
//
// A summary is one of the `selections` that contents.py reads. A target is a device, provider, build and method. It has
// one summary for all of its problems, which comes first, and one for each workload.

function byId(id) {
  return document.getElementById(id);
}

function targetKeyOf(summary) {
  return JSON.stringify([summary.device, summary.provider, summary.build, summary.method]);
}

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
function warningsOf({ summary, races, solvedRows }) {
  const warnings = [];
  if (summary.synthetic) {
    warnings.push(warning("Synthetic times.", "No kernel ran, so nothing here says how fast a device is."));
  }
  const unchecked = sum(solvedRows, (row) => races.unchecked[row]);
  if (summary.source === "imported") {
    const text = "These times come from a file. Tunery measured none and checked no output.";
    warnings.push(warning("Imported and unchecked.", text));
  } else if (unchecked > 0) {
    warnings.push(warning("Unchecked.", `The output of ${plural(unchecked, "winner")} was not checked.`));
  }
  if (summary.predictions.length > 0) {
    const text = `${plural(summary.predictions.length, "problem")} with predicted entries, which count in no figure.`;
    warnings.push(warning("Predicted and unchecked.", `There is a table of ${text}`));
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

async function showSelection(selection, candidates) {
  const { summary } = selection;
  const title = `${summary.provider} on ${summary.product}`;
  document.title = `Tunery report: ${title}`;
  byId("title").textContent = title;
  byId("origin").textContent = `${summary.device}, ${originOf(summary)}, ${summary.date}`;
  byId("warnings").replaceChildren(...warningsOf(selection));
  byId("tiles").replaceChildren(...TILES.map((tileOf) => tileOf(selection)));
  showSolvers(byId("solvers"), summary.solvers);
  showFailures(byId("failures"), summary.failures);
  showPredictions(byId("predictions"), summary.predictions);

  const searchBox = byId("search");
  const problems = problemsTable(byId("problems"), selection, candidates);
  const showMatches = () => problems.show(selection.matching(searchBox.value));
  searchBox.oninput = showMatches;
  showMatches();

  const searchFor = (text) => {
    searchBox.value = text;
    showMatches();
    searchBox.closest("section").scrollIntoView({ behavior: "smooth" });
  };
  const drawings = Object.entries(CHARTS).map(([id, chartOf]) => drawChart(byId(id), chartOf(selection), searchFor));
  await Promise.all(drawings);
}

// Which of a target's summaries to show when it is chosen. `previous` is the summary that was shown until now, if any.
function initialSummary(target, previous) {
  if (previous) {
    const sameWorkload = target.find((summary) => summary.workload === previous.workload);
    if (sameWorkload) {
      return sameWorkload;
    }
  }
  // A sole workload is what was tuned, and unlike "All problems" it weighs each problem by its calls.
  const [allProblems, ...workloads] = target;
  if (workloads.length === 1 && allProblems.source === "measured") {
    return workloads[0];
  }
  return allProblems;
}

function targetOption([summary]) {
  return new Option(`${summary.device} · ${summary.provider} · ${originOf(summary)}`);
}

async function main() {
  const { selections, tables } = JSON.parse(byId("data").textContent);
  const summaries = await inflate(selections).json();
  const [members, races, candidates] = await Promise.all([
    unpackTable(tables.members),
    unpackTable(tables.races),
    unpackTable(tables.candidates),
  ]);
  const targets = groupedBy(summaries, targetKeyOf);
  const targetMenu = byId("target");
  // The value of each of its options is an index into `summaries`.
  const workloadMenu = byId("workload");

  function showChosenWorkload() {
    const index = Number(workloadMenu.value);
    const firstMember = sum(summaries.slice(0, index), (summary) => summary.problems);
    return showSelection(new Selection(summaries[index], races, members, firstMember), candidates);
  }

  function showChosenTarget() {
    const target = targets[targetMenu.selectedIndex];
    const initial = initialSummary(target, summaries[workloadMenu.value]);
    const options = target.map((summary) => new Option(summary.workload ?? "All problems", summaries.indexOf(summary)));
    workloadMenu.replaceChildren(...options);
    workloadMenu.value = summaries.indexOf(initial);
    return showChosenWorkload();
  }

  workloadMenu.onchange = showChosenWorkload;
  targetMenu.onchange = showChosenTarget;
  targetMenu.replaceChildren(...targets.map(targetOption));
  await showChosenTarget();
  document.body.ariaBusy = "false";
}

main().catch((error) => {
  byId("title").textContent = `This browser cannot show the report: ${error.message}`;
  throw error;
});
