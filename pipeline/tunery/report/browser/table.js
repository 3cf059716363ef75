// A table that sorts when a heading is clicked, has pages, and can be saved. Only one page is ever in the document.

const PAGE_ROWS = 15;

// `state` is the page's Address or a PrivateState. The table keeps its order, page and open rows there, under its
// node's id, and the owner of the state calls `show` when they have changed. The options are all optional:
//   noun       what a row is, for the count of rows
//   sortBy     the name of the column to sort by at first, with a `-` before it for the largest first
//   emptyText  what is shown if there are no rows
//   origin     the fields that each line of a saved file starts with; without them the table cannot be saved
//   details    `idOf` names a row in the address, and `nodesOf` gives what a click on it opens
class Table {
  constructor(node, columns, state, { noun = "row", sortBy = "", emptyText = "", origin, details } = {}) {
    Object.assign(this, { node, columns, state, noun, sortBy, origin, details });
    this.shownColumns = columns.filter((column) => column.title);
    this.givenRows = null;
    this.order = null;
    this.page = null;

    // The headings and the pager's buttons stay in the document, and so keep the keyboard's focus.
    this.headings = this.shownColumns.map((column) => this.heading(column));
    this.body = element("tbody");
    const head = element("thead", {}, element("tr", {}, ...this.headings));
    this.frame = element("div", { className: "scroll" }, element("table", {}, head, this.body));
    this.empty = element("p", { className: "empty" }, emptyText);
    this.position = element("span", { role: "status" });
    this.previous = element("button", { onclick: () => this.turnTo(this.page - 1) }, "Previous");
    this.next = element("button", { onclick: () => this.turnTo(this.page + 1) }, "Next");
    const save = element("button", { className: "save", hidden: !origin, onclick: () => this.save() }, "Save as CSV");
    this.pager = element("div", { className: "pager" }, save, this.position, this.previous, this.next);
    node.replaceChildren(this.frame, this.empty, this.pager);
  }

  field(name) {
    return `${this.node.id}.${name}`;
  }

  get pageCount() {
    return Math.max(1, Math.ceil(this.rows.length / PAGE_ROWS));
  }

  // The column that an order such as `-time_ms` names, if there is one.
  columnOf(order) {
    return this.shownColumns.find((column) => order === column.name || order === `-${column.name}`);
  }

  wantedOrder() {
    const order = this.state.get(this.field("sort"));
    return this.columnOf(order) ? order : this.sortBy;
  }

  wantedPage() {
    const page = Number.parseInt(this.state.get(this.field("page")), 10) || 1;
    return Math.min(Math.max(page, 1), this.pageCount);
  }

  // A sole row is open until the reader closes it.
  wantedOpenIds() {
    const ids = this.state.get(this.field("open"));
    if (ids === null) {
      return this.rows.length === 1 ? [this.details.idOf(this.rows[0])] : [];
    }
    return ids.split(" ").filter(Boolean);
  }

  // Does only the work that a change of the rows or the state calls for.
  show(rows = this.givenRows) {
    const order = this.wantedOrder();
    if (rows !== this.givenRows || order !== this.order) {
      this.sort(rows, order);
    }
    const page = this.wantedPage();
    if (page !== this.page) {
      this.showPage(page);
    }
    if (this.details) {
      const openIds = this.wantedOpenIds();
      this.lines.forEach((line, row) => this.showDetails(line, row, openIds.includes(this.details.idOf(row))));
    }
  }

  sort(rows, order) {
    const sortColumn = this.columnOf(order);
    const descending = order.startsWith("-");
    this.givenRows = rows;
    this.order = order;
    this.rows = sortColumn ? sortedBy(rows, sortColumn.sortKeyOf, { descending }) : rows;
    this.page = null;
    const direction = descending ? "descending" : "ascending";
    this.shownColumns.forEach((column, index) => {
      this.headings[index].ariaSort = column === sortColumn ? direction : null;
    });
  }

  showPage(page) {
    const total = this.rows.length;
    const start = (page - 1) * PAGE_ROWS;
    const pageRows = this.rows.slice(start, start + PAGE_ROWS);
    this.page = page;
    this.lines = new Map(pageRows.map((row) => [row, this.line(row)]));
    this.body.replaceChildren(...this.lines.values());

    const isOnePage = this.pageCount === 1;
    const span = `${formatCount(start + 1)}-${formatCount(start + pageRows.length)}`;
    this.position.textContent = isOnePage ? plural(total, this.noun) : `${span} of ${formatCount(total)}`;
    this.frame.hidden = total === 0;
    this.empty.hidden = total > 0;
    this.pager.hidden = total === 0 || (isOnePage && !this.origin);
    this.previous.hidden = isOnePage;
    this.next.hidden = isOnePage;
    // A button that is really disabled would lose the focus.
    this.previous.ariaDisabled = String(page === 1);
    this.next.ariaDisabled = String(page === this.pageCount);
  }

  turnTo(page) {
    if (page >= 1 && page <= this.pageCount) {
      this.state.change({ [this.field("page")]: page });
    }
  }

  // A second click reverses the order. At the first, numbers start with the largest, and texts with A.
  orderBy(column) {
    const isSorted = column === this.columnOf(this.order);
    const descending = isSorted ? !this.order.startsWith("-") : column.isNumeric;
    const order = descending ? `-${column.name}` : column.name;
    this.state.change({ [this.field("sort")]: order, [this.field("page")]: null });
  }

  toggle(row) {
    const id = this.details.idOf(row);
    const openIds = this.wantedOpenIds();
    const ids = openIds.includes(id) ? openIds.filter((other) => other !== id) : [...openIds, id];
    this.state.change({ [this.field("open")]: ids.join(" ") }, { replace: true });
  }

  save() {
    saveCsv(`tunery-${this.node.id}.csv`, this.origin, this.columns, this.rows);
  }

  heading(column) {
    const button = element("button", { onclick: () => this.orderBy(column) }, column.title);
    return element("th", { scope: "col", className: column.isNumeric ? "number" : "" }, button);
  }

  // On a narrow screen a line is a card, whose cells show their own titles.
  cell(column, row) {
    const cell = element("td", { className: column.isNumeric ? "number" : "text" }, ...column.nodesOf(row));
    cell.dataset.title = column.title;
    cell.dataset.name = column.name;
    cell.classList.toggle("bad", Boolean(column.isBad?.(row)));
    cell.classList.toggle("blank", cell.textContent === "");
    return cell;
  }

  line(row) {
    const cells = this.shownColumns.map((column) => this.cell(column, row));
    const line = element("tr", { className: "line" }, ...cells);
    if (this.details) {
      // The button is for the keyboard. Its clicks reach the line, as do those on any cell.
      cells[0].append(element("button", { className: "opener", ariaExpanded: "false" }, ...cells[0].childNodes));
      line.onclick = () => this.toggle(row);
    }
    return line;
  }

  showDetails(line, row, isWanted) {
    const opener = line.querySelector(".opener");
    if (opener.ariaExpanded === String(isWanted)) {
      return;
    }
    opener.ariaExpanded = String(isWanted);
    if (isWanted) {
      const cell = element("td", { colSpan: this.shownColumns.length }, ...this.details.nodesOf(row));
      line.after(element("tr", { className: "details" }, cell));
    } else {
      line.nextSibling.remove();
    }
  }
}

// A Table of the page, on the node with this id. Its saved lines say which selection they are from.
function pageTable(id, columns, { summary }, address, options) {
  const origin = fieldsOf(summary, [...SELECTION_FIELDS, "source", "synthetic"]);
  return new Table(byId(id), columns, address, { origin, ...options });
}
