// The profile as html.c wrote it, and its sums over the selected samples.

/**
 * @typedef {object} PageData
 * @property {PageEvent[]} events
 * @property {[number, number, number, number][]} lanes Event, vCPU, task and phase.
 * @property {string[]} tasks
 * @property {string[]} phases
 * @property {{name: string, ns: number}[]} [marks] Where each phase starts.
 * @property {Listing[]} [code]
 * @property {number} recordings
 * @property {[string, string, string, boolean][]} functions Name, module, kind, inlined.
 * @property {number} nodeCount
 * @property {string} nodes
 * @property {number} cellCount
 * @property {string} cells
 * @property {number} sliceNs
 * @property {{scales: number[], stacks: boolean, findings: (Finding | null)[]}} [comparison]
 *
 * @typedef {object} PageEvent
 * @property {string} name
 * @property {string} unit
 * @property {string} header
 * @property {boolean} blockEnds
 * @property {string[]} [estimates] As in the JSON of report.
 *
 * @typedef {{finding: string, rank: number, base: number, added: number, interval: string}} Finding
 * @typedef {{location: string, inlined?: string, text?: string}} SourceLine
 * @typedef {object} Listing
 * @property {number} function
 * @property {number} size
 * @property {[number, string, number][]} rows Offset, instruction, and line or -1.
 * @property {SourceLine[]} lines
 *
 * @typedef {object} Choice Which samples count. -1 is for all.
 * @property {number} event
 * @property {number} vcpu
 * @property {number} task
 * @property {number} phase
 * @property {boolean} kernelOnly
 * @property {boolean} hideWaiting
 * @property {SliceRange | null} range
 *
 * @typedef {{id: number, name: string, module: string, kind: string, inlined: boolean}} Func
 * @typedef {{func: Func, self: Sum, total: Sum}} FunctionSums
 * @typedef {{from: number, to: number}} SliceRange `to` is the first slice after it.
 */

/** @param {string} base64 @returns {() => number} Each call gives the next LEB128 number. */
function numberReader(base64) {
  const bytes = atob(base64);
  let position = 0;
  return () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = bytes.charCodeAt(position++);
      value += (byte & 127) * scale;
      if (!(byte & 128)) return value;
    }
  };
}

class Sum {
  samples = 0;
  /** In a comparison, the new side's cost per run. */
  weight = 0;
  irqsOff = 0;
  base = 0;

  /** @param {Sum} more */
  add(more) {
    this.samples += more.samples;
    this.weight += more.weight;
    this.irqsOff += more.irqsOff;
    this.base += more.base;
  }
}

class Model {
  /** @param {PageData} data */
  constructor(data) {
    this.data = data;
    this.comparison = Boolean(data.comparison);
    /** @type {Func[]} */
    this.functions = [{ id: 0, name: "all", module: "", kind: "other", inlined: false }];
    for (const [name, module, kind, inlined] of data.functions)
      this.functions.push({ id: this.functions.length, name, module, kind, inlined });

    // Node 0 is the root, and a node comes after its parent.
    this.parents = [0];
    this.funcs = [this.functions[0]];
    this.recursive = [false];
    this.readNodes();
    /** @type {number[] | null} By node: that of its stack without user frames, once needed. */
    this.kernelNodes = null;

    this.slices = new Uint32Array(data.cellCount);
    this.lanes = new Uint32Array(data.cellCount);
    this.stacks = new Uint32Array(data.cellCount);
    this.spots = new Uint32Array(data.cellCount);
    this.samples = new Float64Array(data.cellCount);
    this.weights = new Float64Array(data.cellCount);
    this.readCells();
    this.sliceCount = data.cellCount ? this.slices[data.cellCount - 1] + 1 : 0;

    /** @type {Sum[]} By node. */
    this.self = [];
    /** @type {Sum[]} By node. */
    this.total = [];
    this.hiddenSamples = 0;
    this.event = data.events[0];
    this.unit = "";
    /** @type {Set<string>} The figures that are estimates, for the chosen samples. */
    this.estimates = new Set();
    this.allEstimated = false;
    /** By lane and by node: whether its cells are chosen. */
    this.openLanes = new Uint8Array();
    this.openNodes = new Uint8Array();
    this.range = { from: 0, to: this.sliceCount };
  }

