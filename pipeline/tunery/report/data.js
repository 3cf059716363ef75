// The report's data: unpacking the columns that packing.py wrote, and choosing, sorting and grouping their rows.
//
// A table is an object of columns, and a row is an index into them. There can be hundreds of thousands of rows, so no
// object is ever made for one. A missing number is NaN in a column, and null in a summary.

function decodeBase64(base64) {
  if (Uint8Array.fromBase64) {
    return Uint8Array.fromBase64(base64);
  }
  // Older browsers lack that method.
  const text = atob(base64);
  return new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
}

// Returns a Response, from which the bytes can be taken as a buffer or as JSON.
function inflate(base64) {
  const compressed = new Response(decodeBase64(base64)).body;
  return new Response(compressed.pipeThrough(new DecompressionStream("deflate")));
}

// A column of text. `labels` are its distinct texts in sorted order, and `codes` has each row's index into them.
class TextColumn {
  constructor(codes, labels) {
    this.codes = codes;
    this.labels = labels;
    this.lowerCaseLabels = null; // made by the first search
  }

  at(row) {
    return this.labels[this.codes[row]];
  }

  // Returns a function that says whether a row contains a lower-case word. Each distinct text is searched only once.
  containing(word) {
    this.lowerCaseLabels ??= this.labels.map((label) => label.toLowerCase());
    const labelMatches = this.lowerCaseLabels.map((label) => label.includes(word));
    return (row) => labelMatches[this.codes[row]];
  }
}

async function unpackColumn({ array, values, labels }) {
  const TypedArray = globalThis[array];
  const numbers = new TypedArray(await inflate(values).arrayBuffer());
  if (!labels) {
    return numbers;
  }
  return new TextColumn(numbers, await inflate(labels).json());
}

async function unpackTable(table) {
  const entries = Object.entries(table).map(async ([name, column]) => [name, await unpackColumn(column)]);
  return Object.fromEntries(await Promise.all(entries));
}

function isKnown(value) {
  return value !== null && !Number.isNaN(value);
}

// `length` consecutive integers.
function range(length, start = 0) {
  return new Array(length).fill(0).map((_, index) => start + index);
}

function sum(items, getValue) {
  return items.reduce((total, item) => total + getValue(item), 0);
}

// The smallest and the largest value. `Math.min(...values)` would overflow the stack on a long list.
function extent(values) {
  const smallest = values.reduce((a, b) => Math.min(a, b), values[0]);
  const largest = values.reduce((a, b) => Math.max(a, b), values[0]);
  return [smallest, largest];
}

// A sorted copy. Items without a value come last in either direction.
function sortedBy(items, getValue, { descending }) {
  const keys = new Float64Array(items.length).map((_, index) => {
    const value = getValue(items[index]);
    if (!isKnown(value)) {
      return Number.MAX_VALUE;
    }
    return descending ? -value : value;
  });
  const order = range(items.length).sort((a, b) => keys[a] - keys[b]);
  return order.map((index) => items[index]);
}

function largestFirst(items, getValue) {
  return sortedBy(items, getValue, { descending: true });
}

// A list of groups, each a list of the items that share a key. They come in the order of their first items.
function groupedBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) {
      group.push(item);
    } else {
      groups.set(key, [item]);
    }
  }
  return [...groups.values()];
}

// The column `find_key` holds the key under which a library looks the problem up, whichever library that is.
const SEARCHED_COLUMNS = ["shape", "op", "best_solver", "faults", "find_key", "problem_id"];

// What the page shows at one time: the problems of one device, provider, build, method and workload.
// Its rows are indices into `races`, which all selections share. `members` lists the races of one selection after
// another, and this one's begin at `firstMember`.
class Selection {
  constructor(summary, races, members, firstMember) {
    this.summary = summary;
    this.races = races;
    this.rows = Array.from(members.race.subarray(firstMember, firstMember + summary.problems));
    this.solvedRows = this.rows.filter((row) => isKnown(races.best_ms[row]));
    this.calls = new Float64Array(races.best_ms.length);
    this.rows.forEach((row, index) => {
      this.calls[row] = members.calls[firstMember + index];
    });
  }

  // Functions of a row. They are fields and not methods, so that they can be passed around without `this`.
  spentMs = (row) => this.calls[row] * this.races.best_ms[row];
  defaultSpentMs = (row) => this.calls[row] * this.races.default_ms[row];
  // How many times faster the winner is than the default.
  gain = (row) => this.races.default_ms[row] / this.races.best_ms[row];
  // How many times faster the winner is than the next solver.
  lead = (row) => this.races.fallback_ms[row] / this.races.best_ms[row];
  flopsPerSecond = (row) => (1e3 * this.races.flops[row]) / this.races.best_ms[row];
  bytesPerSecond = (row) => (1e3 * this.races.bytes[row]) / this.races.best_ms[row];
  name = (row) => `${this.races.op.at(row)} ${this.races.shape.at(row)}`;

  // The rows that have each word of the text in some searched column.
  matching(text) {
    const words = text.toLowerCase().split(/\s+/).filter(Boolean);
    let rows = this.rows;
    for (const word of words) {
      const tests = SEARCHED_COLUMNS.map((name) => this.races[name].containing(word));
      rows = rows.filter((row) => tests.some((test) => test(row)));
    }
    return rows;
  }
}
