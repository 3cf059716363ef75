// The search box, the menus that write terms into it, and the line that says how each term was read.

const MENU_FIELDS = ["op", "dtype", "layout", "winner", "failure"];
// The tables that a search applies to. A new search starts them on their first page.
const SEARCHED_TABLES = ["problems", "predicted", "untimed"];
// What a menu shows if the search has terms for its field that are not simply one of its values.
const AS_TYPED = "as typed";

// The values that a field has in the listings, sorted.
function valuesOf(name, listings) {
  const { columns, isList } = TEXT_FIELDS.get(name);
  const labelsOf = (listing) => columnsOf(listing, columns).flatMap((column) => column.labelsOf(listing.rows));
  const labels = listings.flatMap(labelsOf);
  const values = isList ? labels.flatMap((label) => label.split("\n")) : labels;
  return [...new Set(values)].filter(Boolean).sort();
}

class Filters {
  constructor(address, listings) {
    this.address = address;
    this.listings = listings;
    this.box = byId("search");
    this.terms = [];
    // Each stretch of typing is one step of the browser's history. This is the address that the last key led to.
    this.typedHash = null;
    this.box.oninput = () => this.type();
    this.box.onchange = () => {
      this.typedHash = null;
    };
    byId("clear").onclick = () => this.searchFor("");
    this.menus = new Map(MENU_FIELDS.map((field) => [field, this.menu(field)]));
    byId("menus").replaceChildren(...[...this.menus.values()].map((menu) => menu.parentNode));
  }

  // An option's value is the term that it adds to the search.
  menu(field) {
    const values = valuesOf(field, this.listings);
    const menu = element("select", { name: field, onchange: () => this.choose(field, menu.value) });
    menu.append(new Option("Any", ""), element("option", { hidden: true, value: AS_TYPED }, "As typed"));
    for (const value of values) {
      menu.append(new Option(value, exactTerm(field, value)));
    }
    element("label", { hidden: values.length === 0 }, element("span", {}, TEXT_FIELDS.get(field).title), menu);
    return menu;
  }

  searchFor(text, options) {
    const fields = { q: text || null };
    for (const table of SEARCHED_TABLES) {
      fields[`${table}.page`] = null;
      fields[`${table}.open`] = null;
    }
    this.address.change(fields, options);
  }

  type() {
    this.searchFor(this.box.value, { replace: location.hash === this.typedHash });
    this.typedHash = location.hash;
  }

  // The chosen term comes first, where a quote that was left open cannot swallow it.
  choose(field, chosenTerm) {
    const others = this.terms.filter((term) => term.field !== field).map((term) => term.text);
    this.searchFor([chosenTerm, ...others].join(" ").trim());
  }

  showChoice(field, menu) {
    const terms = this.terms.filter((term) => term.field === field);
    menu.value = terms.map((term) => term.text).join(" ");
    if (menu.selectedIndex < 0) {
      menu.value = AS_TYPED;
    }
  }

  // Shows a search, and returns its readings.
  show(text) {
    if (this.box.value !== text) {
      this.box.value = text;
    }
    this.terms = parseTerms(text, isField);
    this.menus.forEach((menu, field) => this.showChoice(field, menu));
    const readings = this.terms.map((term) => readingOf(term, this.listings));
    const items = readings.map(({ meaning, isMistake }) => element("li", {}, fitted(meaning, isMistake ? "bad" : "")));
    byId("readings").replaceChildren(...items);
    return readings;
  }
}

// Shows the problems of another view, and takes the reader and the keyboard's focus to them.
function visitProblems(address, hash) {
  address.visit(hash);
  byId("problems-heading").focus({ preventScroll: true });
  byId("problems-heading").scrollIntoView();
}

// A link to the problems that match a search. Like any link, it can also be copied or opened in a new tab.
function searchLink(address, search, ...children) {
  const href = address.hashOf({ q: search });
  const onclick = (event) => {
    if (!(event.ctrlKey || event.metaKey || event.shiftKey)) {
      event.preventDefault();
      visitProblems(address, href);
    }
  };
  return element("a", { href, onclick }, ...children);
}