  /** @param {number} parent @param {Func} func */
  addNode(parent, func) {
    const node = this.funcs.push(func) - 1;
    this.parents.push(parent);
    this.recursive.push(this.hasOuter(node, (outer) => this.funcs[outer] === func));
    return node;
  }

  readNodes() {
    const next = numberReader(this.data.nodes);
    for (let node = 1; node < this.data.nodeCount; node++)
      this.addNode(node - next(), this.functions[next()]);
  }

  /** Adds the nodes that kernel stacks need to start at the root. */
  findKernelNodes() {
    const { funcs, parents, functions } = this;
    const keyOf = (/** @type {number} */ parent, /** @type {Func} */ func) =>
      parent * functions.length + func.id;
    const children = new Map(funcs.map((func, node) => [keyOf(parents[node], func), node]));
    const found = [0];
    for (let node = 1; node < this.data.nodeCount; node++) {
      const [parent, func] = [found[parents[node]], funcs[node]];
      if (func.kind === "user") {
        found.push(parent);
        continue;
      }
      const child = children.get(keyOf(parent, func)) ?? this.addNode(parent, func);
      children.set(keyOf(parent, func), child);
      found.push(child);
    }
    return found;
  }

  readCells() {
    const next = numberReader(this.data.cells);
    for (let cell = 0; cell < this.stacks.length; cell++) {
      const step = next();
      this.slices[cell] = step ? this.slices[cell - 1] : next();
      this.lanes[cell] = step ? this.lanes[cell - 1] : next();
      this.stacks[cell] = step ? this.stacks[cell - 1] + step - 1 : next();
      this.spots[cell] = next();
      this.samples[cell] = next();
      this.weights[cell] = next();
    }
  }

  /** @param {number} node @param {(outer: number) => boolean} wanted */
  hasOuter(node, wanted) {
    for (let outer = this.parents[node]; outer; outer = this.parents[outer])
      if (wanted(outer)) return true;
    return false;
  }

  /** @param {number} slice */
  seconds(slice) {
    return (slice * this.data.sliceNs) / 1e9;
  }

  /**
   * The one loop over all cells for a selection, so it touches typed arrays only.
   * @param {number[] | null} moved By node: where its samples go.
   * @returns Samples by node, and weights by stack: for the base of a comparison, and for the rest.
   */
  sumCells(moved) {
    const { slices, lanes, stacks, samples, weights, comparison, openLanes, openNodes } = this;
    const { from, to } = this.range;
    const counts = new Float64Array(this.funcs.length);
    const base = new Float64Array(2 * counts.length);
    const rest = new Float64Array(2 * counts.length);
    for (let cell = 0; cell < stacks.length && slices[cell] < to; cell++) {
      const own = stacks[cell] >>> 1;
      if (slices[cell] < from || !openLanes[lanes[cell]] || !openNodes[own]) continue;
      const node = moved ? moved[own] : own;
      counts[node] += samples[cell];
      (comparison && !lanes[cell] ? base : rest)[2 * node + (stacks[cell] & 1)] += weights[cell];
    }
    return { counts, base, rest };
  }

  /** @param {Choice} choice */
  open({ event, vcpu, task, phase, kernelOnly, range }) {
    const wanted = [event, vcpu, task, phase];
    const { name, unit } = (this.event = this.data.events[event]);
    const passes = (/** @type {number[]} */ lane) =>
      Number(wanted.every((value, field) => value < 0 || value === lane[field]));
    // A name such as probe:vfs_read is no noun.
    this.unit = unit === "ns" || !/^[\w-]+$/.test(name) ? unit : name;
    this.range = range ?? { from: 0, to: this.sliceCount };
    this.openLanes = new Uint8Array(this.comparison ? [1, 1] : this.data.lanes.map(passes));
    this.openNodes = new Uint8Array(
      this.funcs.map((func) => Number(!kernelOnly || func.kind !== "user")),
    );
  }

  /**
   * The menus and the range narrow the samples as the filters of an export do.
   * @param {Choice} choice
   */
  findEstimates({ task, vcpu, range }) {
    const estimates = (this.estimates = new Set(this.event.estimates));
    const byTask = task >= 0 || vcpu >= 0;
    this.allEstimated =
      estimates.has("modules") ||
      (range !== null && estimates.has("times")) ||
      (byTask && estimates.has("contexts"));
    if (byTask && estimates.size) estimates.add("instructions");
  }

