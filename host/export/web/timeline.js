// A lane for each vCPU, showing what kind of code it ran, and the choice of a time range.

/** From the bottom of a lane up. */
const LAYERS = ["irqs-off", "kernel", "module", "user", "other", "waiting"];
const MIN_COLUMN_PIXELS = 3;
const MAX_COLUMN_PIXELS = 12;
const SAMPLES_PER_COLUMN = 6;
const MIN_DRAG_PIXELS = 3;

class Timeline {
  /** @param {Model} model @param {Address} address */
  constructor(model, address) {
    const { lanes } = model.data;
    this.model = model;
    this.address = address;
    this.track = byId("track");
    /** @type {SliceRange | null} */
    this.range = null;
    this.vcpus = [...new Set(lanes.map((lane) => lane[1]))].sort((a, b) => a - b);
    /** By the model's lane: the row of its vCPU. */
    this.rows = lanes.map((lane) => this.vcpus.indexOf(lane[1]));
    this.laneHeight = Math.min(clamp(96 / this.vcpus.length, 14, 34), 4000 / this.vcpus.length);
    for (const vcpu of this.vcpus) {
      const name = element("div", "", `vCPU ${vcpu}`);
      name.style.height = `${this.laneHeight}px`;
      byId("lane-names").append(name);
    }
    this.marks = this.placeMarks();
    this.followDrags();
    onClick("whole-run", () => this.select(null));
    for (const id of ["from", "to"]) byId(id).addEventListener("change", () => this.takeTyped());
  }

  /** Ends that are the wrong way round stay as they were typed, and wait for the other one. */
  takeTyped() {
    const [from, to] = ["from", "to"].map((id) => inputById(id).value.trim().replace(",", "."));
    if (from && to && Number(from) >= Number(to)) return this.markBackwards(true);
    if (Number.isFinite(Number(from) + Number(to))) this.address.change({ from, to });
    this.show(this.range);
  }

  /** @param {boolean} backwards */
  markBackwards(backwards) {
    for (const id of ["from", "to"]) byId(id).setAttribute("aria-invalid", String(backwards));
    say("backwards", backwards ? "The range has to end after it starts." : "");
  }

  /** @param {SliceRange | null} range */
  select(range) {
    const [from, to] = range ? [range.from, range.to].map((at) => this.model.seconds(at)) : [];
    this.address.change({ from: range && String(from), to: range && String(to) });
  }

  /** A button for each phase, over its time. */
  placeMarks() {
    const { marks = [], sliceNs } = this.model.data;
    const end = this.model.sliceCount * sliceNs;
    const buttons = marks.flatMap(({ name, ns }, index) => {
      const length = Math.min(marks[index + 1]?.ns ?? end, end) - ns;
      if (length <= 0) return [];
      const button = element("button", "", name);
      button.title = `Phase ${name}`;
      button.style.left = `${(100 * ns) / end}%`;
      button.style.width = `${(100 * length) / end}%`;
      button.addEventListener("click", () =>
        this.address.change({ phase: this.address.get("phase") !== name && name, zoom: null }),
      );
      return [button];
    });
    buttons.forEach((button, index) => (button.tabIndex = index ? -1 : 0));
    fill(byId("marks"), buttons);
    moveByArrows(byId("marks"));
    byId("marks").hidden = !buttons.length;
    return buttons;
  }

  /** A click, or a touch that turns into scrolling, leaves the range as it was. */
  followDrags() {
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
        if (range) this.select(range);
        else this.show(this.range);
      };
      const options = { signal: drag.signal };
      this.track.setPointerCapture(down.pointerId);
      const follow = (/** @type {PointerEvent} */ event) => this.show(rangeTo(event) ?? this.range);
      this.track.addEventListener("pointermove", follow, options);
      this.track.addEventListener("pointerup", (event) => finish(rangeTo(event)), options);
      this.track.addEventListener("pointercancel", () => finish(null), options);
    });
  }

  /** @param {SliceRange | null} range The one that is applied. */
  apply(range) {
    this.range = range;
    this.show(range);
    for (const mark of this.marks)
      mark.setAttribute("aria-pressed", String(mark.textContent === this.address.get("phase")));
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
    this.markBackwards(false);
  }

  /** @param {number} step Slices to a column. @returns {Map<number, number[]>[]} By lane. */
  sumColumns(step) {
    const { stacks, funcs, lanes, slices, weights, openLanes, openNodes } = this.model;
    const layers = funcs.map((func) => LAYERS.indexOf(func.kind));
    /** @type {Map<number, number[]>[]} */
    const sums = this.vcpus.map(() => new Map());
    /** @type {number[]} */
    let column = [];
    for (let cell = 0; cell < stacks.length; cell++) {
      if (!openLanes[lanes[cell]]) continue;
      if (slices[cell] !== slices[cell - 1] || lanes[cell] !== lanes[cell - 1]) {
        const lane = sums[this.rows[lanes[cell]]];
        const start = slices[cell] - (slices[cell] % step);
        column = lane.get(start) ?? LAYERS.map(() => 0);
        lane.set(start, column);
      }
      const node = stacks[cell] >>> 1;
      if (openNodes[node]) column[stacks[cell] & 1 ? 0 : layers[node]] += weights[cell];
    }
    return sums;
  }

  /** @param {number} event */
  samplesPerLane(event) {
    const { lanes, samples, data } = this.model;
    const counts = new Float64Array(data.lanes.length);
    for (let cell = 0; cell < lanes.length; cell++) counts[lanes[cell]] += samples[cell];
    const own = counts.filter((_, lane) => data.lanes[lane][0] === event);
    return own.reduce((a, b) => a + b, 0) / this.vcpus.length;
  }

  /** @param {number} event */
  draw(event) {
    const canvas = /** @type {HTMLCanvasElement} */ (byId("activity"));
    const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    const { sliceCount, data, unit } = this.model;
    const pixels = Math.max(1, this.track.clientWidth);
    // Columns of one or two samples would show chance, not activity.
    const wanted = (pixels * SAMPLES_PER_COLUMN) / this.samplesPerLane(event);
    const columnPixels = clamp(wanted, MIN_COLUMN_PIXELS, MAX_COLUMN_PIXELS);
    const step = Math.ceil((sliceCount * columnPixels) / pixels);
    const lanes = this.sumColumns(step);
    const totalOf = (/** @type {number[]} */ column) => column.reduce((a, b) => a + b);
    const xOf = (/** @type {number} */ slice) => Math.round((slice / sliceCount) * canvas.width);
    const colours = LAYERS.map(
      (layer) => getComputedStyle(byId("legend").getElementsByClassName(layer)[0]).backgroundColor,
    );
    const totals = lanes.flatMap((lane) => [...lane.values()].map(totalOf));
    const peak = totals.reduce((a, b) => Math.max(a, b), 1);
    // One sample after a long wait can weigh more than its column lasts, and would dwarf the rest.
    const full = Math.min(peak, unit === "ns" ? step * data.sliceNs * data.recordings : peak);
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
