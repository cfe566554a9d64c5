// What the reader has selected, and the views that follow from it.

/** @param {string} query Text in any case, or /regex/. @returns {(name: string) => boolean} */
function matcher(query) {
  if (!/^\/.+\/$/.test(query)) return (name) => name.toLowerCase().includes(query.toLowerCase());
  const pattern = new RegExp(query.slice(1, -1));
  return (name) => pattern.test(name);
}

class Page {
  /** @param {Model} model */
  constructor(model) {
    const address = new Address(model.functions, () => this.draw());
    this.model = model;
    this.address = address;
    this.filters = new Filters(model, address);
    this.choice = this.filters.choice();
    /** @type {Map<string, string>} What each part was last drawn from. */
    this.inputs = new Map();
    /** @type {FunctionSums[]} */
    this.rows = [];
    /** @type {Set<Func> | null} */
    this.matches = null;
    /** @type {Func[][]} The paths to the frames of the function that the address names. */
    this.paths = [];
    this.tree = new FrameTree(model, false, "weight");
    this.table = new FunctionTable(model, address, (func) => this.goTo(func));
    this.code = new CodeView(model, address);
    this.flame = new FlameGraph(model, (frame) => {
      const zoom = address.labelsOf(frame.path().slice(1).map(({ func }) => func));
      address.change({ zoom, ...(frame.parent ? this.choosing(frame.func) : {}) });
    });
    this.timeline = model.comparison || !model.sliceCount ? null : new Timeline(model, address);
    byId("timeline").hidden = !this.timeline;
    byId("main").classList.toggle("comparison", model.comparison);
    byId("main").hidden = false;
    this.listen();
    // Measuring lays the page out, which is cheap only while it is still empty.
    this.flame.measure();
    this.draw();
    if (address.has("line") || address.has("at")) byId("code").scrollIntoView({ block: "nearest" });
  }

  get zoom() {
    return this.address.functions("zoom");
  }

  listen() {
    const { address } = this;
    const dark = matchMedia("(prefers-color-scheme: dark)");
    const drawTimeline = () => this.timeline?.draw(this.choice.event);
    onClick("invert", () => address.change({ inverted: !address.has("inverted"), zoom: null }));
    onClick("base-widths", () => address.change({ base: !address.has("base") }));
    onClick("reset-zoom", () => address.change({ zoom: null }));
    onClick("previous", () => this.step(-1));
    onClick("next", () => this.step(1));
    byId("search").addEventListener("input", () =>
      address.change({ search: inputById("search").value, ...this.choosing(null) }, "typing"),
    );
    byId("search").addEventListener("keydown", (event) => {
      const func = this.table.chosen;
      if (event.key !== "Enter" || !func) return;
      if (this.position() < 0) this.goTo(func);
      else this.step(event.shiftKey ? -1 : 1);
    });
    onClick("theme", () => {
      const { dataset } = document.documentElement;
      const isDark = dataset.theme ? dataset.theme === "dark" : dark.matches;
      dataset.theme = isDark ? "light" : "dark";
      drawTimeline();
    });
    dark.addEventListener("change", drawTimeline);
    addEventListener("resize", () => {
      this.flame.measure();
      drawTimeline();
      this.drawFlame();
      this.flame.highlight(this.matches);
    });
    addEventListener("keydown", (event) => this.press(event));
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { address } = this;
    const search = inputById("search");
    if (event.key === "/" && event.target !== search) {
      search.focus();
      search.select();
    } else if (event.key !== "Escape") {
      return;
    } else if (address.has("search")) {
      address.change({ search: null });
    } else if (address.has("zoom")) {
      address.change({ zoom: null });
    } else {
      address.change({ from: null, to: null });
    }
    event.preventDefault();
  }

  /** @param {Func | null} func @returns {Changes} */
  choosing(func) {
    if (func && func === this.address.functions("function")[0]) return {};
    return { function: func && this.address.labelsOf([func]), line: null, at: null };
  }

