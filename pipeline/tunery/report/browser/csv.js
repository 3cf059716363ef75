// Saving rows as a CSV file.

// A spreadsheet would run a cell that starts like this, in some locales also with the signs' full-width forms.
const FORMULA_START = /^(?:[\t\r\n]|\s*[=+\-@＝＋－＠])/;
// The page holds most numbers as 32-bit floats, whose further digits are noise.
const SAVED_DIGITS = 7;
// Without this mark, Excel does not read a file as UTF-8.
const BYTE_ORDER_MARK = "\uFEFF";

function csvCell(value) {
  if (typeof value === "string") {
    const inert = FORMULA_START.test(value) ? `'${value}` : value;
    return `"${inert.replaceAll('"', '""')}"`;
  }
  if (!isKnown(value)) {
    return "";
  }
  if (typeof value === "number" && !Number.isSafeInteger(value)) {
    return String(Number(value.toPrecision(SAVED_DIGITS)));
  }
  return String(value);
}

function csvLine(values) {
  return `${values.map(csvCell).join(",")}\r\n`;
}

// Each line starts with the values of `origin`, so that the file says what it is about.
function saveCsv(fileName, origin, columns, rows) {
  const originValues = Object.values(origin);
  const heading = csvLine([...Object.keys(origin), ...columns.map((column) => column.name)]);
  const lines = rows.map((row) => csvLine([...originValues, ...columns.map((column) => column.getValue(row))]));
  const file = new Blob([BYTE_ORDER_MARK, heading, lines.join("")], { type: "text/csv" });
  const href = URL.createObjectURL(file);
  element("a", { href, download: fileName }).click();
  // The browser may read the file a little later.
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
