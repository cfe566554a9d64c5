// The table of functions, and the callers and callees of the chosen one.

const FIRST_ROWS = 40;

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {string} style
 * @property {(row: FunctionSums) => number | string} key
 * @property {(row: FunctionSums) => string} text
 */

/** @param {Model} model @returns {Column[]} The first is the one to sort by at the start. */
function tableColumns(model) {
  const { unit } = model.data;
  /**
   * @param {string} title
   * @param {(row: FunctionSums) => number} key
   * @param {(value: number) => string} format
   */
  const number = (title, key, format) =>
    /** @type {Column} */ ({ title, style: "", key, text: (row) => format(key(row)) });
  /** @param {string} title @param {string} style @param {(row: FunctionSums) => string} key */
  const words = (title, style, key) => ({ title, style, key, text: key });
  /** @param {string} title @param {"self" | "total"} part @returns {Column} */
  const difference = (title, part) => ({
    title,
    style: "change",
    key: (row) => row[part].weight - row[part].base,
    text: (row) => change(row[part].base, row[part].weight, unit),
  });
  const share = (/** @type {number} */ weight) => percent(weight, model.whole.weight);
  const amount = (/** @type {number} */ weight) => cost(weight, unit);
  const name = words("Function", "text name", (row) => row.func.name);
  const module = words("Module", "text", (row) => row.func.module);

  if (model.comparison)
    return [
      difference("Change", "self"),
      name,
      number("Base", (row) => row.self.base, amount),
      number("New", (row) => row.self.weight, amount),
      difference("Change with callees", "total"),
      module,
    ];
  return [
    number("Self", (row) => row.self.weight, share),
    number("Total", (row) => row.total.weight, share),
    name,
    module,
    number("IRQs off", (row) => row.self.irqsOff, (weight) => (weight ? share(weight) : "-")),
    number("Samples", (row) => row.self.samples, GROUPED.format),
  ];
}

/** @param {number} rest */
function showMore(rest) {
  return `Show more (${GROUPED.format(rest)} not shown)`;
}

/**
 * Makes a list one stop of Tab, within which the arrows move.
 * @param {HTMLElement} list
 */
function moveByArrows(list) {
  list.addEventListener("keydown", (event) => {
    const items = /** @type {HTMLElement[]} */ ([...list.querySelectorAll("[tabindex]")]);
    const here = /** @type {HTMLElement} */ (event.target);
    if (event.key === "Enter" || event.key === " ") here.click();
    else if (event.key === "ArrowDown") items[items.indexOf(here) + 1]?.focus();
    else if (event.key === "ArrowUp") items[items.indexOf(here) - 1]?.focus();
    else return;
    event.preventDefault();
  });
}

class FunctionTable {
  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    this.columns = tableColumns(model);
    this.sorted = this.columns[0];
    this.descending = true;
    this.limit = FIRST_ROWS;
    /** @type {FunctionSums[]} */
    this.rows = [];
    /** @type {Func | null} */
    this.chosen = null;
    this.headings = this.columns.map((column) => {
      const heading = element("th", column.style);
      heading.append(element("button", "", column.title));
      heading.addEventListener("click", () => this.sortBy(column));
      return heading;
    });
    fill(byId("headings"), this.headings);
    for (const id of ["rows", "callers", "callees"]) moveByArrows(byId(id));
    byId("more").addEventListener("click", () => {
      this.limit *= 4;
      this.draw();
    });
  }

  /** @param {Column} column */
  sortBy(column) {
    this.descending = column === this.sorted ? !this.descending : !column.style.includes("text");
    this.sorted = column;
    this.draw();
  }

  /** @param {FunctionSums[]} rows */
  show(rows) {
    this.rows = rows;
    this.draw();
  }

  draw() {
    const { key } = this.sorted;
    const sign = this.descending ? -1 : 1;
    this.rows.sort(
      (a, b) =>
        sign * (Number(key(a) > key(b)) - Number(key(a) < key(b))) ||
        b.total.weight - a.total.weight,
    );
    this.headings.forEach((heading, index) => {
      const order = this.descending ? "descending" : "ascending";
      heading.setAttribute("aria-sort", this.columns[index] === this.sorted ? order : "none");
    });
    const lines = this.rows.slice(0, this.limit).map((row, index) => this.line(row, index));
    const rest = this.rows.length - lines.length;
    fill(byId("rows"), lines);
    say("more", rest ? showMore(rest) : "");
    this.drawChosen();
  }

  /** @param {FunctionSums} row @param {number} index */
  line(row, index) {
    const line = element("tr");
    for (const column of this.columns) {
      const text = column.text(row);
      const cell = element("td", column.style, text);
      if (column.style.includes("text")) cell.title = text;
      if (column.style.includes("name") && !this.model.comparison)
        cell.prepend(element("i", row.func.kind));
      if (column.style === "change" && text !== "0")
        cell.classList.add(column.key(row) > 0 ? "up" : "down");
      line.append(cell);
    }
    line.tabIndex = index ? -1 : 0;
    line.addEventListener("click", () => this.choose(row.func));
    return line;
  }

  /** @param {Func} func */
  choose(func) {
    this.chosen = func;
    this.drawChosen();
  }

  drawChosen() {
    const func = this.chosen ?? this.rows[0]?.func;
    [...byId("rows").children].forEach((line, index) =>
      line.setAttribute("aria-current", String(this.rows[index].func === func)),
    );
    byId("neighbours").hidden = !func;
    if (!func) return;
    byId("chosen").textContent = func.name;
    this.drawNeighbours(func, "callers");
    this.drawNeighbours(func, "callees");
  }

  /** @param {Func} func @param {"callers" | "callees"} direction */
  drawNeighbours(func, direction, limit = FIRST_ROWS) {
    const { comparison, data, whole } = this.model;
    const size = (/** @type {Sum} */ sum) => Math.abs(sum.weight - sum.base);
    const found = [...this.model.neighbours(func, direction)];
    found.sort(([, a], [, b]) => size(b) - size(a));
    const items = found.slice(0, limit).map(([other, sum], index) => {
      const item = element("li");
      const button = item.appendChild(element("button"));
      const amount = comparison
        ? change(sum.base, sum.weight, data.unit)
        : percent(sum.weight, whole.weight);
      button.append(element("b", "", amount), element("span", "", other.name));
      button.title = other.name;
      button.tabIndex = index ? -1 : 0;
      button.addEventListener("click", () => {
        this.choose(other);
        const list = byId(direction).querySelector("button") ? direction : "neighbours";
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
