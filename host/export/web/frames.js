// The tree that a flame graph draws. It grows as it is looked at: a whole inverted tree can have
// as many frames as all stacks together.

class Frame {
  /** @param {Func} func @param {Frame | null} parent */
  constructor(func, parent) {
    this.func = func;
    this.parent = parent;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    this.sum = new Sum();
    /** @type {number[]} The model's nodes that it stands for. */
    this.nodes = [];
    /** @type {number[]} When inverted: for each of those, the node where its stack ends. */
    this.leaves = [];
    /** @type {Frame[] | null} */
    this.children = null;
  }

  /** @returns {Frame[]} From the root to this one. */
  path() {
    const path = [];
    for (let frame = /** @type {Frame | null} */ (this); frame; frame = frame.parent)
      path.push(frame);
    return path.reverse();
  }
}

class FrameTree {
  /** @param {Model} model @param {boolean} inverted @param {"weight" | "base"} side */
  constructor(model, inverted, side) {
    this.model = model;
    this.inverted = inverted;
    this.side = side;
    this.root = new Frame(model.functions[0], null);
    this.root.sum = model.whole;
    this.root.nodes = [0];
    this.firstChild = new Uint32Array(model.funcs.length);
    this.nextSibling = new Uint32Array(model.funcs.length);
    for (let node = 1; node < model.funcs.length; node++) {
      this.nextSibling[node] = this.firstChild[model.parents[node]];
      this.firstChild[model.parents[node]] = node;
    }
  }

  /** @param {Frame} frame @returns {Frame[]} The widest first. */
  childrenOf(frame) {
    if (frame.children) return frame.children;
    const { funcs, parents, self, total } = this.model;
    /** @type {Map<Func, Frame>} */
    const children = new Map();
    /** @param {number} node @param {number} leaf @param {Sum} sum */
    const add = (node, leaf, sum) => {
      if (!node || !sum.samples) return;
      const child = children.get(funcs[node]) ?? new Frame(funcs[node], frame);
      child.sum.add(sum);
      child.nodes.push(node);
      child.leaves.push(leaf);
      children.set(child.func, child);
    };
    if (!this.inverted) {
      for (let node = this.firstChild[frame.nodes[0]]; node; node = this.nextSibling[node])
        add(node, node, total[node]);
    } else if (frame.parent) {
      frame.leaves.forEach((leaf, index) => add(parents[frame.nodes[index]], leaf, self[leaf]));
    } else {
      self.forEach((sum, node) => add(node, node, sum));
    }
    frame.children = [...children.values()]
      .filter((child) => child.sum[this.side])
      .sort((a, b) => b.sum[this.side] - a.sum[this.side]);
    return frame.children;
  }

  /** @param {Func} func @returns {Func[][]} The paths to its frames, the widest first. */
  pathsTo(func) {
    const { funcs, parents, self, total } = this.model;
    const { side } = this;
    if (!this.inverted)
      return [...funcs.keys()]
        .filter((node) => node && funcs[node] === func && total[node][side])
        .sort((a, b) => total[b][side] - total[a][side])
        .map((node) => {
          const path = [];
          for (let at = node; at; at = parents[at]) path.push(funcs[at]);
          return path.reverse();
        });

    // Inverted, a frame stands for all stacks that end alike from the function on.
    /** @type {Map<string, {path: Func[], size: number}>} */
    const found = new Map();
    for (let leaf = 1; leaf < funcs.length; leaf++) {
      if (!self[leaf][side]) continue;
      const path = [];
      for (let at = leaf; at && path[path.length - 1] !== func; at = parents[at])
        path.push(funcs[at]);
      if (path[path.length - 1] !== func) continue;
      const key = path.map(({ id }) => id).join();
      found.set(key, { path, size: (found.get(key)?.size ?? 0) + self[leaf][side] });
    }
    return [...found.values()].sort((a, b) => b.size - a.size).map(({ path }) => path);
  }

  /** @param {Func[]} path Without the root. @returns {Frame | undefined} */
  find(path) {
    /** @type {Frame | undefined} */
    let frame = this.root;
    for (const func of path)
      frame = frame && this.childrenOf(frame).find((child) => child.func === func);
    return frame;
  }
}
