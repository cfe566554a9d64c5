// The chosen function's source lines and instructions, with the selected samples of each.

/** @typedef {{offset: number, text: string, line: SourceLine | undefined, sum: Sum}} Instruction */

/** @param {number} offset */
function offsetLabel(offset) {
  return `0x${offset.toString(16)}`;
}

/** @param {SourceLine} line */
function lineParts({ location, inlined, text }) {
  const place = element("span", "place", inlined ? `${location} (${inlined})` : location);
  return text ? [place, element("span", "source", text)] : [place];
}

class CodeView {
  /** @param {Model} model @param {Address} address */
  constructor(model, address) {
    this.model = model;
    this.address = address;
    this.listings = new Map((model.data.code ?? []).map((listing) => [listing.function, listing]));
    this.list = byId("listing");
    /** @type {{item: HTMLElement, line: string, at: string, weight: number}[]} */
    this.items = [];
    this.whole = new Sum();
    this.func = model.functions[0];
    moveByArrows(this.list);
    onClick("show-lines", () => address.change({ code: null }));
    onClick("show-instructions", () => address.change({ code: "instructions" }));
  }

  /** @param {Func} func */
  draw(func) {
    const listing = this.listings.get(func.id);
    const spots = this.model.bySpot(func);
    this.func = func;
    this.items = [];
    this.whole = new Sum();
    for (const sum of spots.values()) this.whole.add(sum);
    byId("code-views").hidden = this.list.hidden = !listing || !this.whole.samples;
    if (!listing || !this.whole.samples) return say("code-note", this.whyNoCode(func));

    const instructions = this.countInstructions(listing, spots);
    const byLine = listing.lines.length > 0 && this.address.get("code") !== "instructions";
    const listed = instructions.reduce((count, { sum }) => count + sum.samples, 0);
    setPressed("show-lines", byLine);
    setPressed("show-instructions", !byLine);
    inputById("show-lines").disabled = !listing.lines.length;
    fill(this.list, byLine ? this.lineRows(instructions) : this.instructionRows(instructions));
    say("code-note", this.note(listing, this.whole.samples - listed));
  }

  /** @param {Func} func */
  whyNoCode(func) {
    if (func.inlined) return "It is inlined: its code is listed with its callers.";
    if (!this.whole.samples) return "No sample is in its own code. Choose one that it calls.";
    if (func.name.startsWith("[")) return "";
    return "The page does not have its code. 'tprof-vm annotate' lists any that was recorded.";
  }

  /** @param {Listing} listing @param {number} unlisted */
  note({ lines }, unlisted) {
    const notes = [];
    if (this.model.event.blockEnds)
      notes.push("Under the emulator, a sample falls on the last instruction of its block.");
    if (unlisted)
      notes.push(`Not listed: ${counted(unlisted, "sample")} in another build or past the end.`);
    if (!lines.length) notes.push("For source lines, export with --debug and its debug data.");
    else if (lines[0].text === undefined) notes.push("For their text, export with --with-source.");
    else if (!lines.some(({ text }) => text))
      notes.push("Its source was not found: export with --source DIR.");
    return notes.join(" ");
  }

  /** @param {Listing} listing @param {Map<number, Sum>} spots @returns {Instruction[]} */
  countInstructions({ rows, lines, size }, spots) {
    return rows.map(([offset, text, line], index) => {
      const sum = new Sum();
      for (let at = offset; at < (rows[index + 1]?.[0] ?? size); at++)
        if (spots.has(at + 1)) sum.add(/** @type {Sum} */ (spots.get(at + 1)));
      return { offset, text, line: lines[line], sum };
    });
  }

  /** @param {Instruction[]} instructions @returns Those with samples, the hottest first. */
  lineRows(instructions) {
    /** @type {Map<SourceLine | undefined, Sum>} */
    const sums = new Map();
    for (const { line, sum } of instructions.filter((row) => row.sum.samples)) {
      if (!sums.has(line)) sums.set(line, new Sum());
      sums.get(line)?.add(sum);
    }
    return [...sums]
      .sort(([, a], [, b]) => b.weight - a.weight)
      .map(([line = { location: "[no line]" }, sum]) =>
        this.row(sum, lineParts(line), line.location, ""),
      );
  }

  /** @param {Instruction[]} instructions */
  instructionRows(instructions) {
    return instructions.flatMap(({ offset, text, line, sum }, index) => {
      const at = offsetLabel(offset);
      const parts = [element("span", "offset", `+${at}`), element("span", "", text)];
      const row = this.row(sum, parts, line?.location ?? "", at);
      if (!line || line === instructions[index - 1]?.line) return [row];
      const heading = element("li", "line");
      heading.append(...lineParts(line));
      return [heading, row];
    });
  }

  /** @param {Sum} sum @param {HTMLElement[]} parts @param {string} line @param {string} at */
  row(sum, parts, line, at) {
    const item = element("li", at ? "instruction" : "hot-line");
    const mark = this.model.mark(at ? "instructions" : "lines");
    const text = sum.samples ? mark + percent(sum.weight, this.whole.weight) : "";
    const share = element("b", "", text);
    const body = element("div");
    if (sum.samples) {
      item.style.setProperty("--heat", `${(100 * sum.weight) / this.whole.weight}%`);
      item.title = counted(sum.samples, "sample");
    }
    body.append(...parts);
    item.append(share, body);
    item.addEventListener("click", () =>
      this.address.change({ function: this.address.labelsOf([this.func]), line, at }),
    );
    this.items.push({ item, line, at, weight: sum.weight });
    return item;
  }

  /** Shows the place that the address names, or else the hottest. */
  mark() {
    const [line, at] = [this.address.get("line"), this.address.get("at")];
    const marked = new Set(
      this.items.filter((row) => (at && row.at ? row.at === at : line && row.line === line)),
    );
    const [best] = [...(marked.size ? marked : this.items)].sort((a, b) => b.weight - a.weight);
    for (const row of this.items) {
      row.item.setAttribute("aria-current", String(marked.has(row)));
      row.item.tabIndex = row === best ? 0 : -1;
    }
    if (best) reveal(this.list, best.item, 0.5);
  }
}
