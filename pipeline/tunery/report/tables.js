// The tables. Only one page of rows is ever in the document, and all text goes in as text nodes.

const PAGE_ROWS = 15;

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const numberColumn = (title, value, format) => ({ title, value, text: (row) => format(value(row)), numeric: true });
const packedColumn = (title, column) => ({ title, value: (row) => column.codes[row], text: (row) => column.at(row) });

function textColumn(title, rows, text) {
  const order = rows.map(text).sort();
  return { title, text, value: (row) => order.indexOf(text(row)) };
}

class Table {
  // `details` gives what a row opens into. `sort` is the title of the column to start with, largest first.
  constructor(node, columns, { details, sort, empty }) {
    Object.assign(this, { node, columns, details, empty, descending: true });
    this.sort = columns.find((column) => column.title === sort);
  }

  show(rows) {
    this.rows = this.sort ? sortedBy(rows, this.sort.value, this.descending) : rows;
    this.turnTo(0);
  }

  turnTo(start) {
    const focused = [...this.node.querySelectorAll("button")].indexOf(document.activeElement);
    if (!this.rows.length) return this.node.replaceChildren(element("p", { className: "empty" }, this.empty));
    const head = element("thead", {}, element("tr", {}, ...this.columns.map((column) => this.heading(column))));
    const body = element("tbody", {}, ...this.rows.slice(start, start + PAGE_ROWS).map((row) => this.line(row)));
    this.node.replaceChildren(element("div", { className: "scroll" }, element("table", {}, head, body)));
    if (this.rows.length > PAGE_ROWS) this.node.append(this.pager(start));
    if (this.details && this.rows.length === 1) body.firstChild.click();
    this.node.querySelectorAll("button")[focused]?.focus();
  }

  heading(column) {
    const onclick = () => {
      this.descending = column === this.sort ? !this.descending : Boolean(column.numeric);
      this.sort = column;
      this.show(this.rows);
    };
    const ariaSort = column === this.sort ? (this.descending ? "descending" : "ascending") : null;
    const button = element("button", { onclick }, column.title);
    return element("th", { className: column.numeric ? "number" : "", ariaSort }, button);
  }

  line(row) {
    const cells = this.columns.map((column) => {
      const className = `${column.numeric ? "number" : ""} ${column.bad?.(row) ? "bad" : ""}`;
      return element("td", { className }, column.text(row));
    });
    const line = element("tr", {}, ...cells);
    if (!this.details) return line;
    const onclick = () => {
      const open = line.ariaExpanded === "true";
      line.ariaExpanded = String(!open);
      if (open) return line.nextSibling.remove();
      const cell = element("td", { colSpan: cells.length }, ...this.details(row));
      line.after(element("tr", { className: "details" }, cell));
    };
    const onkeydown = (event) => {
      if (event.key === "Enter") onclick();
    };
    return Object.assign(line, { tabIndex: 0, ariaExpanded: "false", onclick, onkeydown });
  }

  pager(start) {
    const end = Math.min(start + PAGE_ROWS, this.rows.length);
    const button = (text, to, disabled) => element("button", { disabled, onclick: () => this.turnTo(to) }, text);
    return element("div", { className: "pager" },
      element("span", {}, `${count(start + 1)}-${count(end)} of ${count(this.rows.length)}`),
      button("Previous", start - PAGE_ROWS, start === 0), button("Next", end, end === this.rows.length));
  }
}

function raceDetails({ races }, candidates, race) {
  const { rank, solver, params, status, time_ms, spread, error, workspace_bytes, notes, message } = candidates;
  const columns = [
    numberColumn("Rank", (row) => rank[row], count),
    packedColumn("Solver", solver),
    packedColumn("Parameters", params),
    { ...packedColumn("Status", status), bad: (row) => !["ok", "skipped"].includes(status.at(row)) },
    numberColumn("Time", (row) => time_ms[row], duration),
    numberColumn("Spread", (row) => spread[row], percent),
    numberColumn("Error", (row) => error[row], orBlank((value) => value.toExponential(1))),
    numberColumn("Workspace", (row) => workspace_bytes[row], byteSize),
    { ...packedColumn("Notes", notes), text: (row) => [notes.at(row), message.at(row)].filter(Boolean).join(", ") },
  ];
  const first = sum(races.row_count.subarray(0, race), (rows) => rows);
  const node = element("div");
  new Table(node, columns, {}).show(range(races.row_count[race], first));
  const fact = (label, text) => (text ? element("p", {}, label, element("code", {}, text)) : "");
  return [
    fact("Find key: ", races.find_key.at(race)),
    fact("For a command that races it again: ", `tunery show ${races.problem_id.at(race)}`),
    node,
  ];
}

function problemsTable(node, selection, candidates) {
  const { races, summary, calls, spentMs } = selection;
  const mark = (row) => (races.unchecked[row] && summary.source === "measured" ? " (unchecked)" : "");
  const againstDefault = [
    numberColumn("Default", (row) => races.default_ms[row], duration),
    numberColumn("Gain", selection.gain, times),
  ];
  const columns = [
    packedColumn("Operation", races.op),
    packedColumn("Shape", races.shape),
    { ...packedColumn("Winner", races.best_solver), text: (row) => (races.best_solver.at(row) || "none") + mark(row) },
    numberColumn("Calls", (row) => calls[row], count),
    numberColumn("Time", (row) => races.best_ms[row], duration),
    ...(summary.compared ? againstDefault : [numberColumn("Lead", selection.lead, times)]),
    numberColumn("Share", (row) => spentMs(row) / summary.total_ms, percent),
    numberColumn("Rate", selection.flopsPerS, flopRate),
    { ...numberColumn("Failures", (row) => races.failures[row], count), bad: (row) => races.failures[row] },
  ];
  const details = (race) => raceDetails(selection, candidates, race);
  return new Table(node, columns, { details, sort: "Share", empty: "No problem matches." });
}

function showSolvers(node, solvers) {
  const columns = [
    textColumn("Solver", solvers, (row) => row.solver),
    numberColumn("Problems entered", (row) => row.problems, count),
    numberColumn("Wins", (row) => row.wins, count),
    numberColumn("Win rate", (row) => row.wins / row.problems, percent),
    numberColumn("Time added without it", (row) => row.extra_share, percent),
    numberColumn("Mean lead where it wins", (row) => row.slowdown, times),
    numberColumn("Only solver of", (row) => row.only_solver ?? 0, count),
    { ...numberColumn("Failures", (row) => row.failures, count), bad: (row) => row.failures },
  ];
  new Table(node, columns, { sort: "Wins", empty: "No solver ran." }).show(solvers);
}

function showFailures(node, failures) {
  const columns = [
    { ...textColumn("Status", failures, (row) => row.status), bad: (row) => row.status !== "skipped" },
    textColumn("Solver", failures, (row) => row.solver || "(the whole problem)"),
    numberColumn("Candidates", (row) => row.candidates, count),
    textColumn("Example", failures, (row) => row.message ?? "The file's time or workspace is impossible"),
  ];
  new Table(node, columns, { empty: "No candidate failed." }).show(failures);
}
