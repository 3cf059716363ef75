// Numbers as people read them. Each `format` function gives an empty text for a missing number.

function blankIfMissing(format) {
  return (value) => (isKnown(value) ? format(value) : "");
}

const formatCount = blankIfMissing(new Intl.NumberFormat("en", { maximumFractionDigits: 2 }).format);
const formatThreeDigits = blankIfMissing(new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format);
const formatExponential = blankIfMissing((value) => value.toExponential(1));

const formatRatio = blankIfMissing((ratio) => {
  const digits = ratio < 100 ? ratio.toFixed(2) : formatThreeDigits(ratio);
  return `${digits}x`;
});

const formatPercent = blankIfMissing((share) => {
  const roundsToZero = share > 0 && share < 0.0005;
  return roundsToZero ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
});

// Makes a function that writes a value in the largest unit that it reaches. The units come smallest first.
function inUnits(units) {
  return blankIfMissing((value) => {
    const unit = units.findLast(({ size }) => value >= size) ?? units[0];
    return `${formatThreeDigits(value / unit.size)} ${unit.name}`;
  });
}

// Units of which each is `factor` times the one before it.
function unitsByFactor(factor, names) {
  return names.map((name, power) => ({ name, size: factor ** power }));
}

function withSiPrefixes(unit) {
  const names = ["", "k", "M", "G", "T", "P"].map((prefix) => prefix + unit);
  return unitsByFactor(1000, names);
}

const formatMs = inUnits([
  { name: "µs", size: 1e-3 },
  { name: "ms", size: 1 },
  { name: "s", size: 1e3 },
]);
const formatBytes = inUnits(unitsByFactor(1024, ["B", "KiB", "MiB", "GiB"]));
const formatFlopRate = inUnits(withSiPrefixes("FLOP/s"));
const formatByteRate = inUnits(withSiPrefixes("B/s"));

// "1 problem" or "2 problems".
function plural(count, noun) {
  const ending = count === 1 ? "" : "s";
  return `${formatCount(count)} ${noun}${ending}`;
}
