// The page of a period: its failures in groups, its suspect nodes, and its jobs over time.

const MOST_NAMED = 3;
const MOST_JOBS_OF_A_GROUP = 30;

const { failures } = report;
const jobs = report.jobs.map(withDisplay).sort((a, b) => b.time - a.time);
const times = jobs.flatMap((job) => [job.time, job.start]).filter(Boolean);
const since = failures.since ? milliseconds(failures.since) : 0;
const span = times.length
  ? times.map((time) => Math.max(time, since))
  : [milliseconds(report.made)];
const [wideScale, narrowScale] = [72, 24].map((steps) => new TimeScale(span, steps));
const namesakes = Map.groupBy(jobs, (job) => job.id);
const fields = byId("filters").elements;
const jobList = new VirtualList(byId("job-list"), (index) => jobRow(shownJobs[index]));
let shownJobs = jobs;

function withDisplay(job) {
  const id = job.submission_id ?? job.job_id;
  const tone =
    { failed: "bad", waiting: "warn" }[job.outcome] ?? (job.state === "SUCCEEDED" ? "good" : "");
  const words = [
    id,
    job.job_name,
    job.job_owner,
    job.entrypoint,
    job.state,
    job.summary,
    job.fingerprint,
  ];
  const text = [...words, ...job.nodes, ...Object.values(job.metadata)].join("\n").toLowerCase();
  return { ...job, id, tone, text, time: milliseconds(job.time), start: milliseconds(job.started) };
}

const shortTime = (time) => `${date(time).slice(5)} ${clock(time).slice(0, 5)}`;
const shellWord = (word) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;

/** The commonest of some names first, as in `ana, bo and 3 more`. */
function listed(names) {
  const counts = [...Map.groupBy(names.filter(Boolean), (name) => name)];
  const ranked = counts
    .sort((a, b) => b[1].length - a[1].length || naturalOrder(a[0], b[0]))
    .map(([name]) => name);
  if (ranked.length <= MOST_NAMED + 1) return ranked.join(", ");
  return `${ranked.slice(0, MOST_NAMED).join(", ")} and ${number(ranked.length - MOST_NAMED)} more`;
}

function showOverview() {
  const total = (count, tone) => el(`span.${count ? tone : ""}`, number(count));
  const from = since || least(span);
  const to = since ? report.made : greatest(span);
  const clusters = listed(jobs.map((job) => job.cluster));
  const range = `${dateTime(from).slice(0, -3)} to ${dateTime(to)
    .slice(0, -3)
    .replace(`${date(from)} `, "")}`;
  fill(byId("title"), el("h1", "Ray jobs", clusters && ` on ${clusters}`), el("span.aside", range));
  fill(
    byId("totals"),
    facts([
      ["Jobs", total(failures.jobs, "")],
      ["Failed", total(failures.failed, "bad")],
      ["Waiting", total(failures.waiting, "warn")],
      ["Groups", total(failures.groups.length, "")],
      [
        "New",
        failures.history && total(failures.groups.filter((group) => group.new).length, "warn"),
      ],
    ]),
  );
  fill(
    byId("chart"),
    jobs.length > 0 && [histogram(jobs, wideScale, 2), axis(wideScale.start, wideScale.end)],
  );
  fill(byId("jobs-axis"), axis(wideScale.start, wideScale.end));
  fill(byId("history"), historyNote());
}

function historyNote() {
  const { history } = failures;
  if (history) {
    return `A failure is new if it is not among the ${counted(history.jobs, "job")} from ${dateTime(history.since)} to this period.`;
  }
  return since
    ? "No earlier job is on record, so no failure is marked as new."
    : "With --since, new failures are marked.";
}

function suspectNode({ host, node_ids, failed_here, runs_here, failed_elsewhere, runs_elsewhere }) {
  const meter = (where, failed, runs) => [
    el("span", where),
    el("span.meter", el("i", { style: { width: percent(failed / runs) } })),
    el("span", `${number(failed)} of ${counted(runs, "run")} failed`),
  ];
  const handle = node_ids.length === 1 ? node_ids[0].slice(0, 12) : host;
  return el(
    "div.suspect.warn",
    el(
      "div",
      el("p.labels", el("b", "Suspect node")),
      el("p.summary", el("strong", host ?? handle)),
    ),
    el(
      "div.meters",
      { title: "Runs of the same jobs" },
      meter("On this node", failed_here, runs_here),
      meter("Elsewhere", failed_elsewhere, runs_elsewhere),
    ),
    command(`raylog-otel why --node ${shellWord(handle)}`),
  );
}

