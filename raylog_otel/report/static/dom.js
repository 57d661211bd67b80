// Building elements, and the parts that every page has. Text only ever becomes a text node.

const report = JSON.parse(document.getElementById("data").textContent);

const byId = (id) => document.getElementById(id);

// Also the characters that turn the direction of text around.
const CONTROL = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;

/** The text with each control character written as its escape. */
function printable(text) {
  return text.replace(CONTROL, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

/** Replaces an element's children. Lists are flattened, and what is empty is skipped. */
function fill(parent, ...children) {
  const present = children.flat(Infinity).filter((child) => child || child === 0);
  parent.replaceChildren();
  for (const child of present) parent.append(child instanceof Node ? child : printable(`${child}`));
  return parent;
}

/** As in `el("a.button", { href, onclick }, "text")`. The attributes may be left out. */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null) element.setAttribute(name, printable(`${value}`));
  }
  return fill(element, children);
}

const button = (selector, onclick, ...children) =>
  el(`button${selector}`, { type: "button", onclick }, children);

/** The terms and values of a description list, less those with no value. */
function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return known.map(([term, value]) => el("div", el("dt", term), el("dd", value)));
}

/** Gives a select an option for all, and one for each distinct value. */
function offer(select, all, values, order = naturalOrder) {
  const distinct = [...new Set(values)].filter(Boolean).sort(order);
  const options = distinct.map((value) => Object.assign(el("option", value), { value }));
  fill(select, el("option", { value: "" }, all), options).hidden = !options.length;
}

let toastTimer;

async function copy(text) {
  const copied = await navigator.clipboard?.writeText(text).then(
    () => true,
    () => false,
  );
  fill(byId("toast"), copied ? "Copied" : "The browser does not allow copying here");
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(byId("toast")), 1500);
}

/** Shows the tooltip above an element. */
function showTooltip(element, ...content) {
  const { left, width, top } = element.getBoundingClientRect();
  const tooltip = fill(byId("tooltip"), content);
  tooltip.hidden = false;
  const furthest = document.documentElement.clientWidth - tooltip.offsetWidth - 8;
  const centred = left + (width - tooltip.offsetWidth) / 2;
  tooltip.style.left = `${Math.max(8, Math.min(centred, furthest))}px`;
  tooltip.style.top = `${Math.max(8, top - tooltip.offsetHeight - 6)}px`;
}

function hideTooltip() {
  byId("tooltip").hidden = true;
}

/** Runs the action of a key in place of the browser's own. Its shortcuts are left alone. */
function actOnKey(event, actions) {
  if (!actions[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  actions[event.key]();
}

/** Has `/` put the cursor into a search field. */
function searchOnSlash(field) {
  const search = () => {
    field.focus();
    field.select();
  };
  addEventListener("keydown", (event) => {
    if (event.target !== field) actOnKey(event, { "/": search });
  });
  field.form.onsubmit = (event) => event.preventDefault();
}

function switchTheme() {
  const style = document.documentElement.style;
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || preferred) === "dark" ? "light" : "dark";
}

function showPage() {
  const warnings = report.missing.map((gap) => el("p.notice", el("b", "Not complete: "), gap));
  fill(byId("missing"), warnings);
  const made = `Made by raylog-otel ${report.version} on ${dateTime(report.made)}.`;
  fill(byId("footer"), `${made} Times are in ${zoneName()}. Known kinds of secrets are masked.`);
  byId("theme").onclick = switchTheme;
  addEventListener("scroll", hideTooltip, { passive: true });
  byId("page").hidden = false;
}
