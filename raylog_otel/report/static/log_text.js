// The text of one record: folded if it is long, with what was searched for marked.

const MOST_UNFOLDED_LINES = 3;
const MOST_UNFOLDED_CHARACTERS = 400;
const FOLDED_CHARACTERS = 220;
const MOST_MARKS = 200;
const EXCEPTION_LINE =
  /^(?:[\w.]+\.)?[A-Z]\w*(?:\(\w+\))?: |^[\w.]+(?:Error|Exception|Interrupt|Exit)$/;

function isFoldable(body, isTraceback) {
  const lines = body.trimEnd().split("\n", MOST_UNFOLDED_LINES + 1);
  if (lines.length > (isTraceback ? 2 : MOST_UNFOLDED_LINES)) return true;
  return lines.some((line) => line.length > MOST_UNFOLDED_CHARACTERS);
}

function marked(text, pattern) {
  if (!pattern) return text;
  const parts = text.split(pattern); // The pattern is one group, so every other part is a match.
  const rest = parts.splice(2 * MOST_MARKS).join("");
  return [parts.map((part, at) => (at % 2 ? el("mark", part) : part)), rest];
}

/** The start of a long line, or the part of it that has a match. */
function clipped(line, pattern) {
  const match = pattern ? line.search(pattern) : 0;
  const start = match > FOLDED_CHARACTERS * 0.75 ? match - FOLDED_CHARACTERS / 4 : 0;
  const end = start + FOLDED_CHARACTERS;
  return `${start ? "…" : ""}${line.slice(start, end)}${end < line.length ? "…" : ""}`;
}

function foldButton(isOpen, onToggle, label) {
  const toggle = button(".fold", onToggle, label);
  toggle.ariaExpanded = isOpen;
  toggle.tabIndex = -1; // Enter does it for the current line. Tab would stop at each of thousands.
  return toggle;
}

/** Folded, a record shows its first line, its first match, and its exception or last line. */
function logText(body, { isTraceback, isOpen, pattern, onToggle }) {
  if (!isFoldable(body, isTraceback)) return marked(body, pattern);
  const lines = body.trimEnd().split("\n");
  const size = lines.length > 1 ? counted(lines.length, "line") : counted(body.length, "character");
  const toggle = foldButton(isOpen, onToggle, size);
  if (isOpen) {
    const [first, ...rest] = lines;
    return [
      marked(first, pattern),
      toggle,
      rest.length > 0 && marked(`\n${rest.join("\n")}`, pattern),
    ];
  }
  const first = Math.max(
    lines.findIndex((line) => line.trim()),
    0,
  );
  const match = pattern ? lines.findIndex((line) => pattern.test(line)) : -1;
  const exception = isTraceback ? lines.findLastIndex((line) => EXCEPTION_LINE.test(line)) : -1;
  const others = new Set([match, exception < 0 ? lines.length - 1 : exception]);
  const shown = (at) => marked(clipped(lines[at], pattern), pattern);
  const below = [...others].filter((at) => at > first).sort((a, b) => a - b);
  return [
    shown(first),
    toggle,
    below.map((at) => ["\n", at === exception ? el("b", shown(at)) : shown(at)]),
  ];
}
