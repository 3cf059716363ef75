// The page's address, which holds the whole view after its `#`: the selection, the search, and each table's order,
// page and open rows. The page is drawn from it, so Back, a reload and a copied link all show the same view.

class Address {
  // `onChange` is called whenever the view has changed.
  constructor(onChange) {
    this.onChange = onChange;
    // The fields that name the selection on show. Every new address has them, even if the reader never chose one.
    this.selection = {};
    addEventListener("popstate", () => onChange());
  }

  fields() {
    return new URLSearchParams(location.hash.slice(1));
  }

  // Null if the address lacks the field. Anyone may have typed it, so the caller must expect any text.
  get(name) {
    return this.fields().get(name);
  }

  // The address of another view of the selection, with only these fields. Null removes a field.
  hashOf(fields) {
    const entries = Object.entries({ ...this.selection, ...fields }).filter(([, value]) => value !== null);
    return `#${new URLSearchParams(entries)}`;
  }

  // With `replace`, the view that is left gets no place in the browser's history.
  visit(hash, { replace = false } = {}) {
    if (replace || hash === location.hash) {
      history.replaceState(null, "", hash);
    } else {
      history.pushState(null, "", hash);
    }
    this.onChange();
  }

  // Changes some fields, and keeps the others.
  change(fields, options) {
    this.visit(this.hashOf({ ...Object.fromEntries(this.fields()), ...this.selection, ...fields }), options);
  }
}

// Stands in for the address, for a table whose state is not worth a place in it.
class PrivateState {
  constructor(onChange) {
    this.onChange = onChange;
    this.fields = {};
  }

  get(name) {
    return this.fields[name] ?? null;
  }

  change(fields) {
    Object.assign(this.fields, fields);
    this.onChange();
  }
}
