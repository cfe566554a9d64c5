// What the reader has selected, and the views that follow from it.

/** @param {string} query Text in any case, or /regex/. @returns {(name: string) => boolean} */
function matcher(query) {
  if (!/^\/.+\/$/.test(query)) return (name) => name.toLowerCase().includes(query.toLowerCase());
  const pattern = new RegExp(query.slice(1, -1));
  return (name) => pattern.test(name);
}

/** @param {string} id */
function isPressed(id) {
  return byId(id).getAttribute("aria-pressed") === "true";
}

class Page {
  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    /** @type {SliceRange | null} */
    this.range = null;
    /** @type {Func[]} The path to the frame that fills the width. */
    this.zoom = [];
    /** @type {Set<Func> | null} */
    this.matches = null;
    this.table = new FunctionTable(model);
    this.flame = new FlameGraph(model, (frame) => {
      if (frame.parent) this.table.choose(frame.func);
      this.setZoom(frame.path().slice(1).map(({ func }) => func));
    });
    this.timeline =
      model.comparison || !model.sliceCount
        ? null
        : new Timeline(model, (range) => this.setRange(range));
    byId("timeline").hidden = !this.timeline;
    byId("main").classList.toggle("comparison", model.comparison);
    byId("main").hidden = false;
    this.listen();
    // Measuring lays the page out, which is cheap only while it is still empty.
    this.measure();
    this.setRange(null);
  }

  measure() {
    this.flame.measure();
    this.timeline?.draw();
  }

  listen() {
    /** @param {string} id @param {() => void} action */
    const toggle = (id, action) =>
      byId(id).addEventListener("click", () => {
        byId(id).setAttribute("aria-pressed", String(!isPressed(id)));
        action();
      });
    const dark = matchMedia("(prefers-color-scheme: dark)");
    toggle("invert", () => this.setZoom([]));
    toggle("base-widths", () => this.drawFlame());
    toggle("hide-waiting", () => this.setRange(this.range));
    byId("reset-zoom").addEventListener("click", () => this.setZoom([]));
    byId("search").addEventListener("input", () => this.search());
    byId("theme").addEventListener("click", () => {
      const { dataset } = document.documentElement;
      const isDark = dataset.theme ? dataset.theme === "dark" : dark.matches;
      dataset.theme = isDark ? "light" : "dark";
      this.timeline?.draw();
    });
    dark.addEventListener("change", () => this.timeline?.draw());
    addEventListener("resize", () => {
      this.measure();
      this.drawFlame();
    });
    addEventListener("keydown", (event) => this.press(event));
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const search = inputById("search");
    if (event.key === "/" && event.target !== search) {
      search.focus();
      search.select();
    } else if (event.key !== "Escape") {
      return;
    } else if (search.value) {
      search.value = "";
      this.search();
    } else if (this.zoom.length) {
      this.setZoom([]);
    } else {
      this.setRange(null);
    }
    event.preventDefault();
  }

  /** @param {SliceRange | null} range */
  setRange(range) {
    this.range = range;
    this.model.select(range, isPressed("hide-waiting"));
    this.timeline?.show(range);
    say("status", this.status());
    this.search();
    this.drawFlame();
  }

  /** @param {Func[]} path */
  setZoom(path) {
    this.zoom = path;
    this.drawFlame();
  }

  during() {
    if (!this.range) return "";
    return ` from ${this.model.seconds(this.range.from)} to ${this.model.seconds(this.range.to)} s`;
  }

  /** @param {Sum} sum */
  costs({ base, weight }) {
    const { unit } = this.model.data;
    return `${cost(base, unit)} → ${cost(weight, unit)} per run, ${change(base, weight, unit)}`;
  }

  status() {
    const { comparison, whole, hiddenSamples, total, data } = this.model;
    if (!comparison) {
      const hidden = hiddenSamples ? ` (${GROUPED.format(hiddenSamples)} idle or steal hidden)` : "";
      return counted(whole.samples, "sample") + this.during() + hidden;
    }
    const gone = this.model.sumThrough((node) => !total[node].weight).base;
    const hint = ` · ${cost(gone, data.unit)} is in paths that are gone: see “Widths from base”`;
    return this.costs(whole) + (gone ? hint : "");
  }

  whyNoSamples() {
    const { comparison, sliceCount, hiddenSamples } = this.model;
    if (comparison) return "Neither side has samples other than [idle] and [steal].";
    if (!sliceCount) return "There are no samples: the lines at the top say why.";
    if (hiddenSamples) return `All samples${this.during()} are idle or steal. Turn off “Hide idle”.`;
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
    const side = isPressed("base-widths") ? "base" : "weight";
    const tree = new FrameTree(this.model, isPressed("invert"), side);
    const zoomed = tree.find(this.zoom);
    const reason = this.whyNoFrames(tree, zoomed);
    say("empty", reason);
    inputById("reset-zoom").disabled = !this.zoom.length;
    this.flame.draw(tree, reason ? undefined : zoomed);
    this.flame.highlight(this.matches);
  }

  search() {
    const { comparison, whole, funcs } = this.model;
    const query = inputById("search").value.trim();
    let rows = this.model.byFunction();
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
      const size = comparison ? this.costs(sum) : percent(sum.weight, whole.weight);
      outcome = `Matched ${counted(rows.length, "function")}: ${size}`;
    }
    this.matches = query ? found : null;
    say("matches", outcome);
    say("no-rows", rows.length ? "" : whole.samples ? outcome : this.whyNoSamples());
    this.table.show(rows);
    this.flame.highlight(this.matches);
  }
}

new Page(new Model(JSON.parse(byId("data").textContent ?? "")));
