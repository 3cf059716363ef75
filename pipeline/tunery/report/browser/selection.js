// What the page shows at one time: the results of one device, provider, build, method and workload.
//
// A summary is one of the `selections` that contents.py reads. A target is a device, provider, build and method. It has
// one summary for all of its problems, which comes first, and one for each workload.

const TARGET_FIELDS = ["device", "provider", "build", "method"];
const SELECTION_FIELDS = [...TARGET_FIELDS, "workload"];
const SERIES_FIELDS = SELECTION_FIELDS.filter((name) => name !== "build");

// A summary's texts for some fields. The workload of all problems is the empty text.
function fieldsOf(summary, names) {
  return Object.fromEntries(names.map((name) => [name, summary[name] ?? ""]));
}

// The rows of a table that agree with a summary in some fields.
function rowsAgreeing(table, summary, names) {
  const wanted = Object.entries(fieldsOf(summary, names));
  const rows = range(table.device.codes.length);
  return rows.filter((row) => wanted.every(([name, text]) => table[name].at(row) === text));
}

// Its `rows` are indices into `races`, which all selections share.
class Selection {
  constructor(summary, { summaries, versions, tables }) {
    const { races, members } = tables;
    // `members` lists the races of one selection after another.
    const firstMember = sum(summaries.slice(0, summaries.indexOf(summary)), (earlier) => earlier.problems);
    this.summary = summary;
    this.versions = new Map(Object.entries(versions));
    this.tables = tables;
    this.races = races;
    this.rows = Array.from(members.race.subarray(firstMember, firstMember + summary.problems));
    this.solvedRows = this.rows.filter((row) => isKnown(races.best_ms[row]));
    this.calls = new Float64Array(races.best_ms.length);
    this.rows.forEach((row, index) => {
      this.calls[row] = members.calls[firstMember + index];
    });
    this.predictedRows = rowsAgreeing(tables.predicted, summary, TARGET_FIELDS);
    this.untimedRows = rowsAgreeing(tables.untimed, summary, TARGET_FIELDS);
    this.changeRows = rowsAgreeing(tables.changes, summary, SERIES_FIELDS);
  }

  // Functions of a row. They are fields and not methods, so that they can be passed around without `this`.
  spentMs = (row) => this.calls[row] * this.races.best_ms[row];
  defaultSpentMs = (row) => this.calls[row] * this.races.default_ms[row];
  share = (row) => this.spentMs(row) / this.summary.total_ms;
  // How many times faster the winner is than the default.
  gain = (row) => this.races.default_ms[row] / this.races.best_ms[row];
  // How many times faster the winner is than the next solver.
  lead = (row) => this.races.fallback_ms[row] / this.races.best_ms[row];
  // A kernel whose FLOPs are not known is stored with none.
  flops = (row) => this.races.flops[row] || NaN;
  flopsPerSecond = (row) => (1e3 * this.flops(row)) / this.races.best_ms[row];
  flopsPerByte = (row) => this.flops(row) / this.races.bytes[row];
  bytesPerSecond = (row) => (1e3 * this.races.bytes[row]) / this.races.best_ms[row];
  name = (row) => `${this.races.op.at(row)} ${this.races.shape.at(row)}`;

  // A build's id, with the library's version if that is known.
  buildName = (build) => (this.versions.has(build) ? `${build} (${this.versions.get(build)})` : build);
}

// The summary that an address names, and those of its fields that fit none. A field that it lacks takes its default.
function summaryAt(address, summaries) {
  const unknownFields = [];
  let fitting = summaries;
  const narrow = (name) => {
    const wanted = address.get(name);
    const narrowed = fitting.filter((summary) => (summary[name] ?? "") === wanted);
    if (narrowed.length > 0) {
      fitting = narrowed;
    } else if (wanted !== null) {
      unknownFields.push(name);
    }
  };
  TARGET_FIELDS.forEach(narrow);
  fitting = targetsOf(fitting)[0];
  narrow("workload");

  // A sole workload is what was tuned, and unlike "All problems" it weighs each problem by its calls.
  const hasSoleWorkload = fitting.length === 2 && fitting[0].source === "measured";
  return { summary: hasSoleWorkload ? fitting[1] : fitting[0], unknownFields };
}

// Each target is a list of its summaries.
function targetsOf(summaries) {
  return groupedBy(summaries, (summary) => JSON.stringify(fieldsOf(summary, TARGET_FIELDS)));
}