  /**
   * Zooms to the widest frame of a function, as any may be too narrow to see.
   * @param {Func} func
   */
  goTo(func) {
    const { address, model, tree } = this;
    const otherSide = tree.side === "base" ? "weight" : "base";
    const [here] = tree.pathsTo(func);
    const path = here ?? new FrameTree(model, tree.inverted, otherSide).pathsTo(func)[0] ?? [];
    const base = model.comparison && (here ? tree.side : otherSide) === "base";
    address.change({ zoom: address.labelsOf(path), base, ...this.choosing(func) });
    this.flame.showCurrent();
  }

  /** Of the zoomed frame among those of its function, or -1. */
  position() {
    const { zoom } = this;
    return this.paths.findIndex(
      (path) => path.length === zoom.length && path.every((func, depth) => func === zoom[depth]),
    );
  }

  /** @param {number} direction */
  step(direction) {
    const { address, paths } = this;
    const path = paths[(this.position() + direction + paths.length) % paths.length];
    address.change({ zoom: address.labelsOf(path) });
    this.flame.showCurrent();
  }

  /**
   * Drawing only what changed saves time, and leaves the keyboard's focus where it is.
   * @param {string} part @param {unknown[]} inputs
   */
  isStale(part, ...inputs) {
    const key = JSON.stringify(inputs);
    if (this.inputs.get(part) === key) return false;
    this.inputs.set(part, key);
    return true;
  }

  /** The only way by which anything changes: from the address to the screen. */
  draw() {
    const { address, model } = this;
    const choice = (this.choice = this.filters.choice());
    const [inverted, base] = [address.has("inverted"), model.comparison && address.has("base")];
    const query = address.get("search");
    const [named] = address.functions("function");

    if (this.isStale("samples", choice)) {
      model.select(choice);
      this.rows = model.byFunction();
      say("status", this.status());
    }
    if (this.isStale("timeline", { ...choice, range: null })) this.timeline?.draw(choice.event);
    if (this.isStale("table", choice, query, address.get("sort"), address.has("reverse")))
      this.search(query.trim());
    if (this.isStale("tree", choice, inverted, base))
      this.tree = new FrameTree(model, inverted, base ? "base" : "weight");
    if (this.isStale("paths", choice, inverted, base, named))
      this.paths = named ? this.tree.pathsTo(named) : [];
    this.drawControls();
    this.drawChosen(named);
    if (this.isStale("flame", choice, inverted, base, this.zoom)) this.drawFlame();
    this.flame.highlight(this.matches);
  }

  drawControls() {
    const { address, choice, tree, paths } = this;
    const position = this.position();
    const labels = new Set(["function", "zoom"].flatMap((key) => address.values.getAll(key)));
    const unknown = [
      ...this.filters.unknown(),
      ...[...labels].filter((it) => !address.byLabel.has(it)).map((it) => `function “${it}”`),
    ].join(" or ");
    this.filters.show(choice);
    this.timeline?.apply(choice.range);
    setPressed("invert", tree.inverted);
    setPressed("base-widths", tree.side === "base");
    if (inputById("search").value !== address.get("search"))
      inputById("search").value = address.get("search");
    inputById("reset").disabled = !String(address.values);
    inputById("reset-zoom").disabled = !address.has("zoom");
    byId("tour").hidden = position < 0 || paths.length < 2;
    say("position", `frame ${position + 1} of ${GROUPED.format(paths.length)}`);
    say("unknown", unknown && `This page has no ${unknown}, so that part of the link is ignored.`);
  }

  /** @param {Func | undefined} named Without one, the best match that is not a bucket. */
  drawChosen(named) {
    const { address, choice, table } = this;
    const query = address.get("search").trim();
    const best =
      table.rows.find((it) => it.func.name === query) ??
      table.rows.find((it) => it.func.name !== it.func.module) ??
      table.rows[0];
    const func = named ?? best?.func;
    table.mark(func);
    byId("neighbours").hidden = !func || this.model.data.comparison?.stacks === false;
    if (!func) return;
    if (this.isStale("chosen", choice, func)) {
      const row = this.rows.find((it) => it.func === func);
      table.drawChosen(row ?? { func, self: new Sum(), total: new Sum() });
    }
    if (this.isStale("code", choice, func, address.get("code"))) this.code.draw(func);
    if (this.isStale("line", this.inputs.get("code"), address.get("line"), address.get("at")))
      this.code.mark();
  }

