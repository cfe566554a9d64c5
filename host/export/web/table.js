// The table of functions, and the callers and callees of the chosen one.

const FIRST_ROWS = 40;

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {string} style
 * @property {string[]} [figures] What its numbers are told apart by, if they can be estimates.
 * @property {(row: FunctionSums) => number | string} key
 * @property {(row: FunctionSums) => string} text
 */

/** @param {Model} model @returns {Column[]} The first is the one to sort by at the start. */
function tableColumns(model) {
  /**
   * @param {string} title
   * @param {(row: FunctionSums) => number} key
   * @param {(value: number) => string} format
   */
  const number = (title, key, format) =>
    /** @type {Column} */ ({ title, style: "", key, text: (row) => format(key(row)) });
  /** @param {string} title @param {string} style @param {(row: FunctionSums) => string} key */
  const words = (title, style, key) => ({ title, style, key, text: key });
  const share = (/** @type {number} */ weight) => percent(weight, model.whole.weight);
  const shareOrDash = (/** @type {number} */ weight) => (weight ? share(weight) : "-");
  const name = words("Function", "text name", (row) => row.func.name);
  const module = words("Module", "text minor", (row) => row.func.module);

  if (model.comparison) return comparisonColumns(model, name, module);
  return [
    { ...number("Self", (row) => row.self.weight, share), figures: ["self"] },
    { ...number("Total", (row) => row.total.weight, share), figures: ["stacks"] },
    name,
    module,
    {
      ...number("IRQs off", (row) => row.self.irqsOff, shareOrDash),
      style: "minor",
      figures: ["self", "contexts"],
    },
    { ...number("Samples", (row) => row.self.samples, GROUPED.format), style: "minor" },
  ];
}

/**
 * A function's own cost is the verdict's estimate, so that the row agrees with its interval.
 * @param {Model} model @param {Column} name @param {Column} module @returns {Column[]}
 */
function comparisonColumns(model, name, module) {
  const { comparison } = model.data;
  /** @param {FunctionSums} row @returns {Finding} */
  const own = ({ func, self: { base, weight } }) =>
    comparison?.findings[func.id - 1] ??
    { finding: "", rank: 0, base, added: weight - base, interval: "" };
  /** @param {string} title @param {(row: FunctionSums) => number} key @returns {Column} */
  const amount = (title, key) => ({
    title,
    style: "",
    figures: ["self"],
    key,
    text: (row) => cost(key(row), model.unit),
  });
  const before = amount("Base", (row) => own(row).base);
  const after = amount("New", (row) => Math.max(0, own(row).base + own(row).added));
  /**
   * Only the verdict knows whether a side lacks a function.
   * @param {FunctionSums} row
   */
  const presence = (row) => {
    if (own(row).finding.includes("appeared")) return "new";
    if (own(row).finding.includes("vanished")) return "gone";
    return unsampledSide(row.self.base, row.self.weight);
  };
  /** @type {Column} */
  const withCallees = {
    title: "Change with callees",
    style: "change",
    figures: ["stacks"],
    key: ({ total }) => total.weight - total.base,
    text: ({ total }) => change(total.base, total.weight, model.unit),
  };
  return [
    {
      title: "Finding",
      style: "finding",
      key: (row) => own(row).rank,
      text: (row) => own(row).finding.toLowerCase(),
    },
    name,
    {
      title: "Change",
      style: "change",
      figures: ["self"],
      key: (row) => own(row).added,
      text: (row) =>
        change(Number(before.key(row)), Number(after.key(row)), model.unit, presence(row)),
    },
    {
      title: "95% interval",
      style: "",
      key: (row) => parseFloat(own(row).interval) || 0,
      text: (row) =>
        own(row).interval.includes("?") ? "too few runs" : own(row).interval.replaceAll("-", "−"),
    },
    before,
    after,
    ...(comparison?.stacks ? [withCallees] : []),
    module,
  ];
}

/** @param {number} rest */
function showMore(rest) {
  return `Show more (${GROUPED.format(rest)} not shown)`;
}

class FunctionTable {
  /** @param {Model} model @param {Address} address @param {(func: Func) => void} goTo */
  constructor(model, address, goTo) {
    this.model = model;
    this.address = address;
    this.goTo = goTo;
    this.columns = tableColumns(model);
    this.limit = FIRST_ROWS;
    /** @type {FunctionSums[]} */
    this.rows = [];
    /** @type {Func | undefined} */
    this.chosen = undefined;
    this.headings = this.columns.map((column) => {
      const heading = element("th", column.style);
      heading.append(element("button", "", column.title));
      heading.addEventListener("click", () => {
        const reverse = column === this.sorted && !address.has("reverse");
        address.change({ sort: column.title, reverse });
      });
      return heading;
    });
    fill(byId("headings"), this.headings);
    for (const id of ["rows", "callers", "callees"]) moveByArrows(byId(id));
    onClick("more", () => {
      this.limit *= 4;
      this.show(this.rows);
      this.mark(this.chosen);
    });
  }

