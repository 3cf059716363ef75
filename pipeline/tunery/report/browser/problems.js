// The three tables that a search applies to: raced problems, predicted entries, and imported entries without times.

function isFailure(status) {
  return status !== "ok" && status !== "skipped";
}

function candidateColumns(candidates) {
  const { rank, solver, params, status, time_ms, spread, error, workspace_bytes, notes, message } = candidates;
  const notesOf = (row) => [notes.at(row), message.at(row)].filter(Boolean).join(", ");
  return [
    numberColumn("rank", "Rank", (row) => rank[row], formatCount),
    packedTextColumn("solver", "Solver", solver),
    packedTextColumn("params", "Parameters", params),
    { ...packedTextColumn("status", "Status", status), isBad: (row) => isFailure(status.at(row)) },
    numberColumn("time_ms", "Time", (row) => time_ms[row], formatMs),
    numberColumn("spread", "Spread", (row) => spread[row], formatPercent),
    numberColumn("error", "Error", (row) => error[row], formatExponential),
    numberColumn("workspace_bytes", "Workspace", (row) => workspace_bytes[row], formatBytes),
    { ...packedTextColumn("notes", "Notes", notes), nodesOf: (row) => [fitted(notesOf(row))] },
  ];
}

function labelledCode(label, code) {
  return element("p", {}, label, element("code", {}, code));
}

// A row's keys, and those of its texts that its line may have cut short.
function wholeTexts(table, row) {
  const keys = [table.find_key.at(row), ...(table.other_keys?.at(row).split("\n") ?? [])];
  const nodes = keys.filter(Boolean).map((key) => labelledCode("Key: ", key));
  const columns = { "Shape: ": table.shape, "Solver: ": table.solver, "Parameters: ": table.params };
  for (const [label, column] of Object.entries(columns)) {
    if (column.at(row).length > MAX_WHOLE_CHARS) {
      nodes.push(labelledCode(label, column.at(row)));
    }
  }
  return nodes;
}

// What a problem's line opens into: its keys, a command, and a table of its candidates.
function raceDetails({ races, tables }, race) {
  const command = labelledCode("For a command that races it again: ", `tunery show ${races.problem_id.at(race)}`);
  // `candidates` has the rows of one race after another.
  const firstCandidate = sum(races.row_count.subarray(0, race), (count) => count);
  const table = new Table(element("div"), candidateColumns(tables.candidates), new PrivateState(() => table.show()));
  table.show(range(races.row_count[race], firstCandidate));
  return [...wholeTexts(races, race), command, table.node];
}

// What says which problem a row is about, and which candidate it has.
function identityColumns(table, solverTitle) {
  const saved = (name, column = table[name]) => savedColumn(name, (row) => column.at(row));
  const solver = packedTextColumn("winner", solverTitle, table.solver);
  const solverOrNone = { ...solver, nodesOf: (row) => [fitted(table.solver.at(row) || "none")] };
  return [
    saved("problem_id"),
    saved("key", table.find_key),
    packedTextColumn("op", "Operation", table.op),
    saved("dtype"),
    saved("layout"),
    packedTextColumn("shape", "Shape", table.shape),
    withNote(solverOrNone, (row) => table.params.at(row)),
    saved("params"),
  ];
}

// The winner is compared with the default or, if no default was timed, with the next solver.
function comparisonColumns({ summary }, numbers) {
  const hasDefaults = summary.compared > 0;
  const hasLeads = summary.solvers.some((solver) => isKnown(solver.slowdown));
  return [
    numberColumn("default_ms", hasDefaults ? "Default" : null, numbers.default, formatMs),
    numberColumn("gain", hasDefaults ? "Gain" : null, numbers.gain, formatRatio),
    numberColumn("lead", hasLeads && !hasDefaults ? "Lead" : null, numbers.lead, formatRatio),
  ];
}

// Imported winners are all unchecked, and a warning says so once.
function markedIfUnchecked(column, { races, summary }) {
  if (column.name !== "winner" || summary.source !== "measured") {
    return column;
  }
  return withNote(column, (row) => (races.unchecked[row] ? "(unchecked)" : ""));
}

// Each function below gives a listing for search.js, with the Table that shows it as `view`.

function racedListing(selection, address) {
  const { races, rows } = selection;
  const numbers = {
    time: (row) => races.best_ms[row],
    default: (row) => races.default_ms[row],
    gain: selection.gain,
    lead: selection.lead,
    share: selection.share,
    rate: selection.flopsPerSecond,
    calls: (row) => selection.calls[row],
    failures: (row) => races.failures[row],
  };
  const hasRates = rows.some((row) => isKnown(numbers.rate(row)));
  const columns = [
    ...identityColumns(races, "Winner").map((column) => markedIfUnchecked(column, selection)),
    savedColumn("checked", (row) => isKnown(races.best_ms[row]) && !races.unchecked[row]),
    numberColumn("calls", "Calls", numbers.calls, formatCount),
    numberColumn("time_ms", "Time", numbers.time, formatMs),
    ...comparisonColumns(selection, numbers),
    numberColumn("share", "Share", numbers.share, formatPercent),
    numberColumn("flops_per_s", hasRates ? "Rate" : null, numbers.rate, formatFlopRate),
    savedColumn("flops_per_byte", selection.flopsPerByte),
    failuresColumn(numbers.failures),
  ];
  const view = pageTable("problems", columns, selection, address, {
    noun: "problem",
    sortBy: "-share",
    emptyText: rows.length > 0 ? "No problem matches." : "No problem has a race or a time.",
    details: {
      // One problem may have a race in each of two layouts.
      idOf: (race) => races.problem_id.at(race) + races.layout.at(race),
      nodesOf: (race) => raceDetails(selection, race),
    },
  });
  return { table: races, rows, numbers, view };
}

// For entries that belong to no workload, and count in no figure. `id` names both their table and its node.
function entryListing(id, rows, columns, source, selection, address) {
  const table = selection.tables[id];
  const detailsOf = (row) => [labelledCode("Id: ", table.problem_id.at(row) || "none"), ...wholeTexts(table, row)];
  const view = new Table(byId(id), columns, address, {
    emptyText: "No entry matches.",
    origin: { ...fieldsOf(selection.summary, TARGET_FIELDS), source },
    details: { idOf: String, nodesOf: detailsOf },
  });
  showCard(view.node, rows.length > 0);
  return { table, rows, numbers: {}, view };
}

function predictedListing(selection, address) {
  const table = selection.tables.predicted;
  const formatConfirmed = (isConfirmed) => (isConfirmed ? "Confirmed" : "Not confirmed");
  const columns = [
    ...identityColumns(table, "Predicted winner"),
    numberColumn("confidence", "Confidence", (row) => table.confidence[row], formatPercent),
    numberColumn("confirmed", "Applies", (row) => table.confirmed[row], formatConfirmed),
  ];
  return entryListing("predicted", selection.predictedRows, columns, "predicted", selection, address);
}

function untimedListing(selection, address) {
  const columns = identityColumns(selection.tables.untimed, "Solver");
  return entryListing("untimed", selection.untimedRows, columns, "imported", selection, address);
}
