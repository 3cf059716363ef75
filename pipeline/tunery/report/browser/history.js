// The History section: a workload's time and gain for each build and each release, and the changes of winners.
//
// An edition is a build or a release, as a row of `build_history` or `release_history`. They come newest first.

// The fields that the lines of a saved table start with. History is that of all builds.
const HISTORY_ORIGIN = [...SERIES_FIELDS, "source", "synthetic"];

// The counts that a reader must know of, such as "3 narrowed, 1 unchecked".
function editionNotes(edition) {
  const isMeasured = edition.source === "measured";
  const counts = {
    "without a winner": edition.release ? 0 : edition.problems - edition.solved,
    "in narrowed races": edition.narrowed,
    unchecked: isMeasured ? edition.unchecked : 0,
    "withdrawn and left out": edition.withdrawn,
    "found wrong and left out": edition.wrong,
    "imported and left out": isMeasured ? edition.imported : 0,
    "predicted and left out": edition.predicted,
  };
  const notes = Object.entries(counts).filter(([, count]) => count > 0);
  const marks = [edition.synthetic && "synthetic times", !isMeasured && "imported times"].filter(Boolean);
  return [...marks, ...notes.map(([words, count]) => `${formatCount(count)} ${words}`)].join(", ");
}

function formatSpeedup(speedup) {
  if (!isKnown(speedup)) {
    return "";
  }
  const factor = formatRatio(Math.max(speedup, 1 / speedup));
  if (factor === formatRatio(1)) {
    return "same";
  }
  return `${factor} ${speedup > 1 ? "faster" : "slower"}`;
}

function speedupColumn(title, getValue) {
  const column = numberColumn("speedup", title, getValue, formatSpeedup);
  return { ...column, isBad: (row) => formatSpeedup(getValue(row)).endsWith("slower") };
}

// A figure always comes with the number of problems that it is over.
function editionColumns(editions) {
  const over = (count, figure) => (isKnown(figure) ? `on ${plural(count, "problem")}` : "");
  const total = numberColumn("total_ms", "Time", (row) => row.total_ms, formatMs);
  const gain = numberColumn("gain", "Gain", (row) => row.gain, formatRatio);
  const speedup = speedupColumn("Against the one before", (row) => row.speedup);
  const saved = ["solved", "compared", "previous", "shared", "common", "common_ms", "common_gain"];
  return [
    withNote(total, (row) => over(row.solved, row.total_ms)),
    withNote(gain, (row) => over(row.compared, row.gain)),
    withNote(speedup, (row) => over(row.shared, row.speedup)),
    ...saved.map((name) => savedColumn(name, (row) => row[name])),
    textColumn("notes", "Notes", editions, editionNotes),
  ];
}

// Bars of the time of the problems that all editions have, which is the only total that they can be compared by.
function editionChart(editions, noun, labelOf) {
  const drawn = editions.filter((edition) => edition.common > 0);
  if (drawn.length < 2) {
    const isAlone = editions.filter((edition) => edition.solved > 0).length < 2;
    const reason = isAlone ? `There is no other ${noun} to compare with.` : `No problem is in every ${noun}.`;
    return [element("p", {}, reason)];
  }
  const barOf = (edition) => {
    const gain = isKnown(edition.common_gain) ? `, gain ${formatRatio(edition.common_gain)}` : "";
    return { label: labelOf(edition), length: edition.common_ms, text: formatMs(edition.common_ms) + gain };
  };
  const bars = drawn.slice(0, MAX_BARS).map(barOf);
  const subject = drawn[0].synthetic ? "The made-up time" : "The time";
  const caption = `${subject} of the ${plural(drawn[0].common, "problem")} that every ${noun} has, newest first.`;
  return [element("p", {}, caption + omissionNote(drawn, noun)), barList(bars)];
}