  get sorted() {
    return this.columns.find(({ title }) => title === this.address.get("sort")) ?? this.columns[0];
  }

  /** @param {FunctionSums[]} rows */
  show(rows) {
    const { sorted } = this;
    const descending = sorted.style.includes("text") === this.address.has("reverse");
    const keyed = rows.map((row) => ({ row, key: sorted.key(row) }));
    /** @param {FunctionSums} row */
    const size = ({ self, total }) =>
      this.model.comparison ? Math.abs(self.weight - self.base) : total.weight;
    keyed.sort(
      (a, b) =>
        (descending ? -1 : 1) * (Number(a.key > b.key) - Number(a.key < b.key)) ||
        size(b.row) - size(a.row),
    );
    this.rows = keyed.map(({ row }) => row);
    this.headings.forEach((heading, index) => {
      const order = descending ? "descending" : "ascending";
      const { title, figures } = this.columns[index];
      const mark = figures ? this.model.mark(...figures) : "";
      heading.children[0].textContent = mark + title;
      heading.title = mark && "An estimate, from sampled stacks";
      heading.setAttribute("aria-sort", this.columns[index] === sorted ? order : "none");
    });
    const lines = this.rows.slice(0, this.limit).map((row) => this.line(row));
    const rest = this.rows.length - lines.length;
    fill(byId("rows"), lines);
    say("more", rest ? showMore(rest) : "");
  }

  /** @param {FunctionSums} row */
  line(row) {
    const line = element("tr");
    for (const column of this.columns) {
      const text = column.text(row);
      const cell = element("td", column.style, text);
      if (column.style.includes("text")) cell.title = text;
      if (column.style.includes("name") && !this.model.comparison)
        cell.prepend(element("i", row.func.kind));
      if (column.style === "change" && text !== "0")
        cell.classList.add(Number(column.key(row)) > 0 ? "up" : "down");
      if (column.style === "finding" && text.startsWith("regression")) cell.classList.add("up");
      line.append(cell);
    }
    line.addEventListener("click", () => this.goTo(row.func));
    return line;
  }

  /** @param {Func | undefined} func */
  mark(func) {
    const lines = /** @type {HTMLElement[]} */ ([...byId("rows").children]);
    const current = lines.findIndex((_, index) => this.rows[index].func === func);
    this.chosen = func;
    lines.forEach((line, index) => {
      line.setAttribute("aria-current", String(index === current));
      line.tabIndex = index === Math.max(current, 0) ? 0 : -1;
    });
  }

  /** @param {FunctionSums} row */
  drawChosen({ func, self, total }) {
    const { comparison, whole } = this.model;
    const own = this.model.mark("self") + percent(self.weight, whole.weight);
    const all = this.model.mark("stacks") + percent(total.weight, whole.weight);
    byId("chosen").textContent = func.name;
    say("chosen-facts", comparison ? func.module : `${func.module} · self ${own} · total ${all}`);
    this.drawNeighbours(func, "callers");
    this.drawNeighbours(func, "callees");
  }

  /** @param {Func} func @param {"callers" | "callees"} direction */
  drawNeighbours(func, direction, limit = FIRST_ROWS) {
    const { comparison, unit, whole } = this.model;
    const size = (/** @type {Sum} */ sum) => Math.abs(sum.weight - sum.base);
    const mark = this.model.mark("stacks");
    const found = [...this.model.neighbours(func, direction)];
    found.sort(([, a], [, b]) => size(b) - size(a));
    const items = found.slice(0, limit).map(([other, sum], index) => {
      const item = element("li");
      const button = item.appendChild(element("button"));
      const amount = comparison
        ? change(sum.base, sum.weight, unit)
        : percent(sum.weight, whole.weight);
      button.append(element("b", "", mark + amount), element("span", "", other.name));
      button.title = other.name;
      button.tabIndex = index ? -1 : 0;
      button.addEventListener("click", () => {
        this.goTo(other);
        const list = byId(direction).querySelector("button") ? direction : "calls";
        byId(list).querySelector("button")?.focus();
      });
      return item;
    });
    if (found.length > limit) {
      const item = element("li");
      const more = item.appendChild(element("button", "hint", showMore(found.length - limit)));
      more.tabIndex = -1;
      more.addEventListener("click", () => {
        this.drawNeighbours(func, direction, limit * 4);
        byId(direction).querySelectorAll("button")[limit].focus();
      });
      items.push(item);
    }
    fill(byId(direction), items.length ? items : [element("li", "hint", "None in these samples")]);
  }
}
