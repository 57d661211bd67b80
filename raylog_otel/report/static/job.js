// The page of one job.

function showHeading(why) {
  const id = why.submission_id ?? why.job_id;
  const name = why.job_name ?? id;
  const length = why.started && why.ended && milliseconds(why.ended) - milliseconds(why.started);
  fill(byId("title"), el("h1", name), stateBadge(why.state), name !== id && el("code", id));
  const metadata = Object.entries(why.metadata).filter(([, value]) => ![why.job_name, why.job_owner].includes(value));
  fill(
    byId("facts"),
    facts([
      ["Owner", why.job_owner],
      ["Started", why.started && dateTime(why.started)],
      ["Duration", length && duration(Math.max(length, 0))],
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
    why.fingerprint && el("code", { title: "The fingerprint, which is the same in other runs" }, why.fingerprint),
  );
  const verdict = el(`div.verdict.${toneOf(why)}`, labels, summary(why.summary), changesHeadline(why.changes));
  const records = report.evidence_lines.map((line) => report.records.find((record) => record[0] === line));
  fill(byId("diagnosis"), verdict, findings(why, "h2", records));
}

/** A long summary has a lead and remarks, which semicolons part. */
function summary(text) {
  const [, lead, remarks] = text.match(/^(.{40,}?); (.{20,})$/s) ?? [, text];
  return el("p.summary", el("strong", lead), remarks && el("span", remarks));
}

showHeading(report.why);
showDiagnosis(report.why);
showChanges(report.why.changes);
showPage();
new Timeline(new Logs());
