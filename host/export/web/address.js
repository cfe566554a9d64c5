// The view lives in the address, after the "#", so that reload, Back and a link all show the same.
// It goes by names, not by numbers, which another export of the same file would give to others.

/** @typedef {Record<string, string | string[] | boolean | null>} Changes What is empty goes. */

class Address {
  /** @param {Func[]} functions @param {() => void} onChange */
  constructor(functions, onChange) {
    this.onChange = onChange;
    this.values = new URLSearchParams(location.hash.slice(1));
    /** @type {Map<string, Func>} */
    this.byLabel = new Map();
    const seen = new Map();
    /** By id. Namesakes get a number, after a tab, which no name has. */
    this.labels = functions.map((func) => {
      const earlier = seen.get(func.name) ?? 0;
      const label = earlier ? `${func.name}\t${earlier}` : func.name;
      seen.set(func.name, earlier + 1);
      this.byLabel.set(label, func);
      return label;
    });
    this.lastGesture = "";
    addEventListener("popstate", () => {
      this.values = new URLSearchParams(location.hash.slice(1));
      this.lastGesture = "";
      onChange();
    });
  }

  /** @param {string} key */
  get(key) {
    return this.values.get(key) ?? "";
  }

  /** @param {string} key */
  has(key) {
    return this.values.has(key);
  }

  /** @param {string} key @returns {Func[]} Those that the page has. */
  functions(key) {
    return this.values.getAll(key).flatMap((label) => this.byLabel.get(label) ?? []);
  }

  /** @param {Func[]} functions */
  labelsOf(functions) {
    return functions.map(({ id }) => this.labels[id]);
  }

  /**
   * @param {Changes} changes
   * @param {string} gesture Changes that follow each other under one name are one step of Back.
   */
  change(changes, gesture = "") {
    const before = String(this.values);
    for (const [key, value] of Object.entries(changes)) {
      this.values.delete(key);
      for (const item of [value || []].flat()) this.values.append(key, item === true ? "1" : item);
    }
    if (String(this.values) !== before) {
      const continues = gesture && gesture === this.lastGesture;
      history[continues ? "replaceState" : "pushState"](null, "", `#${this.values}`);
      this.lastGesture = gesture;
    }
    this.onChange();
  }

  clear() {
    this.change(Object.fromEntries([...this.values.keys()].map((key) => [key, null])));
  }
}
