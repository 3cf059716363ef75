// The tables. Only one page of rows is ever in the document. All text goes in as text nodes, and never as markup.

const PAGE_ROWS = 15;
// A word that is too long for a column, such as the name of a solution of hipBLASLt. It is the pattern's one group.
const LONG_WORD = /(\S{65,})/;

function element(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  Object.assign(node, properties);
  node.append(...children);
  return node;
}

// The nodes for a text. A long word is cut off at the column's edge, and is shown whole under the pointer.
function fitted(text) {
  const cutOff = (word) => element("span", { className: "long", title: word }, word);
  return text.split(LONG_WORD).map((part, index) => (index % 2 ? cutOff(part) : part));
}

// A column has a `title`, and functions of a row: `textOf` gives what is shown, `sortKeyOf` the number to sort by,
// and the optional `isBad` whether to show it in red. A `numeric` column is aligned to the right.

function numberColumn(title, getValue, format) {
  return { title, numeric: true, sortKeyOf: getValue, textOf: (row) => format(getValue(row)) };
}

// For a TextColumn, whose codes are already in the order of its texts.
function packedTextColumn(title, column) {
  return { title, sortKeyOf: (row) => column.codes[row], textOf: (row) => column.at(row) };
}

// For the text of a list of objects.
function textColumn(title, rows, textOf) {
  const sortedTexts = rows.map(textOf).sort();
  const places = new Map(sortedTexts.map((text, place) => [text, place]));
  return { title, sortKeyOf: (row) => places.get(textOf(row)), textOf };
}

// A table that sorts when a heading is clicked, and has pages. Its options are all optional:
//   sortBy     the title of the column to sort by at first, largest first
//   emptyText  what is shown if there are no rows
//   detailsOf  a function from a row to the nodes that a click on it opens
class Table {
  constructor(node, columns, { sortBy, emptyText, detailsOf } = {}) {
    this.node = node;
    this.columns = columns;
    this.emptyText = emptyText;
    this.detailsOf = detailsOf;
    this.sortColumn = columns.find((column) => column.title === sortBy);
    this.descending = true;
    this.rows = [];
  }

  show(rows) {
    if (this.sortColumn) {
      this.rows = sortedBy(rows, this.sortColumn.sortKeyOf, { descending: this.descending });
    } else {
      this.rows = rows;
    }
    this.showPage(0);
  }

  showPage(start) {
    if (this.rows.length === 0) {
      this.node.replaceChildren(element("p", { className: "empty" }, this.emptyText));
      return;
    }
    // Every button is about to be replaced, so the keyboard's focus is carried over by its position.
    const focusedIndex = this.buttons().indexOf(document.activeElement);
    const headings = this.columns.map((column) => this.heading(column));
    const lines = this.rows.slice(start, start + PAGE_ROWS).map((row) => this.line(row));
    const head = element("thead", {}, element("tr", {}, ...headings));
    const body = element("tbody", {}, ...lines);
    this.node.replaceChildren(element("div", { className: "scroll" }, element("table", {}, head, body)));
    if (this.rows.length > PAGE_ROWS) {
      this.node.append(this.pager(start));
    }
    if (this.detailsOf && this.rows.length === 1) {
      this.toggleDetails(lines[0], this.rows[0]);
    }
    this.buttons()[focusedIndex]?.focus();
  }

  buttons() {
    return [...this.node.querySelectorAll("button")];
  }

  // A second click reverses the order. At the first, numbers start with the largest, and texts with A.
  sortBy(column) {
    if (column === this.sortColumn) {
      this.descending = !this.descending;
    } else {
      this.sortColumn = column;
      this.descending = Boolean(column.numeric);
    }
    this.show(this.rows);
  }

  heading(column) {
    const button = element("button", { onclick: () => this.sortBy(column) }, column.title);
    const heading = element("th", {}, button);
    heading.classList.toggle("number", Boolean(column.numeric));
    if (column === this.sortColumn) {
      heading.ariaSort = this.descending ? "descending" : "ascending";
    }
    return heading;
  }

  cell(column, row) {
    const cell = element("td", {}, ...fitted(column.textOf(row)));
    cell.classList.toggle("number", Boolean(column.numeric));
    cell.classList.toggle("bad", Boolean(column.isBad?.(row)));
    return cell;
  }

  line(row) {
    const cells = this.columns.map((column) => this.cell(column, row));
    const line = element("tr", {}, ...cells);
    if (this.detailsOf) {
      line.tabIndex = 0;
      line.ariaExpanded = "false";
      line.onclick = () => this.toggleDetails(line, row);
      line.onkeydown = (event) => {
        if (event.key === "Enter") {
          this.toggleDetails(line, row);
        }
      };
    }
    return line;
  }

  toggleDetails(line, row) {
    if (line.ariaExpanded === "true") {
      line.ariaExpanded = "false";
      line.nextSibling.remove();
      return;
    }
    line.ariaExpanded = "true";
    const cell = element("td", { colSpan: this.columns.length }, ...this.detailsOf(row));
    line.after(element("tr", { className: "details" }, cell));
  }

  pager(start) {
    const total = this.rows.length;
    const end = Math.min(start + PAGE_ROWS, total);
    const position = `${formatCount(start + 1)}-${formatCount(end)} of ${formatCount(total)}`;
    return element(
      "div",
      { className: "pager" },
      element("span", {}, position),
      element("button", { disabled: start === 0, onclick: () => this.showPage(start - PAGE_ROWS) }, "Previous"),
      element("button", { disabled: end === total, onclick: () => this.showPage(end) }, "Next"),
    );
  }
}