  /** @param {string[]} figures @returns What goes before a figure that is told apart by these. */
  mark(...figures) {
    return this.allEstimated || figures.some((figure) => this.estimates.has(figure)) ? "~" : "";
  }

  /** @param {Choice} choice */
  select(choice) {
    const [baseScale, scale] = this.data.comparison?.scales ?? [1, 1];
    const moved = choice.kernelOnly ? (this.kernelNodes ??= this.findKernelNodes()) : null;
    this.open(choice);
    this.findEstimates(choice);
    const { counts, base, rest } = this.sumCells(moved);
    this.hiddenSamples = 0;
    this.total = this.funcs.map(() => new Sum());
    this.self = this.funcs.map((func, node) => {
      const sum = new Sum();
      if (choice.hideWaiting && func.kind === "waiting") {
        this.hiddenSamples += counts[node];
        return sum;
      }
      sum.samples = counts[node];
      sum.irqsOff = rest[2 * node + 1];
      sum.weight = (rest[2 * node] + sum.irqsOff) * scale;
      sum.base = base[2 * node] * baseScale;
      return sum;
    });
    for (let node = this.funcs.length - 1; node >= 0; node--) {
      this.total[node].add(this.self[node]);
      if (node) this.total[this.parents[node]].add(this.total[node]);
    }
  }

  get whole() {
    return this.total[0];
  }

  /** @returns {FunctionSums[]} Those with samples. */
  byFunction() {
    const rows = this.functions.map((func) => ({ func, self: new Sum(), total: new Sum() }));
    for (let node = 1; node < this.funcs.length; node++) {
      const row = rows[this.funcs[node].id];
      row.self.add(this.self[node]);
      if (!this.recursive[node]) row.total.add(this.total[node]);
    }
    return rows.filter((row) => row.total.samples);
  }

  /**
   * The chosen samples in a function's own code, which includes what was inlined there.
   * @param {Func} func @returns {Map<number, Sum>} By spot: 1 plus the offset, or 0 if unknown.
   */
  bySpot(func) {
    const { slices, lanes, stacks, spots, openLanes, range, funcs, parents } = this;
    const inside = new Uint8Array(funcs.length);
    const found = new Map();
    for (let node = 1; node < funcs.length; node++)
      inside[node] = funcs[node].inlined ? inside[parents[node]] : Number(funcs[node] === func);
    for (let cell = 0; cell < stacks.length && slices[cell] < range.to; cell++) {
      const node = stacks[cell] >>> 1;
      if (!inside[node] || slices[cell] < range.from) continue;
      if (!openLanes[lanes[cell]] || !this.openNodes[node]) continue;
      const sum = found.get(spots[cell]) ?? new Sum();
      sum.samples += this.samples[cell];
      sum.weight += this.weights[cell];
      found.set(spots[cell], sum);
    }
    return found;
  }

  /** @param {(node: number) => boolean} wanted @returns {Sum} Of stacks with such a node. */
  sumThrough(wanted) {
    const sum = new Sum();
    const inside = new Uint8Array(this.funcs.length);
    for (let node = 1; node < this.funcs.length; node++) {
      inside[node] = inside[this.parents[node]] || Number(wanted(node));
      if (inside[node]) sum.add(this.self[node]);
    }
    return sum;
  }

  /**
   * A sample counts once for a call, however often recursion repeats that call in its stack.
   * @param {Func} func
   * @param {"callers" | "callees"} direction
   */
  neighbours(func, direction) {
    /** @type {Map<Func, Sum>} */
    const found = new Map();
    const callerOf = (/** @type {number} */ node) => this.funcs[this.parents[node]];
    for (let node = 1; node < this.funcs.length; node++) {
      const caller = callerOf(node);
      const callee = this.funcs[node];
      const [own, other] = direction === "callers" ? [callee, caller] : [caller, callee];
      if (own !== func || !other.id || !this.total[node].samples) continue;
      if (this.hasOuter(node, (at) => this.funcs[at] === callee && callerOf(at) === caller))
        continue;
      const sum = found.get(other) ?? new Sum();
      sum.add(this.total[node]);
      found.set(other, sum);
    }
    return found;
  }
}
