// The search field and the filters of the logs, which the page's address holds too.

const LEVELS = ["TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"];
const DRIVER_LANE = "driver";

const isAtLeast = (level, lowest) => LEVELS.indexOf(level) >= LEVELS.indexOf(lowest);
const levelTone = (level) => (isAtLeast(level, "ERROR") ? "bad" : level === "WARN" ? "warn" : "");

/** The driver first, and rank 2 before rank 10. */
const laneOrder = (a, b) => (b === DRIVER_LANE) - (a === DRIVER_LANE) || naturalOrder(a, b);

const WRITER_TESTS = {
  lane: (writer, value) => !value || writer.lane === value,
  node: (writer, value) => !value || writer.node === value,
  level: (writer, value) => !value || isAtLeast(writer.level, value),
  origin: (writer, value) => (value ? [writer.origin, "all"].includes(value) : writer.is_default),
};

class LogFilters {
  #fields;

  constructor(form, writers) {
    this.#fields = form.elements;
    const lanes = writers.map((writer) => writer.lane);
    const kind = ["trial", "replica", "rank"].find((word) => lanes.join().includes(`${word} `));
    offer(this.#fields.lane, `All ${kind ?? "writer"}s`, lanes, laneOrder);
    offer(
      this.#fields.node,
      "All nodes",
      writers.map((writer) => writer.node),
    );
    searchOnSlash(this.#fields.q);
  }

  /** Those that are set, by name. */
  get values() {
    const set = [...this.#fields].filter((field) => field.value);
    return Object.fromEntries(set.map((field) => [field.name, field.value]));
  }

  set values(values) {
    for (const field of this.#fields) {
      field.value = values[field.name] ?? "";
      if (field.selectedIndex < 0) field.value = ""; // An address may name what this page lacks.
      field.classList.toggle("is-set", Boolean(field.value));
    }
  }

  /** Finds the text of the search field in any letter case, or is null. */
  get pattern() {
    const text = this.#fields.q.value.trim();
    return text ? new RegExp(`(${text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i") : null;
  }

  /** A test for writers. */
  get fits() {
    const values = this.values;
    const tests = Object.entries(WRITER_TESTS);
    return (writer) => tests.every(([name, test]) => test(writer, values[name]));
  }

  /** The present values, less those that hide this record. */
  admitting(writer, body) {
    const values = this.values;
    for (const [name, test] of Object.entries(WRITER_TESTS)) {
      if (!test(writer, values[name])) delete values[name];
    }
    if (!WRITER_TESTS.origin(writer, values.origin)) values.origin = "all";
    if (!this.pattern?.test(body)) delete values.q;
    return values;
  }
}
