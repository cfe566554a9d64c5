// The flame graph: the root at the top, and an element for each frame that is wide enough to see.

const ROW_PIXELS = 18;
const MIN_FRAME_PIXELS = 1.5;
const MIN_LABEL_PIXELS = 26;

class FlameGraph {
  /** @param {Model} model @param {(frame: Frame) => void} onZoom */
  constructor(model, onZoom) {
    this.model = model;
    this.onZoom = onZoom;
    this.view = byId("flame");
    /** @type {{frame: Frame, box: HTMLElement}[]} Each row's are in order from the left. */
    this.drawn = [];
    this.current = 0;
    this.pixels = 0;
    const depths = [0];
    for (const parent of model.parents.slice(1)) depths.push(depths[parent] + 1);
    this.mostRows = depths.reduce((a, b) => Math.max(a, b)) + 1;
    this.view.addEventListener("click", (event) => {
      const frame = this.frameAt(event);
      if (frame) onZoom(frame);
    });
    this.view.addEventListener("pointerover", (event) => this.describe(this.frameAt(event)));
    this.view.addEventListener("pointerleave", () => this.describe());
    this.view.addEventListener("keydown", (event) => this.press(event));
  }

  measure() {
    this.pixels = this.view.clientWidth;
  }

  /** @param {Event} event */
  frameAt(event) {
    return this.drawn.find(({ box }) => box === event.target)?.frame;
  }

  /** @param {FrameTree} tree @param {Frame | undefined} zoomed Nothing is drawn without it. */
  draw(tree, zoomed) {
    const { pixels } = this;
    const outer = zoomed?.path().slice(0, -1) ?? [];
    this.drawn = [];
    for (const frame of outer) this.place(frame, 0, 1).classList.add("outer");
    if (zoomed) {
      /** @param {Frame} frame @param {number} left @param {number} width */
      const visit = (frame, left, width) => {
        this.place(frame, left, width);
        for (const child of tree.childrenOf(frame)) {
          const share = child.sum[tree.side] / zoomed.sum[tree.side];
          if (share * pixels < MIN_FRAME_PIXELS) break;
          visit(child, left, share);
          left += share;
        }
      };
      visit(zoomed, 0, 1);
    }
    const rows = this.drawn.reduce((most, { frame }) => Math.max(most, frame.depth + 1), 0);
    const boxes = this.drawn.map(({ box }) => box);
    this.view.style.height = `${rows * ROW_PIXELS}px`;
    // One height for every zoom, so that what is below it stays under the pointer.
    byId("flame-window").style.height = `${zoomed ? this.mostRows * ROW_PIXELS : 0}px`;
    fill(this.view, boxes);
    this.moveTo(outer.length);
    if (outer.length) boxes[outer.length].classList.add("zoomed");
    if (outer.length) reveal(byId("flame-window"), boxes[outer.length], 0.4);
  }

  /** Scrolls the page as well, if it must. */
  showCurrent() {
    this.drawn[this.current]?.box.scrollIntoView({ block: "nearest" });
  }

  /** @param {Frame} frame @param {number} left @param {number} width */
  place(frame, left, width) {
    const label = width * this.pixels < MIN_LABEL_PIXELS ? "" : frame.func.name;
    const box = element("div", "frame", label);
    const { weight, base, irqsOff } = frame.sum;
    box.style.left = `${100 * left}%`;
    box.style.width = `${100 * width}%`;
    box.style.top = `${frame.depth * ROW_PIXELS}px`;
    box.setAttribute("role", "treeitem");
    box.setAttribute("aria-level", String(frame.depth + 1));
    box.setAttribute("aria-label", frame.func.name);
    if (this.model.comparison) {
      const strength = Math.abs(weight - base) / Math.max(weight, base);
      box.classList.add(weight > base ? "slower" : "faster");
      box.style.setProperty("--strength", `${Math.min(100, Math.round(200 * strength))}%`);
    } else {
      box.classList.add(frame.parent && irqsOff > weight / 2 ? "irqs-off" : frame.func.kind);
      if (irqsOff) box.style.setProperty("--off", `${(100 * irqsOff) / weight}%`);
    }
    this.drawn.push({ frame, box });
    return box;
  }

  /** @param {Set<Func> | null} matches */
  highlight(matches) {
    this.view.classList.toggle("searching", Boolean(matches));
    for (const { frame, box } of this.drawn)
      box.classList.toggle("match", Boolean(matches?.has(frame.func)));
  }

  /** @param {Frame | undefined} frame */
  describe(frame = this.drawn[this.current]?.frame) {
    byId("detail").textContent = frame ? this.description(frame) : "";
  }

  /** @param {Frame} frame */
  description({ func, sum, parent }) {
    const { unit } = this.model;
    const mark = parent ? this.model.mark("stacks") : this.model.mark();
    const parts = [func.inlined ? `${func.name} (inlined)` : func.name];
    if (func.module && func.module !== func.name) parts.push(func.module);
    if (this.model.comparison) {
      parts.push(`${mark}${cost(sum.base, unit)} → ${mark}${cost(sum.weight, unit)} per run`);
      parts.push(mark + change(sum.base, sum.weight, unit));
    } else {
      parts.push((parent ? mark : "") + percent(sum.weight, this.model.whole.weight));
      parts.push(mark + cost(sum.weight, unit));
      parts.push(counted(sum.samples, "sample"));
      const off = (mark || this.model.mark("contexts")) + percent(sum.irqsOff, sum.weight);
      if (sum.irqsOff) parts.push(`interrupts off in ${off} of it`);
    }
    return parts.join(" · ");
  }

  /** @param {number} index */
  moveTo(index) {
    this.drawn[this.current]?.box.classList.remove("current");
    this.current = index;
    this.describe();
    if (!this.drawn[index]) return;
    const { frame, box } = this.drawn[index];
    box.id = `frame-${index}`;
    box.classList.add("current");
    box.setAttribute("aria-description", this.description(frame));
    this.view.setAttribute("aria-activedescendant", box.id);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const here = this.drawn[this.current]?.frame;
    if (!here || event.altKey || event.ctrlKey || event.metaKey) return;
    const row = this.drawn.filter(({ frame }) => frame.depth === here.depth);
    const column = row.indexOf(this.drawn[this.current]);
    const moves = new Map([
      ["ArrowUp", this.drawn.find(({ frame }) => frame === here.parent)],
      ["ArrowDown", this.drawn.find(({ frame }) => frame.parent === here)],
      ["ArrowLeft", row[column - 1]],
      ["ArrowRight", row[column + 1]],
    ]);
    const target = moves.get(event.key);
    if (event.key === "Enter" || event.key === " ") this.onZoom(here);
    else if (!moves.has(event.key)) return;
    event.preventDefault();
    if (target) this.moveTo(this.drawn.indexOf(target));
    this.showCurrent();
  }
}
