// A row for each job of a period, with the time in which it ran.

class JobList {
  #jobs = [];
  #list = new VirtualList(byId("job-list"), (index) => this.#row(this.#jobs[index]));
  #scale;

  constructor(scale) {
    this.#scale = scale;
    fill(byId("jobs-axis"), axis(scale.start, scale.end));
  }

  show(jobs) {
    const all = report.jobs.length;
    const share = jobs.length === all ? "" : `${number(jobs.length)} of `;
    this.#jobs = jobs;
    this.#list.reset(jobs.length, el("p.empty", all ? "No job fits." : "No job was found."));
    fill(byId("count"), `${share}${counted(all, "job")}, the latest first`);
  }

  #row(job) {
    const about = [job.job_name !== job.id && job.job_name, job.job_owner].filter(Boolean);
    const summary = job.fingerprint && job.summary;
    const cause = job.outcome
      ? el("a", { href: `#${groupId(job.fingerprint)}` }, summary)
      : summary;
    return el(
      `div.job.${job.tone}`,
      el("span.state", el("i.swatch"), capitalised(job.outcome ?? job.state.toLowerCase())),
      el(
        "span",
        { title: job.entrypoint },
        el("b", job.id),
        " ",
        el("span.aside", about.join(", ")),
      ),
      el("span.cause", { title: job.summary }, cause),
      el("span.aside.length", durationOf(job)),
      el("span.gantt", { title: job.started && dateTime(job.started) }, this.#bar(job)),
    );
  }

  #bar(job) {
    if (!job.time) return null;
    const end = job.ended || job.outcome === "failed" ? job.time : this.#scale.end;
    const [left, right] = [job.start || end, end].map((time) => this.#scale.share(time));
    return el("i", { style: { left: percent(left), width: percent(right - left) } });
  }
}
