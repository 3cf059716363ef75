// What the terms of a search mean.
//
// A listing is something to search: `rows` of a `table`, and `numbers`, which are functions of a row by their names.
// Each term gets one reading for all listings: a `meaning` in words, and `testFor`, a function from a listing to a test
// of its rows. Tests of texts run once for each distinct text.

// The columns that each field looks in. A column that `isList` holds one value a line.
const TEXT_FIELDS = new Map([
  ["op", { title: "operation", columns: ["op"] }],
  ["dtype", { title: "data type", columns: ["dtype"] }],
  ["layout", { title: "layout", columns: ["layout"] }],
  ["shape", { title: "shape", columns: ["shape"] }],
  ["winner", { title: "winner", columns: ["solver"] }],
  ["params", { title: "parameters", columns: ["params"] }],
  ["failure", { title: "failure", columns: ["faults"], isList: true }],
  ["key", { title: "key", columns: ["find_key", "other_keys"], isList: true }],
  ["id", { title: "id", columns: ["problem_id"] }],
]);

// For each number, what the units that may follow it are worth.
const TIME_UNITS = { "": 1, ms: 1, us: 1e-3, µs: 1e-3, s: 1e3 };
const RATIO_UNITS = { "": 1, x: 1 };
const NUMBER_FIELDS = new Map([
  ["time", TIME_UNITS],
  ["default", TIME_UNITS],
  ["gain", RATIO_UNITS],
  ["lead", RATIO_UNITS],
  ["share", { "": 1, "%": 0.01 }],
  ["rate", { "": 1, k: 1e3, m: 1e6, g: 1e9, t: 1e12, p: 1e15 }],
  ["calls", { "": 1 }],
  ["failures", { "": 1 }],
]);
const QUANTITY = /^(?<digits>\d+(?:\.\d*)?(?:e[+-]?\d+)?|\.\d+)(?<unit>[a-zµ%]*)$/;
const COMPARISONS = {
  "<": { words: "is below", holds: (a, b) => a < b },
  "<=": { words: "is at most", holds: (a, b) => a <= b },
  ">": { words: "is above", holds: (a, b) => a > b },
  ">=": { words: "is at least", holds: (a, b) => a >= b },
  ":": { words: "is", holds: (a, b) => a === b },
};

// The columns that say what a problem is, and the characters between their words.
const DESCRIBING_COLUMNS = ["op", "shape", "faults"];
const WORD_SEPARATORS = String.raw`\s_+/,>`;
// Words of the notation, which never mean a solver's name, even if no problem has them: sizes such as `n8`, `f3x3` and
// `64>128`, data types, layouts, directions and epilogues.
const NOTATION = [
  /^[a-z]?\d+(?:[x>]\d+)*$/,
  /^(?:fp|bf|tf|u?int)\d+$/,
  /^(?:n[cdhw]{3,4}|chwn|[nt]{2})$/,
  /^(?:fprop|dgrad|wgrad)$/,
  /^(?:bias|relu|gelu|swish)$/,
];
const ID_PREFIX = /^[0-9a-f]{6,}$/i;

function isField(name) {
  return TEXT_FIELDS.has(name) || NUMBER_FIELDS.has(name);
}

function columnsOf(listing, names) {
  return names.map((name) => listing.table[name]).filter(Boolean);
}

function anyTextPasses(listings, names, test) {
  return listings.some((listing) => columnsOf(listing, names).some((column) => column.labels.some(test)));
}

function textReading(meaning, names, test) {
  const testFor = (listing) => {
    const tests = columnsOf(listing, names).map((column) => column.where(test));
    return (row) => tests.some((passes) => passes(row));
  };
  return { meaning, testFor };
}

// Whether a text holds the word, in either case, between separators.
function wholeWordTest(word, separators) {
  const literal = word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const pattern = new RegExp(`(?<![^${separators}])${literal}(?![^${separators}])`, "i");
  return (text) => pattern.test(text);
}

// Whether a text fits a pattern, in either case, in which `*` stands for anything. A regular expression could take
// hours over a pattern with many stars.
function wildcardTest(pattern) {
  const [start, ...parts] = pattern.toLowerCase().split("*");
  const end = parts.pop();
  return (label) => {
    const text = label.toLowerCase();
    let position = start.length;
    for (const part of parts) {
      const found = text.indexOf(part, position);
      if (found < 0) {
        return false;
      }
      position = found + part.length;
    }
    return label !== "" && text.startsWith(start) && text.slice(position).endsWith(end);
  };
}

// Turns a test of one value into a test of a field's text.
function fieldTest({ isList }, test) {
  return isList ? (text) => (text.includes("\n") ? text.split("\n").some(test) : test(text)) : test;
}

