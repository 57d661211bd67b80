// The page of one job.

function showHeading(why) {
  const id = idOf(why);
  const name = why.job_name ?? id;
  fill(byId("title"), el("h1", name), stateBadge(why.state), name !== id && el("code", id));
  const metadata = Object.entries(why.metadata).filter(
    ([, value]) => ![why.job_name, why.job_owner].includes(value),
  );
  fill(
    byId("facts"),
    facts([
      ["Owner", why.job_owner],
      ["Started", why.started && dateTime(why.started)],
      ["Duration", durationOf(why)],
      ["Exit code", why.exit_code],
      ["Nodes", report.nodes || null],
      ["Cluster", why.cluster],
      ["Job id", why.submission_id && why.job_id],
      ["Entrypoint", why.entrypoint && el("code", why.entrypoint)],
      ...metadata,
    ]),
  );
}

function showDiagnosis(why) {
  const labels = el(
    "p.labels",
    el("b", causeName(why)),
    why.kind !== why.cause && el("code", { title: "The kind of failure" }, why.kind),
    why.fingerprint &&
      el(
        "code",
        { title: "The same in other runs that fail so" },
        `fingerprint ${why.fingerprint}`,
      ),
  );
  const verdict = el(
    `div.verdict.${toneOf(why)}`,
    labels,
    summary(why.summary),
    changesHeadline(why.changes),
  );
  const records = report.evidence_lines.map((line) =>
    report.records.find((record) => record[0] === line),
  );
  fill(byId("diagnosis"), verdict, findings(why, "h2", records));
}

/** A long summary has a lead and remarks, which semicolons part. */
function summary(text) {
  const [, lead, remarks] = text.match(/^(.{40,}?); (.{20,})$/s) ?? [, text];
  return el("p.summary", el("strong", lead), remarks && el("span", remarks));
}

function showOmissions({ left_out, unread, since, records, limits }) {
  const count = left_out.reduce((sum, each) => sum + each.count, 0);
  const link = (omission, time) => el("a", { href: `#L${omission.first}` }, dateTime(time));
  const sentences = [
    since && `Only records since ${dateTime(since)} were asked for. `,
    count > 0 && [
      el("b", `${counted(count, "record")} of ${number(count + records.length)} are left out`),
      `, in ${counted(left_out.length, "place")} between `,
      [link(left_out[0], left_out[0].since), " and ", link(left_out.at(-1), left_out.at(-1).until)],
      `. A report holds ${number(limits.records)} records `,
      `or ${limits.characters / 1e6} million characters: `,
      "the start, the end and all around the evidence. ",
    ],
    unread.map((each) => [
      el("b", "More were not read"),
      `, from ${dateTime(each.since)} to ${dateTime(each.until)}. `,
    ]),
  ].filter((each) => each?.length);
  const rest = [
    "The search does not see the rest, which ",
    el("code", "raylog-otel logs"),
    " prints.",
  ];
  fill(byId("left-out"), sentences, rest).hidden = !sentences.length;
}

showHeading(report.why);
showOmissions(report);
showDiagnosis(report.why);
showChanges(report.why.changes);
showPage();
const logs = new Logs();
showTimeline(report.timeline, logs);
if (report.why.cause !== "none") logs.startAt(report.evidence_lines.find(Boolean));
logs.followAddress(); // Last, since it scrolls.