// `id` names the summary's list of editions, and the node of their table.
function showEditions(id, noun, labelOf, ownColumns, selection, address) {
  const editions = selection.summary[id];
  const origin = fieldsOf(selection.summary, HISTORY_ORIGIN);
  const table = new Table(byId(id), [...ownColumns, ...editionColumns(editions)], address, { noun, origin });
  table.node.parentNode.hidden = editions.length === 0;
  byId(`${id}-chart`).replaceChildren(...editionChart(editions, noun, labelOf));
  table.show(editions);
  return table;
}

function showBuilds(selection, address) {
  const { builds } = selection.summary;
  const labelOf = (row) => selection.buildName(row.build);
  const columns = [
    { ...textColumn("build", "Build", builds, (row) => row.build), nodesOf: (row) => [fitted(labelOf(row))] },
    textColumn("started_at", "First raced", builds, (row) => row.started_at),
  ];
  return showEditions("builds", "build", labelOf, columns, selection, address);
}

function showReleases(selection, address) {
  const { releases } = selection.summary;
  const labelOf = (row) => (row.is_current ? `${row.release} (current)` : row.release);
  const release = textColumn("release", "Release", releases, (row) => row.release);
  const build = textColumn("build", "Build", releases, (row) => row.build);
  const columns = [
    { ...release, sortKeyOf: (row) => row.position, nodesOf: (row) => [fitted(labelOf(row))] },
    { ...build, nodesOf: (row) => [fitted(selection.buildName(row.build))] },
  ];
  return showEditions("releases", "release", labelOf, columns, selection, address);
}

// The columns of the old or the new side of a change. The one that is shown says all of them.
function changedWinnerColumns(side, title, { tables, buildName, summary }) {
  const columnOf = (name) => tables.changes[`${side}_${name}`];
  const [solver, params, build, ms] = ["solver", "params", "build", "ms"].map(columnOf);
  const sourceOf = (row) => (summary.source === "imported" ? "imported" : `build ${buildName(build.at(row))}`);
  const named = {
    ...packedTextColumn(`${side}_solver`, title, solver),
    nodesOf: (row) => [fitted(solver.at(row) || "none")],
  };
  const withParams = withNote(named, (row) => params.at(row));
  return [
    withNote(withParams, (row) => [formatMs(ms[row]), sourceOf(row)].filter(Boolean).join(", ")),
    savedColumn(`${side}_params`, (row) => params.at(row)),
    savedColumn(`${side}_build`, (row) => build.at(row)),
    savedColumn(`${side}_ms`, (row) => ms[row]),
  ];
}

function showChanges(selection, address) {
  const { races, changeRows, summary } = selection;
  const { race, changed_at, run_id, cause, scope, speedup } = selection.tables.changes;
  const reasonOf = (row) => (cause.at(row) === "wrong_result" ? "the old winner was found wrong" : scope.at(row));
  const when = packedTextColumn("changed_at", "When (UTC)", changed_at);
  const problemOf = (row) => selection.name(race[row]);
  const columns = [
    withNote(when, (row) => [`run ${run_id.at(row)}`, reasonOf(row)].filter(Boolean).join(", ")),
    savedColumn("run_id", (row) => run_id.at(row)),
    savedColumn("cause", (row) => cause.at(row)),
    savedColumn("scope", (row) => scope.at(row)),
    savedColumn("problem_id", (row) => races.problem_id.at(race[row])),
    textColumn("problem", "Problem", changeRows, problemOf),
    ...changedWinnerColumns("old", "Old winner", selection),
    ...changedWinnerColumns("new", "New winner", selection),
    speedupColumn("Change", (row) => speedup[row]),
  ];
  const origin = fieldsOf(summary, HISTORY_ORIGIN);
  const options = { noun: "change", emptyText: "No problem's winner has changed.", origin };
  const table = new Table(byId("changes"), columns, address, options);
  table.show(changeRows);
  return table;
}

// Returns the section's tables.
function showHistory(selection, address) {
  const { builds, releases } = selection.summary;
  showCard(byId("changes"), builds.length + releases.length + selection.changeRows.length > 0);
  return [showBuilds, showReleases, showChanges].map((show) => show(selection, address));
}
