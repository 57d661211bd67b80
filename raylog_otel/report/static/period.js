// The page of a period.

/** A job with what the page derives from it. `text` is what the search looks in. */
function displayed(job) {
  const id = idOf(job);
  const calmTone = job.state === "SUCCEEDED" ? "good" : "";
  const names = [id, job.job_name, job.job_owner, job.entrypoint, ...Object.values(job.metadata)];
  const outcome = [job.state, job.summary, job.fingerprint, ...job.nodes];
  return {
    ...job,
    id,
    tone: { failed: "bad", waiting: "warn" }[job.outcome] ?? calmTone,
    text: [...names, ...outcome].join("\n").toLowerCase(),
    time: milliseconds(job.time),
    start: milliseconds(job.started),
  };
}

function fitting(jobs, { q, owner, node }) {
  const text = q.value.trim().toLowerCase();
  return jobs.filter(
    (job) =>
      job.text.includes(text) &&
      (!owner.value || job.job_owner === owner.value) &&
      (!node.value || job.nodes.includes(node.value)),
  );
}

function setUpFilters(form, jobs, onChange) {
  const owners = jobs.map((job) => job.job_owner);
  const nodes = jobs.flatMap((job) => job.nodes);
  offer(form.elements.owner, "All owners", owners);
  offer(form.elements.node, "All nodes", nodes);
  searchOnSlash(form.elements.q);
  form.oninput = ({ target }) => {
    target.classList.toggle("is-set", Boolean(target.value));
    onChange(fitting(jobs, form.elements));
  };
}

function showPeriod({ failures, made }) {
  const jobs = report.jobs.map(displayed).sort((a, b) => b.time - a.time);
  const since = milliseconds(failures.since);
  const known = jobs.flatMap((job) => [job.time, job.start]).filter(Boolean);
  const times = known.length ? known.map((time) => Math.max(time, since)) : [milliseconds(made)];
  const scale = new TimeScale(times, 72);
  const lists = [new Groups(jobs, new TimeScale(times, 24)), new JobList(scale)];
  const show = (some) => lists.forEach((list) => list.show(some));
  const openGroup = ({ hash }) => hash && lists[0].open(hash.slice(1));

  showPeriodTitle(failures, jobs, times);
  showTotals(failures);
  showChart(jobs, scale);
  showSuspects(failures.suspect_nodes);
  setUpFilters(byId("filters"), jobs, show);
  showPage();
  show(jobs);
  openGroup(location);
  addEventListener("hashchange", () => openGroup(location));
  byId("job-list").addEventListener("click", ({ target }) => openGroup(target));
}

showPeriod(report);
