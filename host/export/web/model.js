// The profile as html.c wrote it, and its sums over the selected time.

/**
 * @typedef {object} PageData
 * @property {string} unit
 * @property {number} recordings
 * @property {[string, string, string, boolean][]} functions Name, module, kind, inlined.
 * @property {number} nodeCount
 * @property {string} nodes
 * @property {number} cellCount
 * @property {string} cells
 * @property {number} sliceNs
 * @property {[number, number]} [scales] Of the base and the new side, in a comparison.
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
    this.comparison = Boolean(data.scales);
    /** @type {Func[]} */
    this.functions = [{ id: 0, name: "all", module: "", kind: "other", inlined: false }];
    for (const [name, module, kind, inlined] of data.functions)
      this.functions.push({ id: this.functions.length, name, module, kind, inlined });

    // Node 0 is the root, and a node comes after its parent.
    this.parents = new Uint32Array(data.nodeCount);
    this.funcs = [this.functions[0]];
    this.readNodes();
    this.recursive = this.funcs.map((func, node) =>
      this.hasOuter(node, (outer) => this.funcs[outer] === func),
    );

    this.slices = new Uint32Array(data.cellCount);
    this.lanes = new Uint32Array(data.cellCount);
    this.stacks = new Uint32Array(data.cellCount);
    this.samples = new Float64Array(data.cellCount);
    this.weights = new Float64Array(data.cellCount);
    this.readCells();
    this.sliceCount = data.cellCount ? this.slices[data.cellCount - 1] + 1 : 0;

    /** @type {Sum[]} By node. */
    this.self = [];
    /** @type {Sum[]} By node. */
    this.total = [];
    this.hiddenSamples = 0;
  }

  readNodes() {
    const next = numberReader(this.data.nodes);
    for (let node = 1; node < this.parents.length; node++) {
      this.parents[node] = node - next();
      this.funcs.push(this.functions[next()]);
    }
  }

  readCells() {
    const next = numberReader(this.data.cells);
    for (let cell = 0; cell < this.stacks.length; cell++) {
      const step = next();
      this.slices[cell] = step ? this.slices[cell - 1] : next();
      this.lanes[cell] = step ? this.lanes[cell - 1] : next();
      this.stacks[cell] = step ? this.stacks[cell - 1] + step : next();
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
   * @param {SliceRange} range
   * @returns Samples by node, and weights by stack: for the base of a comparison, and for the rest.
   */
  sumCells({ from, to }) {
    const { slices, lanes, stacks, samples, weights, comparison } = this;
    const counts = new Float64Array(this.funcs.length);
    const base = new Float64Array(2 * counts.length);
    const rest = new Float64Array(2 * counts.length);
    for (let cell = 0; cell < stacks.length && slices[cell] < to; cell++) {
      if (slices[cell] < from) continue;
      counts[stacks[cell] >>> 1] += samples[cell];
      (comparison && !lanes[cell] ? base : rest)[stacks[cell]] += weights[cell];
    }
    return { counts, base, rest };
  }

  /** @param {SliceRange | null} range @param {boolean} hideWaiting */
  select(range, hideWaiting) {
    const [baseScale, scale] = this.data.scales ?? [1, 1];
    const { counts, base, rest } = this.sumCells(range ?? { from: 0, to: this.sliceCount });
    this.hiddenSamples = 0;
    this.total = this.funcs.map(() => new Sum());
    this.self = this.funcs.map((func, node) => {
      const sum = new Sum();
      if (hideWaiting && func.kind === "waiting") {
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