function groupItem(group, why, members) {
  const [last, first] = [members[0], members.at(-1)].map((job) =>
    job.time ? shortTime(job.time) : "",
  );
  const about = [
    el("b", causeName(why)),
    listed(members.map((job) => job.job_name ?? job.id)),
    ...[
      ["by", members.map((job) => job.job_owner)],
      ["on", members.flatMap((job) => job.nodes)],
    ]
      .filter(([, names]) => names.some(Boolean))
      .map(([word, names]) => `${word} ${listed(names)}`),
  ];
  const head = el(
    "summary",
    el("span.times", number(members.length), el("small", "×")),
    el(
      "span.what",
      el("strong", group.new && [el("span.badge.warn", "New"), " "], group.summary),
      el(
        "span.about",
        about.map((part) => el("span", part)),
      ),
    ),
    el(
      "span.when",
      histogram(members, narrowScale, 1),
      first === last ? last : `${first} to ${last.replace(first.slice(0, 6), "")}`,
    ),
  );
  const attributes = {
    id: `failure-${group.fingerprint}`,
    open: failures.groups.length === 1 || null,
  };
  return el(
    `details.group.${members[0].tone}`,
    attributes,
    head,
    groupDetails(group, why, members),
  );
}

function groupDetails(group, why, members) {
  const id = why.submission_id ?? why.job_id;
  const isAmbiguous = namesakes.get(id).length > 1;
  const words = [id, ...(isAmbiguous ? ["--cluster", why.session ?? why.cluster] : [])];
  const more = members.length - MOST_JOBS_OF_A_GROUP;
  const ids = members
    .slice(0, MOST_JOBS_OF_A_GROUP)
    .map((job) => job.id)
    .join(", ");
  const about = facts([
    ["Diagnosis of", id],
    ["Kind", el("code", why.kind)],
    ["Fingerprint", el("code", group.fingerprint)],
    ["Before this period", group.earlier && counted(group.earlier, "job")],
    ["Jobs", members.length > 1 && (more > 0 ? `${ids} and ${number(more)} more` : ids)],
  ]);
  const next = command(`raylog-otel report ${words.map(shellWord).join(" ")} -o job.html`);
  return el("div", findings(why, "h3"), el("div.group-foot", el("dl.facts", about), next));
}

function jobRow(job) {
  const end = job.ended ? milliseconds(job.ended) : job.tone === "bad" ? job.time : wideScale.end;
  const [left, right] = [job.start || end, end].map((time) => wideScale.share(time));
  const state = job.outcome ?? job.state.toLowerCase();
  const length = job.start && job.ended && duration(Math.max(end - job.start, 0));
  const title = [job.start && dateTime(job.start), length].filter(Boolean).join(", ");
  const about = [job.job_name !== job.id && job.job_name, job.job_owner].filter(Boolean).join(", ");
  return el(
    `div.job.${job.tone}`,
    el("span.state", el("i.swatch"), capitalised(state)),
    el("span", { title: job.entrypoint }, el("b", job.id), el("span.aside", about && ` ${about}`)),
    el(
      "span.cause",
      { title: job.summary },
      job.outcome
        ? el("a", { href: `#failure-${job.fingerprint}` }, job.summary)
        : job.fingerprint && job.summary,
    ),
    el("span.aside.length", length || ""),
    el(
      "span.gantt",
      { title },
      job.time > 0 && el("i", { style: { left: percent(left), width: percent(right - left) } }),
    ),
  );
}

function applyFilters() {
  const [text, owner, node] = [
    fields.q.value.trim().toLowerCase(),
    fields.owner.value,
    fields.node.value,
  ];
  shownJobs = jobs.filter(
    (job) =>
      job.text.includes(text) &&
      (!owner || job.job_owner === owner) &&
      (!node || job.nodes.includes(node)),
  );
  const members = Map.groupBy(
    shownJobs.filter((job) => job.outcome),
    (job) => job.fingerprint,
  );
  const items = failures.groups.map(
    (group, index) =>
      members.has(group.fingerprint) &&
      groupItem(group, report.diagnoses[index], members.get(group.fingerprint)),
  );
  const none = failures.groups.length ? "No failure fits." : "No job failed, and none waits.";
  fill(byId("group-list"), members.size ? items : el("p.empty", none));
  jobList.reset(
    shownJobs.length,
    el("p.empty", jobs.length ? "No job fits." : "No job was found."),
  );
  const all = counted(jobs.length, "job");
  fill(
    byId("count"),
    shownJobs.length === jobs.length
      ? `${all}, the latest first`
      : `${number(shownJobs.length)} of ${all}`,
  );
  for (const field of fields) field.classList.toggle("is-set", Boolean(field.value));
}

function openGroup(address) {
  const group = byId(address.slice(1));
  if (!group?.matches(".group")) return;
  group.open = true;
  group.scrollIntoView();
  group.firstChild.focus({ preventScroll: true });
}

offer(
  fields.owner,
  "All owners",
  jobs.map((job) => job.job_owner),
);
offer(
  fields.node,
  "All nodes",
  jobs.flatMap((job) => job.nodes),
);
searchOnSlash(fields.q);
showOverview();
fill(byId("suspects"), failures.suspect_nodes.map(suspectNode)).hidden =
  !failures.suspect_nodes.length;
showPage();
applyFilters();
openGroup(location.hash);
byId("filters").oninput = applyFilters;
addEventListener("hashchange", () => openGroup(location.hash));
byId("job-list").addEventListener("click", ({ target }) => target.hash && openGroup(target.hash));
