// The tables of solvers and of failures. Each function shows its table, and returns it.

function showSolvers(selection, address) {
  const { solvers } = selection.summary;
  const wins = numberColumn("wins", "Wins", (row) => row.wins, formatCount);
  const linkToWins = (row) => searchLink(address, exactTerm("winner", row.solver), formatCount(row.wins));
  // Without any other solver to take its problems, there is no time to compare with.
  const extraShareOf = (row) => (isKnown(row.slowdown) ? row.extra_share : null);
  const columns = [
    textColumn("solver", "Solver", solvers, (row) => row.solver),
    numberColumn("problems", "Problems entered", (row) => row.problems, formatCount),
    { ...wins, nodesOf: (row) => (row.wins > 0 ? [linkToWins(row)] : wins.nodesOf(row)) },
    numberColumn("win_rate", "Win rate", (row) => row.wins / row.problems, formatPercent),
    numberColumn("extra_share", "Time added without it", extraShareOf, formatPercent),
    numberColumn("slowdown", "Mean lead where it wins", (row) => row.slowdown, formatRatio),
    numberColumn("only_solver", "Only solver of", (row) => row.only_solver ?? 0, formatCount),
    failuresColumn((row) => row.failures),
  ];
  const options = { noun: "solver", sortBy: "-wins", emptyText: "No solver ran." };
  const table = pageTable("solvers", columns, selection, address, options);
  showCard(table.node, selection.rows.length > 0);
  table.show(solvers);
  return table;
}

function showFailures(selection, address) {
  const { failures } = selection.summary;
  const columns = [
    { ...textColumn("status", "Status", failures, (row) => row.status), isBad: (row) => isFailure(row.status) },
    textColumn("solver", "Solver", failures, (row) => row.solver || "(the whole problem)"),
    numberColumn("candidates", "Candidates", (row) => row.candidates, formatCount),
    // Only an imported entry fails without a message.
    textColumn("example", "Example", failures, (row) => row.message ?? "The file's time or workspace is impossible"),
  ];
  const table = pageTable("failures", columns, selection, address, { emptyText: "No candidate failed." });
  showCard(table.node, selection.rows.length > 0);
  table.show(failures);
  return table;
}
