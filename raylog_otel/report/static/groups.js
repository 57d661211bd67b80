// The failures of a period in groups. A group opens to show its diagnosis.

const GROUPS_AT_FIRST = 50;
const MOST_JOBS_NAMED = 30;

const groupId = (fingerprint) => `failure-${fingerprint}`;

class Groups {
  #groups = report.failures.groups.map((group, at) => ({ ...group, why: report.diagnoses[at] }));
  #members = new Map();
  #namesakes;
  #scale;

  constructor(jobs, scale) {
    this.#namesakes = Map.groupBy(jobs, (job) => job.id);
    this.#scale = scale;
  }

  /** Shows the groups as these jobs make them up. The latest job comes first. */
  show(jobs) {
    const troubled = jobs.filter((job) => job.outcome);
    this.#members = Map.groupBy(troubled, (job) => job.fingerprint);
    this.#draw(GROUPS_AT_FIRST);
  }

  open(id) {
    if (!id.startsWith(groupId(""))) return;
    if (!byId(id)) this.#draw(Infinity);
    const item = byId(id);
    if (!item) return;
    item.open = true;
    item.scrollIntoView();
    item.firstChild.focus({ preventScroll: true });
  }

  #draw(most) {
    const groups = this.#groups.filter((group) => this.#members.has(group.fingerprint));
    const items = groups.slice(0, most).map((group) => this.#item(group));
    const none = this.#groups.length ? "No failure fits." : "No job failed, and none waits.";
    const showAll = () => this.open(groupId(groups[most].fingerprint));
    const more = groups.length > most && button("", showAll, `Show all ${number(groups.length)}`);
    fill(byId("group-list"), items.length ? items : el("p.empty", none));
    fill(byId("history"), el("span", historyNote(report.failures)), more);
  }

  #item(group) {
    const members = this.#members.get(group.fingerprint);
    const attributes = { id: groupId(group.fingerprint), open: this.#members.size === 1 || null };
    const details = [findings(group.why, "h3"), this.#foot(group, members)];
    return el(`details.group.${members[0].tone}`, attributes, this.#head(group, members), details);
  }

  #head(group, members) {
    const names = listed(members.map((job) => job.job_name ?? job.id));
    const owners = listed(members.map((job) => job.job_owner));
    const nodes = listed(members.flatMap((job) => job.nodes));
    const about = [
      el("b", causeName(group.why)),
      names,
      owners && `by ${owners}`,
      nodes && `on ${nodes}`,
    ];
    const parts = about.filter(Boolean).map((part) => el("span", part));
    const summary = el("strong", group.new && [el("span.badge.warn", "New"), " "], group.summary);
    const [first, last] = [members.at(-1).time, members[0].time];
    return el(
      "summary",
      el("span.times", number(members.length), el("small", "×")),
      el("span.what", summary, el("span.about", parts)),
      el(
        "span.when",
        histogram(members, this.#scale, 1),
        first > 0 && timeRange(first, last, shortDate),
      ),
    );
  }

  #foot({ why, fingerprint, earlier }, members) {
    const id = idOf(why);
    const scope =
      this.#namesakes.get(id).length > 1 ? ["--cluster", why.session ?? why.cluster] : [];
    const ids = members.map((job) => job.id);
    const about = facts([
      ["Diagnosis of", id],
      ["Kind", el("code", why.kind)],
      ["Fingerprint", el("code", fingerprint)],
      ["Before this period", earlier ? counted(earlier, "job") : null],
      ["Jobs", ids.length > 1 && firstOf(ids, MOST_JOBS_NAMED)],
    ]);
    const next = `raylog-otel report ${[id, ...scope].map(shellWord).join(" ")} -o job.html`;
    return el("div.group-foot", el("dl.facts", about), command(next));
  }
}

function historyNote({ history, since }) {
  if (!since) return "With --since, new failures are marked.";
  if (!history) return "No earlier job is on record, so no failure is marked as new.";
  const earlier = `${counted(history.jobs, "job")} from ${dateTime(history.since)} to this period`;
  return `A failure is new if it is not among the ${earlier}.`;
}
