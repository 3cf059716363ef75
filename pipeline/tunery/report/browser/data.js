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
  }

  at(row) {
    return this.labels[this.codes[row]];
  }

  // Turns a test of a text into a test of a row. Each distinct text is tested only once.
  where(test) {
    const labelMatches = this.labels.map((label) => test(label));
    return (row) => labelMatches[this.codes[row]];
  }

  // The distinct texts of some rows, in sorted order.
  labelsOf(rows) {
    const isPresent = new Uint8Array(this.labels.length);
    for (const row of rows) {
      isPresent[this.codes[row]] = 1;
    }
    return this.labels.filter((_, code) => isPresent[code]);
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

// An object with the same names, whose values are unpacked side by side.
async function unpackEach(packed, unpack) {
  const entries = Object.entries(packed).map(async ([name, value]) => [name, await unpack(value)]);
  return Object.fromEntries(await Promise.all(entries));
}

function unpackTables(tables) {
  return unpackEach(tables, (table) => unpackEach(table, unpackColumn));
}

function isKnown(value) {
  return value !== null && value !== undefined && !Number.isNaN(value);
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
