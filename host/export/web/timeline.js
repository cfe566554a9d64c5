// A lane for each vCPU, showing what kind of code it ran, and the choice of a time range.

/** From the bottom of a lane up. */
const LAYERS = ["irqs-off", "kernel", "module", "user", "other", "waiting"];
const MIN_COLUMN_PIXELS = 3;
const MAX_COLUMN_PIXELS = 12;
const SAMPLES_PER_COLUMN = 6;
const MIN_DRAG_PIXELS = 3;

class Timeline {
  /** @param {Model} model @param {(range: SliceRange | null) => void} onSelect */
  constructor(model, onSelect) {
    this.model = model;
    this.track = byId("track");
    const vcpus = new Set();
    let samples = 0;
    for (let cell = 0; cell < model.lanes.length; cell++) {
      if (model.lanes[cell] !== model.lanes[cell - 1]) vcpus.add(model.lanes[cell]);
      samples += model.samples[cell];
    }
    /** @type {number[]} */
    this.vcpus = [...vcpus].sort((a, b) => a - b);
    this.samplesPerLane = samples / vcpus.size;
    this.laneHeight = Math.min(clamp(160 / this.vcpus.length, 14, 34), 4000 / this.vcpus.length);
    for (const vcpu of this.vcpus) {
      const name = element("div", "", `vCPU ${vcpu}`);
      name.style.height = `${this.laneHeight}px`;
      byId("lane-names").append(name);
    }
    this.followDrags(onSelect);
    byId("whole-run").addEventListener("click", () => onSelect(null));
    for (const id of ["from", "to"])
      byId(id).addEventListener("change", () => onSelect(this.typedRange()));
  }

  typedRange() {
    const { sliceCount, data } = this.model;
    /** @param {string} id @param {number} fallback */
    const slice = (id, fallback) => {
      const slices = Math.round(inputById(id).valueAsNumber * 1e9) / data.sliceNs;
      return Number.isNaN(slices) ? fallback : Math.max(0, slices);
    };
    const from = Math.floor(slice("from", 0));
    return { from, to: Math.max(from + 1, Math.ceil(slice("to", sliceCount))) };
  }

  /** @param {(range: SliceRange | null) => void} onSelect */
  followDrags(onSelect) {
    this.track.addEventListener("pointerdown", (down) => {
      if (down.button) return;
      const { left, width } = this.track.getBoundingClientRect();
      const count = this.model.sliceCount;
      const drag = new AbortController();
      /** @param {PointerEvent} event */
      const rangeTo = (event) => {
        if (Math.abs(event.clientX - down.clientX) < MIN_DRAG_PIXELS) return null;
        const ends = [down, event].map(({ clientX }) =>
          clamp(Math.floor(((clientX - left) / width) * count), 0, count - 1),
        );
        return { from: Math.min(...ends), to: Math.max(...ends) + 1 };
      };
      /** @param {SliceRange | null} range */
      const finish = (range) => {
        drag.abort();
        onSelect(range);
      };
      const options = { signal: drag.signal };
      this.track.setPointerCapture(down.pointerId);
      this.track.addEventListener("pointermove", (event) => this.show(rangeTo(event)), options);
      this.track.addEventListener("pointerup", (event) => finish(rangeTo(event)), options);
      this.track.addEventListener("pointercancel", () => finish(null), options);
    });
  }

  /** @param {SliceRange | null} range */
  show(range) {
    const count = this.model.sliceCount;
    const { from, to } = range ?? { from: 0, to: count };
    byId("range").hidden = inputById("whole-run").disabled = !range;
    byId("range").style.left = `${(100 * from) / count}%`;
    byId("range").style.width = `${(100 * (to - from)) / count}%`;
    inputById("from").value = String(this.model.seconds(from));
    inputById("to").value = String(this.model.seconds(to));
  }

  /** @param {number} step Slices to a column. @returns {Map<number, number[]>[]} By lane. */
  sumColumns(step) {
    const { stacks, funcs, lanes, slices, weights } = this.model;
    const layers = funcs.map((func) => LAYERS.indexOf(func.kind));
    const rows = new Map(this.vcpus.map((vcpu, row) => [vcpu, row]));
    /** @type {Map<number, number[]>[]} */
    const sums = this.vcpus.map(() => new Map());
    /** @type {number[]} */
    let column = [];
    for (let cell = 0; cell < stacks.length; cell++) {
      if (slices[cell] !== slices[cell - 1] || lanes[cell] !== lanes[cell - 1]) {
        const lane = sums[rows.get(lanes[cell]) ?? 0];
        const start = slices[cell] - (slices[cell] % step);
        column = lane.get(start) ?? LAYERS.map(() => 0);
        lane.set(start, column);
      }
      column[stacks[cell] & 1 ? 0 : layers[stacks[cell] >>> 1]] += weights[cell];
    }
    return sums;
  }

  draw() {
    const canvas = /** @type {HTMLCanvasElement} */ (byId("activity"));
    const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    const { sliceCount, data } = this.model;
    const pixels = Math.max(1, this.track.clientWidth);
    // Columns of one or two samples would show chance, not activity.
    const wanted = (pixels * SAMPLES_PER_COLUMN) / this.samplesPerLane;
    const columnPixels = clamp(wanted, MIN_COLUMN_PIXELS, MAX_COLUMN_PIXELS);
    const step = Math.ceil((sliceCount * columnPixels) / pixels);
    const lanes = this.sumColumns(step);
    const totalOf = (/** @type {number[]} */ column) => column.reduce((a, b) => a + b);
    const xOf = (/** @type {number} */ slice) => Math.round((slice / sliceCount) * canvas.width);
    const colours = LAYERS.map(
      (layer) => getComputedStyle(byId("legend").getElementsByClassName(layer)[0]).backgroundColor,
    );
    const totals = lanes.flatMap((lane) => [...lane.values()].map(totalOf));
    const peak = totals.reduce((a, b) => Math.max(a, b));
    // One sample after a long wait can weigh more than its column lasts, and would dwarf the rest.
    const full = Math.min(peak, data.unit === "ns" ? step * data.sliceNs * data.recordings : peak);
    const height = this.laneHeight * devicePixelRatio;

    canvas.style.height = `${lanes.length * this.laneHeight}px`;
    canvas.width = pixels * devicePixelRatio;
    canvas.height = lanes.length * height;
    lanes.forEach((lane, row) => {
      for (const [start, column] of lane) {
        const scale = (0.9 * height) / Math.max(full, totalOf(column));
        let y = (row + 1) * height;
        column.forEach((weight, layer) => {
          y -= weight * scale;
          context.fillStyle = colours[layer];
          context.fillRect(xOf(start), y, xOf(start + step) - xOf(start), weight * scale);
        });
      }
    });
    this.drawAxis(pixels);
  }

  /** @param {number} pixels */
  drawAxis(pixels) {
    const length = this.model.seconds(this.model.sliceCount);
    const least = (length * 70) / pixels;
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    const ticks = [];
    for (let index = 0; index * step < length - least / 2; index++) {
      const tick = element("span", "", `${Number((index * step).toPrecision(6))} s`);
      tick.style.left = `${(100 * index * step) / length}%`;
      ticks.push(tick);
    }
    fill(byId("axis"), ticks);
  }
}
