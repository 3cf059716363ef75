// The columns of tables.
//
// A column has a `name`, by which addresses and saved files know it, and a `title`. One without a title is saved, but
// not shown. Its functions take a row: `getValue` gives what is saved, `sortKeyOf` the number to sort by, `nodesOf`
// what is shown, and the optional `isBad` whether to show it in red. A column that `isNumeric` is aligned to the right.

function numberColumn(name, title, getValue, format) {
  return { name, title, isNumeric: true, getValue, sortKeyOf: getValue, nodesOf: (row) => [format(getValue(row))] };
}

// For a TextColumn, whose codes are already in the order of its texts.
function packedTextColumn(name, title, column) {
  const getValue = (row) => column.at(row);
  return { name, title, getValue, sortKeyOf: (row) => column.codes[row], nodesOf: (row) => [fitted(getValue(row))] };
}

// For the text of a list of objects.
function textColumn(name, title, rows, getValue) {
  const sortedTexts = rows.map(getValue).sort();
  const places = new Map(sortedTexts.map((text, place) => [text, place]));
  const sortKeyOf = (row) => places.get(getValue(row));
  return { name, title, getValue, sortKeyOf, nodesOf: (row) => [fitted(getValue(row))] };
}

function savedColumn(name, getValue) {
  return { name, getValue };
}

// A count that is red unless it is zero.
function failuresColumn(getValue) {
  return { ...numberColumn("failures", "Failures", getValue, formatCount), isBad: (row) => getValue(row) > 0 };
}

// The column with a second, fainter line in those cells for which `noteOf` gives a text.
function withNote(column, noteOf) {
  const nodesOf = (row) => {
    const note = noteOf(row);
    return note ? [...column.nodesOf(row), fitted(note, "note")] : column.nodesOf(row);
  };
  return { ...column, nodesOf };
}
