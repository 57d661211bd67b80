// The answer of `why`: the cause, its evidence and what to try.

const TONES = { SUCCEEDED: "good", FAILED: "bad", RUNNING: "warn", PENDING: "warn" };
const CAUSES = {
  install: "Failed install",
  oom: "Out of memory",
  crash: "Crash",
  node_dead: "Lost node",
  tpu: "TPU error",
  gpu: "GPU error",
  exception: "Exception",
  exit: "Exit code",
  unknown: "Unknown cause",
};

const idOf = (job) => job.submission_id ?? job.job_id;

function durationOf({ started, ended }) {
  return started && ended && duration(Math.max(milliseconds(ended) - milliseconds(started), 0));
}

const stateBadge = (state) =>
  el(`span.badge.${TONES[state] ?? ""}`, capitalised(state.toLowerCase()));

function toneOf({ cause, fingerprint, state }) {
  if (cause === "none") return fingerprint ? "warn" : TONES[state] === "good" ? "good" : "";
  return cause === "unknown" && state !== "FAILED" ? "warn" : "bad";
}

function causeName({ cause, kind, state }) {
  if (cause === "unknown" && state !== "FAILED") return "No known outcome";
  if (kind === "running.silent") return "Silent";
  return CAUSES[cause] ?? (kind.startsWith("waiting.") ? "Waiting" : "No failure");
}

function command(text) {
  const copyButton = button(".quiet", () => copy(text), "Copy");
  copyButton.ariaLabel = `Copy ${text}`;
  return el("span.command", el("code", text), copyButton);
}

/** A sentence in which `words` and a closing command are code. */
function withCode(sentence) {
  const [, lead, closing] = sentence.match(/^(.*?: )((?:raylog-otel|ray job) .*)$/) ?? [, sentence];
  const parts = lead.split(/`([^`]+)`/).map((part, at) => (at % 2 ? el("code", part) : part));
  return [parts, closing && command(closing)];
}

/** A site's runbook is the only address on a page that leads away from it. */
function adviceItem(advice, runbook) {
  const isLink = /^https?:\/\//i.test(runbook ?? "") && advice.endsWith(runbook);
  if (!isLink) return el("li", withCode(advice));
  const link = el("a", { href: runbook, target: "_blank", rel: "noopener noreferrer" }, runbook);
  return el("li", advice.slice(0, -runbook.length), link);
}

const evidenceNumber = (index) => el("span.evidence-number", index + 1);

function evidenceItem({ time, host, node_id, file, text }, index, record) {
  const [line, when] = record ?? [null, time];
  const place = [host, node_id?.slice(0, 6)].filter(Boolean).join("/");
  const caption = el(
    "div.caption",
    evidenceNumber(index),
    el("time", { title: dateTime(when) }, clock(when)),
    el("span", place),
    el("span.file", { title: file }, file),
    line && el("a", { href: `#L${line}` }, "Show in logs"),
  );
  return el("li", caption, el("pre", text));
}

/** `records` has the record of each piece of evidence, where the page has logs. */
function findings(why, heading, records = []) {
  const part = (title, tag, items) => items.length > 0 && [el(heading, title), el(tag, items)];
  const evidence = why.evidence.map((each, index) => evidenceItem(each, index, records[index]));
  const advice = why.advice.map((each) => adviceItem(each, why.runbook));
  const notes = why.notes.map((note) => el("li", withCode(note)));
  const columns = [
    [part("Evidence", "ol.evidence-list", evidence)],
    [part("What to try", "ul.advice", advice), part("Notes", "ul.advice", notes)],
  ].filter((parts) => parts.some(Boolean));
  return (
    columns.length > 0 &&
    el(
      "div.findings",
      columns.map((parts) => el("div", parts)),
    )
  );
}
