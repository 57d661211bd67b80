// The top of a period's page: its range, its totals, its jobs over time and its suspect nodes.

function showPeriodTitle(failures, jobs, times) {
  const clusters = listed(jobs.map((job) => job.cluster));
  const [from, to] = failures.since
    ? [failures.since, report.made]
    : [least(times), greatest(times)];
  const heading = el("h1", "Ray jobs", clusters && ` on ${clusters}`);
  fill(byId("title"), heading, el("span.aside", timeRange(from, to)));
}

function showTotals(failures) {
  const total = (count, tone) => el(`span.${count ? tone : ""}`, number(count));
  const newGroups = failures.groups.filter((group) => group.new);
  const totals = facts([
    ["Jobs", total(failures.jobs, "")],
    ["Failed", total(failures.failed, "bad")],
    ["Waiting", total(failures.waiting, "warn")],
    ["Groups", total(failures.groups.length, "")],
    ["New", failures.history && total(newGroups.length, "warn")],
  ]);
  fill(byId("totals"), totals);
}

function showChart(jobs, scale) {
  if (jobs.length) fill(byId("chart"), histogram(jobs, scale, 2), axis(scale.start, scale.end));
}

function showSuspects(suspects) {
  fill(byId("suspects"), suspects.map(suspectNode)).hidden = !suspects.length;
}

function suspectNode({ host, node_ids, failed_here, runs_here, failed_elsewhere, runs_elsewhere }) {
  const handle = node_ids.length === 1 ? node_ids[0].slice(0, 12) : host;
  const name = el("p.summary", el("strong", host ?? handle));
  const meters = [
    meter("On this node", failed_here, runs_here),
    meter("Elsewhere", failed_elsewhere, runs_elsewhere),
  ];
  return el(
    "div.suspect.warn",
    el("div", el("p.labels", el("b", "Suspect node")), name),
    el("div.meters", { title: "Runs of the same jobs" }, meters),
    command(`raylog-otel why --node ${shellWord(handle)}`),
  );
}

function meter(label, failed, runs) {
  return [
    el("span", label),
    el("span.meter", el("i", { style: { width: percent(failed / runs) } })),
    el("span", `${number(failed)} of ${counted(runs, "run")} failed`),
  ];
}
