// Unpacking the columns that packing.py wrote, and numbers as people read them.

function decoded(base64) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(base64);
  const text = atob(base64);
  return new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
}

function inflated(base64) {
  return new Response(new Response(decoded(base64)).body.pipeThrough(new DecompressionStream("deflate")));
}

class TextColumn {
  constructor(codes, labels) {
    Object.assign(this, { codes, labels });
  }

  at(row) {
    return this.labels[this.codes[row]];
  }

  // A test of rows for a lower-case word, which reads each distinct text once.
  containing(word) {
    this.lowered ??= this.labels.map((label) => label.toLowerCase());
    const hits = this.lowered.map((label) => label.includes(word));
    return (row) => hits[this.codes[row]];
  }
}

async function unpackedColumn({ array, values, labels }) {
  const numbers = new globalThis[array](await inflated(values).arrayBuffer());
  return labels ? new TextColumn(numbers, await inflated(labels).json()) : numbers;
}

async function unpacked(table) {
  const columns = Object.entries(table).map(async ([name, column]) => [name, await unpackedColumn(column)]);
  return Object.fromEntries(await Promise.all(columns));
}

const range = (length, start = 0) => new Array(length).fill(start).map((first, i) => first + i);
const sum = (rows, value) => rows.reduce((total, row) => total + value(row), 0);
const extent = (values) => [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b), values[0]));
const known = (value) => value !== null && !Number.isNaN(value);

// Rows without a value come last in either direction.
function sortedBy(rows, value, descending) {
  const keys = new Float64Array(rows.length).map((_, i) => {
    const key = value(rows[i]);
    return known(key) ? (descending ? -key : key) : Number.MAX_VALUE;
  });
  return range(rows.length).sort((a, b) => keys[a] - keys[b]).map((i) => rows[i]);
}

function groupedBy(rows, key) {
  const groups = new Map();
  for (const row of rows) {
    const name = key(row);
    (groups.get(name) ?? groups.set(name, []).get(name)).push(row);
  }
  return groups;
}

const orBlank = (format) => (value) => (known(value) ? format(value) : "");
const count = orBlank(new Intl.NumberFormat("en", { maximumFractionDigits: 2 }).format);
const digits = orBlank(new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format);
const times = orBlank((ratio) => `${ratio < 100 ? ratio.toFixed(2) : digits(ratio)}x`);
const percent = orBlank((share) => (share > 0 && share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(1)}%`));
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

const inUnits = (units) => orBlank((value) => {
  const [size, name] = units.findLast(([size]) => value >= size) ?? units[0];
  return `${digits(value / size)} ${name}`;
});
const duration = inUnits([[1e-3, "µs"], [1, "ms"], [1e3, "s"]]);
const byteSize = inUnits(["B", "KiB", "MiB", "GiB"].map((name, i) => [1024 ** i, name]));
const perSecond = (unit) => inUnits(["", "k", "M", "G", "T", "P"].map((prefix, i) => [1000 ** i, prefix + unit]));
const flopRate = perSecond("FLOP/s");
const byteRate = perSecond("B/s");

// The problems of one device, provider, build, method and workload. A row is an index into `races`.
class Selection {
  constructor(summary, races, members, start) {
    Object.assign(this, { summary, races });
    this.rows = Array.from(members.race.subarray(start, start + summary.problems));
    this.calls = new Float64Array(races.best_ms.length);
    this.rows.forEach((row, i) => (this.calls[row] = members.calls[start + i]));
    this.solved = this.rows.filter((row) => known(races.best_ms[row]));
  }

  spentMs = (row) => this.calls[row] * this.races.best_ms[row];
  defaultSpentMs = (row) => this.calls[row] * this.races.default_ms[row];
  gain = (row) => this.races.default_ms[row] / this.races.best_ms[row];
  lead = (row) => this.races.fallback_ms[row] / this.races.best_ms[row];
  flopsPerS = (row) => (1e3 * this.races.flops[row]) / this.races.best_ms[row];
  bytesPerS = (row) => (1e3 * this.races.bytes[row]) / this.races.best_ms[row];
  name = (row) => `${this.races.op.at(row)} ${this.races.shape.at(row)}`;

  // The rows that have every word somewhere.
  matching(text) {
    const names = ["shape", "op", "best_solver", "faults", "find_key", "problem_id"];
    return text.toLowerCase().split(/\s+/).filter(Boolean).reduce((rows, word) => {
      const tests = names.map((name) => this.races[name].containing(word));
      return rows.filter((row) => tests.some((test) => test(row)));
    }, this.rows);
  }
}
