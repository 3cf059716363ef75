// The page: its two menus, and drawing the view that the address names.

// Everything on the page that depends on the selection.
class SelectionView {
  constructor(selection, address) {
    this.selection = selection;
    this.address = address;
    this.search = null;
    showHeadline(selection);
    this.listings = [racedListing, predictedListing, untimedListing].map((listingOf) => listingOf(selection, address));
    this.filters = new Filters(address, this.listings);
    this.otherTables = [
      showSolvers(selection, address),
      showFailures(selection, address),
      ...showHistory(selection, address),
    ];
    this.drawn = showCharts(selection, address);
  }

  // Brings the search and the tables in line with the address.
  update() {
    const search = this.address.get("q") ?? "";
    if (search !== this.search) {
      this.search = search;
      const readings = this.filters.show(search);
      this.matches = this.listings.map((listing) => matchingRows(listing, readings));
    }
    this.listings.forEach((listing, index) => listing.view.show(this.matches[index]));
    this.otherTables.forEach((table) => table.show());
  }
}

function targetOption([summary]) {
  return new Option(`${summary.device} · ${summary.provider} · ${originOf(summary)}`);
}

class Page {
  constructor(report) {
    this.report = report;
    this.address = new Address(() => this.update());
    this.targets = targetsOf(report.summaries);
    this.view = null;
    byId("target").replaceChildren(...this.targets.map(targetOption));
    byId("target").onchange = () => this.chooseTarget(this.targets[byId("target").selectedIndex]);
    byId("workload").onchange = () => this.choose({ workload: byId("workload").value });
    // Plotly's colours are not the style sheet's, and do not follow the theme by themselves.
    matchMedia("(prefers-color-scheme: dark)").onchange = () => showCharts(this.view.selection, this.address);
  }

  // The search and the order of the problems are kept, so that selections can be compared.
  choose(fields) {
    const kept = { q: this.address.get("q"), "problems.sort": this.address.get("problems.sort") };
    this.address.visit(this.address.hashOf({ ...fields, ...kept }));
  }

  // So is the workload, if the target has it.
  chooseTarget(target) {
    const { workload } = this.address.selection;
    const hasWorkload = target.some((summary) => (summary.workload ?? "") === workload);
    this.choose({ ...fieldsOf(target[0], TARGET_FIELDS), workload: hasWorkload ? workload : null });
  }

  showMenus(summary) {
    const target = this.targets.find((summaries) => summaries.includes(summary));
    const options = target.map(({ workload }) => new Option(workload ?? "All problems", workload ?? ""));
    byId("target").selectedIndex = this.targets.indexOf(target);
    byId("workload").replaceChildren(...options);
    byId("workload").selectedIndex = target.indexOf(summary);
  }

  update() {
    const { summary, unknownFields } = summaryAt(this.address, this.report.summaries);
    showUnknownFields(unknownFields);
    if (summary !== this.view?.selection.summary) {
      this.address.selection = fieldsOf(summary, SELECTION_FIELDS);
      this.showMenus(summary);
      this.view = new SelectionView(new Selection(summary, this.report), this.address);
    }
    this.view.update();
  }
}

async function main() {
  const packed = JSON.parse(byId("data").textContent);
  const [overview, tables] = await Promise.all([inflate(packed.overview).json(), unpackTables(packed.tables)]);
  const page = new Page({ ...overview, tables });
  page.update();
  await page.view.drawn;
  document.body.ariaBusy = "false";
}

main().catch((error) => {
  byId("title").textContent = `This browser cannot show the report: ${error.message}`;
  throw error;
});
