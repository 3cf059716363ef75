// Bar charts. They are lists of links and not drawings, so their labels wrap, and the keyboard reaches them.
//
// A bar has a `label`, a `length`, and a `text` beside it. It may also have `behind`, the length of a grey bar behind
// it, and a `search` for the problems that it stands for, with their `count`.

function barStroke(className, length, longest) {
  const stroke = element("span", { className });
  stroke.style.width = `${(100 * length) / longest || 0}%`;
  return stroke;
}

function barItem({ label, length, behind, text, search, count }, longest, address) {
  const track = element("span", { className: "track" }, barStroke("stroke", length, longest));
  if (behind) {
    track.prepend(barStroke("stroke behind", behind, longest));
  }
  const parts = [fitted(label, "label"), track, element("b", { className: "value" }, text)];
  if (search) {
    parts.push(element("span", { className: "count" }, plural(count, "problem")));
  }
  const item = search ? searchLink(address, search, ...parts) : element("div", {}, ...parts);
  return element("li", {}, item);
}

function barList(bars, address) {
  const longest = Math.max(...bars.map((bar) => Math.max(bar.length, bar.behind ?? 0)));
  return element("ol", { className: "bars" }, ...bars.map((bar) => barItem(bar, longest, address)));
}