  during() {
    const { range } = this.choice;
    if (!range) return "";
    return ` from ${this.model.seconds(range.from)} to ${this.model.seconds(range.to)} s`;
  }

  /** The menus' choices, in words. */
  scope() {
    const { task, vcpu, phase, kernelOnly } = this.choice;
    const { tasks, phases } = this.model.data;
    return [
      task < 0 ? "" : ` of ${tasks[task]}`,
      kernelOnly ? " outside user code" : "",
      vcpu < 0 ? "" : ` on vCPU ${vcpu}`,
      phase < 0 ? "" : ` in phase ${phases[phase]}`,
    ].join("");
  }

  /** @param {Sum} sum @param {string} mark */
  costs({ base, weight }, mark) {
    const { unit } = this.model;
    const [before, after] = [base, weight].map((side) => mark + cost(side, unit));
    return `${before} → ${after} per run, ${mark}${change(base, weight, unit)}`;
  }

  status() {
    const { comparison, whole, hiddenSamples, total, unit } = this.model;
    if (!comparison) {
      const hidden = hiddenSamples ? ` (${GROUPED.format(hiddenSamples)} idle hidden)` : "";
      const caveat = this.model.allEstimated ? " · all shares are estimates (~)" : "";
      return counted(whole.samples, "sample") + this.scope() + this.during() + hidden + caveat;
    }
    const unseen = this.model.sumThrough((node) => !total[node].weight).base;
    const amount = this.model.mark("stacks") + cost(unseen, unit);
    const hint = ` · ${amount} is in paths with no sample in new: see “Widths from base”`;
    const legend = this.model.estimates.size ? " · ~ marks an estimate" : "";
    return this.costs(whole, this.model.mark()) + (unseen ? hint : "") + legend;
  }

  whyNoSamples() {
    const { comparison, sliceCount, hiddenSamples } = this.model;
    if (comparison) return "Neither side has samples other than [idle].";
    if (!sliceCount) return "There are no samples: the lines at the top say why.";
    if (hiddenSamples) return `All samples${this.during()} are idle. Turn off “Hide idle”.`;
    if (this.scope()) return `There is no sample${this.scope()}${this.during()}. Use “Reset all”.`;
    if (!this.choice.range) return "This event has no samples.";
    return `No sample was taken${this.during()}. Select another range, or “Whole run”.`;
  }

  /** @param {FrameTree} tree @param {Frame | undefined} zoomed */
  whyNoFrames(tree, zoomed) {
    const { comparison, whole } = this.model;
    const where = comparison ? " on this side" : this.during();
    if (!whole.samples) return this.whyNoSamples();
    if (!whole[tree.side]) return `The samples${where} add up to no cost.`;
    if (zoomed) return "";
    const { name } = this.zoom[this.zoom.length - 1];
    return `The zoomed frame, ${name}, has no samples${where}. Use “Reset zoom”.`;
  }

  drawFlame() {
    const { tree } = this;
    const zoomed = tree.find(this.zoom);
    const reason = this.whyNoFrames(tree, zoomed);
    say("empty", reason);
    this.flame.draw(tree, reason ? undefined : zoomed);
  }

  /** @param {string} query */
  search(query) {
    const { comparison, whole, funcs } = this.model;
    let { rows } = this;
    let outcome = "";
    try {
      const matches = matcher(query);
      rows = rows.filter(({ func }) => matches(func.name));
      if (query && !rows.length) outcome = `No function matches “${query}”${this.during()}`;
    } catch (error) {
      rows = [];
      outcome = /** @type {Error} */ (error).message;
    }
    const found = new Set(rows.map(({ func }) => func));
    if (query && rows.length) {
      const sum = this.model.sumThrough((node) => found.has(funcs[node]));
      const mark = this.model.mark("stacks");
      const size = comparison ? this.costs(sum, mark) : mark + percent(sum.weight, whole.weight);
      outcome = `Matched ${counted(rows.length, "function")}: ${size}`;
    }
    this.matches = query ? found : null;
    say("matches", outcome);
    say("no-rows", rows.length ? "" : whole.samples ? outcome : this.whyNoSamples());
    this.table.show(rows);
  }
}

new Page(new Model(JSON.parse(byId("data").textContent ?? "")));
