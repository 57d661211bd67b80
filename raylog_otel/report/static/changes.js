// What differs from the job's last good run.

const CHANGES_AT_FIRST = 8;

function changesHeadline(changes) {
  if (!changes?.summary) return null;
  const link = el("a", { href: "#changes" }, `Changed since ${idOf(changes.against)}`);
  return el("p.changed", link, `: ${changes.summary}`);
}

/** Both values, each with the words marked that the other lacks. */
function beforeAndAfter(before, after) {
  if (!before || !after)
    return [el(before ? "del" : "ins", before ?? after), el("i", before ? "removed" : "added")];
  const [old, now] = [before, after].map((value) => value.split(/([ =])/));
  const shown = (words, others, tag) =>
    el(
      "span",
      words.map((word) => (others.includes(word) || !word.trim() ? word : el(tag, word))),
    );
  return [shown(old, now, "del"), el("i", "→"), shown(now, old, "ins")];
}

function showChanges(changes, most = CHANGES_AT_FIRST) {
  if (!changes) return;
  const { against, differences, warnings, notes } = changes;
  const rows = [
    ...differences.map(({ topic, name, before, after, remark }) => [
      topic,
      name && el("b", name),
      beforeAndAfter(before, after),
      remark && el("span.badge.warn", remark),
    ]),
    ...warnings.map(({ text, count }) => [
      "new warnings",
      el("span", text),
      count > 1 && el("i", `${number(count)} times`),
    ]),
  ];
  const about = [
    changes.is_last_good_run ? "the last good run" : against.state.toLowerCase(),
    against.ended && `ended ${dateTime(against.ended)}`,
  ];
  const remarks = rows.length
    ? notes
    : ["Nothing that the logs show. They hold neither its code nor its data.", ...notes];
  const showAll = () => {
    showChanges(changes, Infinity);
    byId("changes").querySelector("dl").focus({ preventScroll: true });
  };
  fill(
    byId("changes"),
    el(
      "div.card-head",
      el("h2", { id: "changes-title" }, `What changed since ${idOf(against)}`),
      el("span.aside", capitalised(about.filter(Boolean).join(", "))),
    ),
    rows.length > 0 &&
      el(
        "dl",
        { tabindex: -1 },
        rows
          .slice(0, most)
          .map(([topic, ...what], at) => [
            topic !== rows[at - 1]?.[0] && el("dt", capitalised(topic.replace("_", " "))),
            el("dd", what),
          ]),
      ),
    (remarks.length > 0 || rows.length > most) &&
      el(
        "div.card-foot",
        el("span", remarks.join(" ")),
        rows.length > most && button("", showAll, `Show all ${number(rows.length)}`),
      ),
  ).hidden = false;
}
