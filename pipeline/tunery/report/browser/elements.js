// Making elements. All text goes in as text nodes, and never as markup.

// A longer text, such as the name of a solution of hipBLASLt, shows only its first lines.
const MAX_WHOLE_CHARS = 160;
// A word that may not fit a column. It is the pattern's one group.
const LONG_WORD = /(\S{19,})/;
// A line may break in such a word after its punctuation, and where a capital starts a part of it.
const BREAKS_IN_NAME = /(?<=[_+,;/])|(?<=[a-z])(?=[A-Z])/;

function byId(id) {
  return document.getElementById(id);
}

function element(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  Object.assign(node, properties);
  node.append(...children);
  return node;
}

// A text that wraps to fit a narrow place.
function wrapping(text, className = "") {
  const breakable = (word) => word.split(BREAKS_IN_NAME).flatMap((part) => [part, element("wbr")]);
  const parts = text.split(LONG_WORD).flatMap((part, index) => (index % 2 ? breakable(part) : part));
  return element("span", { className }, ...parts);
}

// The same, but a long text is cut short, and shown whole under the pointer.
function fitted(text, className = "") {
  const node = wrapping(text, className);
  if (text.length > MAX_WHOLE_CHARS) {
    node.classList.add("long");
    node.title = text;
  }
  return node;
}

// Shows or hides the card that holds a node.
function showCard(node, isShown) {
  node.closest("section").hidden = !isShown;
}