function hasValue(listings, name, value) {
  const field = TEXT_FIELDS.get(name);
  const isValue = fieldTest(field, (text) => text === value);
  return anyTextPasses(listings, field.columns, isValue);
}

// Case counts only if some value is spelled just so. Two solvers whose names differ only in case thus stay apart.
function fieldReading({ field: name, value, isQuoted }, listings) {
  const field = TEXT_FIELDS.get(name);
  const meaningOf = (verb) => `${field.title} ${verb} ${value}`;
  const reading = (verb, test) => textReading(meaningOf(verb), field.columns, fieldTest(field, test));
  if (value.includes("*") && !isQuoted) {
    return reading("fits", wildcardTest(value));
  }
  if (hasValue(listings, name, value)) {
    return reading("is", (text) => text === value);
  }
  const lowerCase = value.toLowerCase();
  return reading("is", (text) => text.toLowerCase() === lowerCase);
}

// A term that cannot be read matches nothing, so that no row seems to have passed it.
function mistake(term, advice) {
  return { meaning: `${term.text}: ${advice}`, isMistake: true, testFor: () => () => false };
}

function numberReading(term) {
  const { field, operator, value } = term;
  const units = NUMBER_FIELDS.get(field);
  const { digits, unit } = QUANTITY.exec(value.toLowerCase())?.groups ?? {};
  if (!digits || !Object.hasOwn(units, unit)) {
    const names = Object.keys(units).filter(Boolean).join(", ");
    return mistake(term, names ? `expected a number, perhaps with one of the units ${names}` : "expected a number");
  }
  // The columns hold 32-bit floats, in which 0.1 is a little more than 0.1.
  const limit = Math.fround(Number(digits) * units[unit]);
  const { words, holds } = COMPARISONS[operator];
  const testFor = ({ numbers }) => {
    const getValue = numbers[field] ?? (() => NaN);
    return (row) => holds(Math.fround(getValue(row)), limit);
  };
  return { meaning: `${field} ${words} ${value}`, testFor };
}

// A word gets the first reading that fits it, so a word that describes problems never matches a part of a name.
function wordReading({ value: word }, listings) {
  const exactly = (field) => fieldReading({ field, value: word, isQuoted: true }, listings);
  const describes = wholeWordTest(word, WORD_SEPARATORS);
  const asDescription = textReading(`the problem has the word ${word}`, DESCRIBING_COLUMNS, describes);
  const lowerCase = word.toLowerCase();
  const startsId = (id) => id.startsWith(lowerCase);

  if (anyTextPasses(listings, DESCRIBING_COLUMNS, describes)) {
    return asDescription;
  }
  if (hasValue(listings, "key", word)) {
    return exactly("key");
  }
  if (ID_PREFIX.test(word) && anyTextPasses(listings, ["problem_id"], startsId)) {
    return textReading(`id starts with ${word}`, ["problem_id"], startsId);
  }
  if (anyTextPasses(listings, ["solver"], (name) => name.toLowerCase() === lowerCase)) {
    return exactly("winner");
  }
  if (NOTATION.some((pattern) => pattern.test(lowerCase))) {
    return asDescription;
  }
  if (word.includes("=")) {
    return textReading(`parameters include ${word}`, ["params"], wholeWordTest(word, String.raw`\s,;`));
  }
  return textReading(`winner's name contains ${word}`, ["solver"], (name) => name.toLowerCase().includes(lowerCase));
}

function positiveReading(term, listings) {
  if (NUMBER_FIELDS.has(term.field)) {
    return numberReading(term);
  }
  if (!term.field) {
    return wordReading(term, listings);
  }
  return term.operator === ":" ? fieldReading(term, listings) : mistake(term, `expected ${term.field}:VALUE`);
}

function readingOf(term, listings) {
  const reading = positiveReading(term, listings);
  if (!term.isNegated || reading.isMistake) {
    return reading;
  }
  const testFor = (listing) => {
    const passes = reading.testFor(listing);
    return (row) => !passes(row);
  };
  return { meaning: `not: ${reading.meaning}`, testFor };
}

// The rows of a listing that pass every reading.
function matchingRows(listing, readings) {
  let rows = listing.rows;
  for (const reading of readings) {
    rows = rows.filter(reading.testFor(listing));
  }
  return rows;
}

// The search for one race alone. A problem may have been raced under two keys.
function searchForRace({ races, rows }, race) {
  const idTerm = exactTerm("id", races.problem_id.at(race));
  const { codes } = races.problem_id;
  const hasTwin = rows.some((row) => codes[row] === codes[race] && row !== race);
  return hasTwin ? `${idTerm} ${exactTerm("key", races.find_key.at(race))}` : idTerm;
}
