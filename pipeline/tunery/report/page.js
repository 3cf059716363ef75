// The page: choosing a selection, its headline, and wiring the charts and tables together.

const byId = (id) => document.getElementById(id);
const targetOf = (summary) => JSON.stringify([summary.device, summary.provider, summary.build, summary.method]);
const originOf = (summary) =>
  summary.source === "imported" ? "imported" : `build ${summary.build}, ${summary.method}`;

function warningsOf({ summary, races, solved }) {
  const unchecked = sum(solved, (row) => races.unchecked[row]);
  const imported = summary.source === "imported";
  return [
    [summary.synthetic, "Synthetic times.", "No kernel ran, so nothing here says how fast a device is."],
    [imported, "Imported and unchecked.", "These times come from a file. Tunery measured none and checked no output."],
    [!imported && unchecked, "Unchecked.", `The output of ${plural(unchecked, "winner")} was not checked.`],
    [summary.failed_defaults, "Failing defaults.",
      `The default failed on ${plural(summary.failed_defaults, "problem")}, which the gain leaves out.`],
    [summary.covered < summary.wanted, "Part of the workload.",
      `This device and provider cover ${count(summary.covered)} of its ${plural(summary.wanted, "problem")}.`],
  ].filter(([applies]) => applies).map(([, title, text]) => element("p", {}, element("strong", {}, title), ` ${text}`));
}

function tilesOf({ summary, calls, rows }) {
  const { solvers, problems, solved, compared } = summary;
  const failures = summary.failures.filter((row) => row.status !== "skipped");
  const statuses = [...new Set(failures.map((row) => row.status))].join(", ");
  const change = `${duration(summary.default_ms)} to ${duration(summary.best_ms)}, on ${plural(compared, "problem")}`;
  const weights = rows.every((row) => calls[row] === 1) ? "at one call each" : "over all calls";
  const total = `of ${count(problems)}; ${duration(summary.total_ms ?? 0)} ${weights}`;
  const gain = compared
    ? [`${summary.synthetic ? "Synthetic gain" : "Gain"} over the defaults`, times(summary.gain), change]
    : ["Gain over the defaults", "Unknown", "No default was timed"];
  return [
    gain,
    ["Problems with a winner", count(solved), total],
    ["Solvers that win", count(solvers.filter((row) => row.wins).length),
      `of ${count(solvers.length)}, with ${plural(sum(solvers, (row) => row.candidates), "candidate")}`],
    ["Failed candidates", count(sum(failures, (row) => row.candidates)), statuses || "None"],
  ].map(([title, figure, note]) => element("div", { className: "tile" },
    element("p", {}, title), element("strong", {}, figure), element("p", {}, note)));
}

async function render(selection, candidates) {
  const { summary } = selection;
  byId("title").textContent = `${summary.provider} on ${summary.product}`;
  document.title = `Tunery report: ${byId("title").textContent}`;
  byId("origin").textContent = `${summary.device}, ${originOf(summary)}, ${summary.date}`;
  byId("warnings").replaceChildren(...warningsOf(selection));
  byId("tiles").replaceChildren(...tilesOf(selection));
  showSolvers(byId("solvers"), summary.solvers);
  showFailures(byId("failures"), summary.failures);

  const search = byId("search");
  const problems = problemsTable(byId("problems"), selection, candidates);
  search.oninput = () => problems.show(selection.matching(search.value));
  search.oninput();
  const find = (text) => {
    search.value = text;
    search.oninput();
    search.closest("section").scrollIntoView({ behavior: "smooth" });
  };
  await Promise.all(Object.entries(CHARTS).map(([id, chart]) => drawChart(byId(id), chart(selection), find)));
}

async function main() {
  const { selections, tables } = JSON.parse(byId("data").textContent);
  const parts = [tables.members, tables.races, tables.candidates];
  const [members, races, candidates] = await Promise.all(parts.map(unpacked));
  const targets = [...groupedBy(range(selections.length), (index) => targetOf(selections[index])).values()];
  const [target, workload] = [byId("target"), byId("workload")];

  workload.onchange = () => {
    const start = sum(selections.slice(0, workload.value), (summary) => summary.problems);
    return render(new Selection(selections[workload.value], races, members, start), candidates);
  };
  target.onchange = () => {
    const own = targets[target.selectedIndex];
    const kept = own.find((index) => selections[index].workload === selections[workload.value]?.workload);
    const sole = own.length === 2 && selections[own[0]].source === "measured" ? own[1] : undefined;
    workload.replaceChildren(...own.map((index) => new Option(selections[index].workload ?? "All problems", index)));
    workload.value = kept ?? sole ?? own[0];
    return workload.onchange();
  };
  const label = (summary) => `${summary.device} · ${summary.provider} · ${originOf(summary)}`;
  target.replaceChildren(...targets.map(([index]) => new Option(label(selections[index]))));
  await target.onchange();
  document.body.ariaBusy = "false";
}

main().catch((error) => {
  byId("title").textContent = `This browser cannot show the report: ${error.message}`;
  throw error;
});