function isFailure(status) {
  return status !== "ok" && status !== "skipped";
}

function candidateColumns(candidates) {
  const { rank, solver, params, status, time_ms, spread, error, workspace_bytes, notes, message } = candidates;
  const notesOf = (row) => [notes.at(row), message.at(row)].filter(Boolean).join(", ");
  return [
    numberColumn("Rank", (row) => rank[row], formatCount),
    packedTextColumn("Solver", solver),
    packedTextColumn("Parameters", params),
    { ...packedTextColumn("Status", status), isBad: (row) => isFailure(status.at(row)) },
    numberColumn("Time", (row) => time_ms[row], formatMs),
    numberColumn("Spread", (row) => spread[row], formatPercent),
    numberColumn("Error", (row) => error[row], formatExponential),
    numberColumn("Workspace", (row) => workspace_bytes[row], formatBytes),
    { ...packedTextColumn("Notes", notes), textOf: notesOf },
  ];
}

function labelledCode(label, code) {
  return element("p", {}, label, element("code", {}, code));
}

// What a problem's line opens into: its key, a command, and a table of its candidates.
function raceDetails(races, candidates, race) {
  const nodes = [];
  const key = races.find_key.at(race);
  if (key) {
    nodes.push(labelledCode("Key: ", key));
  }
  nodes.push(labelledCode("For a command that races it again: ", `tunery show ${races.problem_id.at(race)}`));

  // `candidates` has the rows of one race after another.
  const firstCandidate = sum(races.row_count.subarray(0, race), (count) => count);
  const table = new Table(element("div"), candidateColumns(candidates));
  table.show(range(races.row_count[race], firstCandidate));
  nodes.push(table.node);
  return nodes;
}

// The winner is compared with the default or, if no default was timed, with the next solver.
function comparisonColumns({ races, summary, gain, lead }) {
  if (summary.compared > 0) {
    return [numberColumn("Default", (row) => races.default_ms[row], formatMs), numberColumn("Gain", gain, formatRatio)];
  }
  return [numberColumn("Lead", lead, formatRatio)];
}

// The table is empty until it is given rows to `show`.
function problemsTable(node, selection, candidates) {
  const { races, summary, calls, spentMs } = selection;
  const winnerOf = (row) => {
    const winner = races.best_solver.at(row) || "none";
    // Imported winners are all unchecked, and a warning says so once.
    const needsMark = races.unchecked[row] && summary.source === "measured";
    return needsMark ? `${winner} (unchecked)` : winner;
  };
  const failuresOf = (row) => races.failures[row];
  const columns = [
    packedTextColumn("Operation", races.op),
    packedTextColumn("Shape", races.shape),
    { ...packedTextColumn("Winner", races.best_solver), textOf: winnerOf },
    numberColumn("Calls", (row) => calls[row], formatCount),
    numberColumn("Time", (row) => races.best_ms[row], formatMs),
    ...comparisonColumns(selection),
    numberColumn("Share", (row) => spentMs(row) / summary.total_ms, formatPercent),
    numberColumn("Rate", selection.flopsPerSecond, formatFlopRate),
    { ...numberColumn("Failures", failuresOf, formatCount), isBad: (row) => failuresOf(row) > 0 },
  ];
  return new Table(node, columns, {
    sortBy: "Share",
    emptyText: "No problem matches.",
    detailsOf: (race) => raceDetails(races, candidates, race),
  });
}

function showSolvers(node, solvers) {
  const columns = [
    textColumn("Solver", solvers, (row) => row.solver),
    numberColumn("Problems entered", (row) => row.problems, formatCount),
    numberColumn("Wins", (row) => row.wins, formatCount),
    numberColumn("Win rate", (row) => row.wins / row.problems, formatPercent),
    numberColumn("Time added without it", (row) => row.extra_share, formatPercent),
    numberColumn("Mean lead where it wins", (row) => row.slowdown, formatRatio),
    numberColumn("Only solver of", (row) => row.only_solver ?? 0, formatCount),
    { ...numberColumn("Failures", (row) => row.failures, formatCount), isBad: (row) => row.failures > 0 },
  ];
  new Table(node, columns, { sortBy: "Wins", emptyText: "No solver ran." }).show(solvers);
}

function showFailures(node, failures) {
  const columns = [
    { ...textColumn("Status", failures, (row) => row.status), isBad: (row) => isFailure(row.status) },
    textColumn("Solver", failures, (row) => row.solver || "(the whole problem)"),
    numberColumn("Candidates", (row) => row.candidates, formatCount),
    // Only an imported entry fails without a message.
    textColumn("Example", failures, (row) => row.message ?? "The file's time or workspace is impossible"),
  ];
  new Table(node, columns, { emptyText: "No candidate failed." }).show(failures);
}

function showPredictions(node, predictions) {
  const columns = [
    textColumn("Problem", predictions, (row) => row.problem_id),
    textColumn("Shape", predictions, (row) => row.shape),
    textColumn("Predicted winner", predictions, (row) => `${row.solver} ${row.params}`.trim()),
    numberColumn("Confidence", (row) => row.confidence, formatPercent),
    textColumn("Applies", predictions, (row) => (row.confirmed ? "Confirmed by a worker" : "Not confirmed")),
  ];
  node.closest("section").hidden = predictions.length === 0;
  new Table(node, columns).show(predictions);
}
