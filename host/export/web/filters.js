// The controls that choose samples, and what the address makes of them.

/** In the order of a lane's fields. */
const MENUS = ["event", "vcpu", "task", "phase"];

class Filters {
  /** @param {Model} model @param {Address} address */
  constructor(model, address) {
    const { events, lanes, tasks, phases } = model.data;
    const vcpus = lanes.reduce((count, lane) => Math.max(count, lane[1] + 1), 0);
    this.model = model;
    this.address = address;
    /** By menu: the name of each value of that field. Two events can have used the same one. */
    this.names = [
      events.map(({ name }, index) =>
        events.findIndex((event) => event.name === name) < index ? `${name} ${index + 1}` : name,
      ),
      Array.from({ length: vcpus }, (_, vcpu) => String(vcpu)),
      tasks,
      phases,
    ];
    this.laneWeights = new Float64Array(lanes.length);
    for (let cell = 0; cell < model.lanes.length; cell++)
      this.laneWeights[model.lanes[cell]] += model.weights[cell];
    this.event = -1;
    MENUS.forEach((id, field) => {
      /** @type {HTMLElement} */ (byId(id).parentElement).hidden = this.names[field].length < 2;
      byId(id).addEventListener("change", () =>
        address.change({ [id]: inputById(id).value, zoom: null }),
      );
    });
    onClick("kernel-only", () => address.change({ kernel: !address.has("kernel"), zoom: null }));
    onClick("hide-waiting", () => address.change({ busy: !address.has("busy") }));
    onClick("reset", () => address.clear());
  }

  /** @returns {Choice} */
  choice() {
    const { address } = this;
    const [event, vcpu, task, phase] = MENUS.map((id, field) =>
      this.names[field].indexOf(address.get(id)),
    );
    const [kernelOnly, hideWaiting] = [address.has("kernel"), address.has("busy")];
    const range = this.range();
    return { event: Math.max(event, 0), vcpu, task, phase, kernelOnly, hideWaiting, range };
  }

  isBackwards() {
    return parseFloat(this.address.get("from")) > parseFloat(this.address.get("to"));
  }

  /** @returns {SliceRange | null} Widened to whole slices. */
  range() {
    const { sliceCount, data, comparison } = this.model;
    const [start, end] = ["from", "to"].map((key) => {
      const slices = Math.round(parseFloat(this.address.get(key)) * 1e9) / data.sliceNs;
      return Number.isFinite(slices) ? Math.max(0, slices) : null;
    });
    if (comparison || (start === null && end === null) || this.isBackwards()) return null;
    const from = Math.floor(start ?? 0);
    return { from, to: Math.max(from + 1, Math.ceil(end ?? sliceCount)) };
  }

  /** @returns {string[]} What the address asks for in vain. */
  unknown() {
    const { address } = this;
    const menus = MENUS.filter(
      (id, field) => address.has(id) && !this.names[field].includes(address.get(id)),
    ).map((id) => `${id} “${address.get(id)}”`);
    const range = `range from ${address.get("from")} to ${address.get("to")} s`;
    return this.isBackwards() ? [...menus, range] : menus;
  }

  /** @param {Choice} choice */
  show(choice) {
    if (choice.event !== this.event) this.showEvent(choice.event);
    [choice.event, choice.vcpu, choice.task, choice.phase].forEach((value, field) => {
      inputById(MENUS[field]).value = this.names[field][value] ?? "";
      byId(MENUS[field]).classList.toggle("set", field > 0 && value >= 0);
    });
    setPressed("kernel-only", choice.kernelOnly);
    setPressed("hide-waiting", choice.hideWaiting);
  }

  /** @param {number} event */
  showEvent(event) {
    const lines = this.model.data.events[event].header.trimEnd().split("\n");
    this.event = event;
    MENUS.forEach((id, field) => fill(byId(id), this.options(field)));
    if (!this.model.comparison)
      fill(
        byId("run"),
        lines.map((line, index) => element(index ? "p" : "h1", "", line)),
      );
  }

  /** @param {number} field @returns Each with its share of the whole run of the event. */
  options(field) {
    const names = this.names[field];
    if (MENUS[field] === "event") return names.map((name) => new Option(name, name));
    const rows = names.map((name) => ({ name, weight: 0 }));
    this.model.data.lanes.forEach((lane, index) => {
      if (lane[0] === this.event) rows[lane[field]].weight += this.laneWeights[index];
    });
    const whole = rows.reduce((sum, { weight }) => sum + weight, 0);
    if (MENUS[field] === "task") rows.sort((a, b) => b.weight - a.weight);
    const { estimates } = this.model.data.events[this.event];
    const mark = estimates?.includes(MENUS[field] === "phase" ? "modules" : "contexts") ? "~" : "";
    const share = (/** @type {number} */ weight) => mark + percent(weight, whole);
    return [
      new Option("All", ""),
      ...rows.map(({ name, weight }) => new Option(`${name} · ${share(weight)}`, name)),
    ];
  }
}
