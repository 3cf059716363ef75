// The text of a search, and its terms. What the terms mean is in search.js.
//
// A term is a word, `field:value` or a comparison such as `time>2ms`. A `-` before it negates it. In double quotes a
// value may hold spaces, and a quote is written twice. A quote that is not yet closed runs to the end.

const TERM =
  /(?<minus>-(?=\S))?(?:(?<field>[a-z]+)(?<operator>:|[<>]=?))?(?:"(?<quoted>(?:[^"]|"")*)"?|(?<plain>\S+))/gi;
// A text box drops line breaks, so they are written as the symbols for them.
const LINE_BREAK_SYMBOLS = [
  ["\n", "␊"],
  ["\r", "␍"],
];

function unquoted(quoted) {
  let value = quoted.replaceAll('""', '"');
  for (const [lineBreak, symbol] of LINE_BREAK_SYMBOLS) {
    value = value.replaceAll(symbol, lineBreak);
  }
  return value;
}

function quotedIfNeeded(value) {
  if (/^[^\s"*]+$/.test(value)) {
    return value;
  }
  let quoted = value.replaceAll('"', '""');
  for (const [lineBreak, symbol] of LINE_BREAK_SYMBOLS) {
    quoted = quoted.replaceAll(lineBreak, symbol);
  }
  return `"${quoted}"`;
}

// `isField` says whether a name is that of a field. A term that starts with any other, as `bf16>fp32` or a name with
// `::` may, is a word.
function parseTerms(text, isField) {
  return [...text.matchAll(TERM)].map(({ 0: whole, groups }) => {
    const { minus, field, operator, quoted, plain } = groups;
    const isQuoted = quoted !== undefined;
    const term = { text: whole, isNegated: Boolean(minus), isQuoted, value: isQuoted ? unquoted(quoted) : plain };
    if (!field) {
      return term;
    }
    if (isField(field.toLowerCase())) {
      return { ...term, field: field.toLowerCase(), operator };
    }
    return { ...term, value: `${field}${operator}${term.value}` };
  });
}

// The term for the rows whose field has exactly this value.
function exactTerm(field, value) {
  return `${field}:${quotedIfNeeded(value)}`;
}
