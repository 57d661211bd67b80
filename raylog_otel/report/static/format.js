// Times, numbers and names in words.
// A time is milliseconds or RFC 3339, and is shown in the reader's zone.

const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const TIME_STEPS = [
  ...[0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30].map((count) => count * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((count) => count * MINUTE),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 28, 364].map((count) => count * DAY),
];

const padded = (value, digits = 2) => `${value}`.padStart(digits, "0");
const number = (value) => value.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const milliseconds = (time) => new Date(time).getTime();
const percent = (share) => `${(share * 100).toFixed(3)}%`;
const shareOf = (time, start, end) => Math.min(Math.max((time - start) / (end - start), 0), 1);
// `Math.max(...values)` overflows the stack with a long list.
const greatest = (values) => values.reduce((a, b) => Math.max(a, b));
const least = (values) => values.reduce((a, b) => Math.min(a, b));
const zoneName = () => Intl.DateTimeFormat().resolvedOptions().timeZone;
const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

/** The names of pods and processes differ at their ends. */
function shortened(name, width) {
  const lead = Math.floor(width / 3);
  return name.length <= width ? name : `${name.slice(0, lead)}…${name.slice(lead + 1 - width)}`;
}

/** As in `ana, bo and 3 more`. */
function firstOf(names, most) {
  if (names.length <= most + 1) return names.join(", ");
  return `${names.slice(0, most).join(", ")} and ${number(names.length - most)} more`;
}

/** The three commonest of some names. */
function listed(names) {
  const alike = [...Map.groupBy(names.filter(Boolean), (name) => name).values()];
  alike.sort((a, b) => b.length - a.length || naturalOrder(a[0], b[0]));
  const distinct = alike.map(([name]) => name);
  return firstOf(distinct, 3);
}

function shellWord(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;
}

function clock(time) {
  const at = new Date(time);
  return [at.getHours(), at.getMinutes(), at.getSeconds()].map((part) => padded(part)).join(":");
}

function date(time) {
  const at = new Date(time);
  return `${at.getFullYear()}-${padded(at.getMonth() + 1)}-${padded(at.getDate())}`;
}

const shortDate = (time) => date(time).slice(5);
const dateTime = (time) => `${date(time)} ${clock(time)}`;
const exactClock = (time) => `${clock(time)}.${padded(new Date(time).getMilliseconds(), 3)}`;

/** To the minute, with the day only once if it is the same. */
function timeRange(from, to, day = date) {
  const [first, last] = [from, to].map((time) => `${day(time)} ${clock(time).slice(0, 5)}`);
  return first === last ? first : `${first} to ${last.replace(`${day(from)} `, "")}`;
}

function duration(length) {
  const seconds = Math.round(length / SECOND);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (length < 10 * SECOND) return `${(length / SECOND).toFixed(1)} s`;
  if (seconds < 100) return `${seconds} s`;
  if (minutes < 60) return `${minutes} min ${padded(seconds % 60)} s`;
  if (hours < 48) return `${hours} h ${padded(minutes % 60)} min`;
  return `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

/** The shortest round step that cuts a length of time into at most so many parts. */
const roundStep = (length, parts) =>
  TIME_STEPS.find((step) => length / step <= parts) ?? Math.ceil(length / parts);

/** The last multiple of a step on the reader's clock, at or before a time. */
function roundDown(time, step) {
  const offset = new Date(time).getTimezoneOffset() * MINUTE;
  return Math.floor((time - offset) / step) * step + offset;
}

/** The labels of a time axis. A narrow window shows every other one. */
function axis(start, end) {
  const step = roundStep(end - start, 8);
  const ticks = [];
  for (let time = roundDown(start, step) + step; time < end - (end - start) / 25; time += step) {
    let label = step < SECOND ? exactClock(time).slice(0, -2) : clock(time);
    if (step >= MINUTE) label = label.slice(0, 5);
    if (step >= DAY || label === "00:00") label = shortDate(time + HOUR);
    ticks.push(el("span", { style: { left: percent(shareOf(time, start, end)) } }, label));
  }
  return el("div.axis", { "aria-hidden": true }, ticks);
}
