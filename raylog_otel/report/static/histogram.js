// How many jobs ended in each stretch of the period, and how.

// By tone, from the bottom of a bar to its top.
const OUTCOMES = { bad: "failed", warn: "waiting", good: "succeeded", "": "other" };

class TimeScale {
  /** From the first of some times to the last, in at most about so many round steps. */
  constructor(times, steps) {
    const [first, last] = [least(times), greatest(times)];
    this.step = Math.max(roundStep(last - first, steps), SECOND);
    this.start = roundDown(first, this.step);
    this.steps = this.stepOf(last) + 1;
    this.end = this.start + this.steps * this.step;
  }

  stepOf(time) {
    return Math.floor((time - this.start) / this.step);
  }

  share(time) {
    return shareOf(time, this.start, this.end);
  }
}

/** Each job has a `time` and a `tone`. The tallest bar stands for at least `fewest` jobs. */
function histogram(jobs, scale, fewest) {
  const steps = Map.groupBy(
    jobs.filter((job) => job.time),
    (job) => Math.max(scale.stepOf(job.time), 0),
  );
  const most = Math.max(fewest, ...[...steps.values()].map((some) => some.length));
  const bars = [...steps].map(([step, some]) => {
    const counts = Object.keys(OUTCOMES)
      .map((tone) => [tone, some.filter((job) => job.tone === tone).length])
      .filter(([, count]) => count);
    const since = scale.start + step * scale.step;
    const onpointerenter = ({ target }) => {
      const words = counts.map(([tone, count]) => `${number(count)} ${OUTCOMES[tone]}`).join(", ");
      showTooltip(target, el("b", words), `${dateTime(since)} to ${clock(since + scale.step)}`);
    };
    const style = { left: percent(step / scale.steps), width: percent(1 / scale.steps) };
    const parts = counts.map(([tone, count]) =>
      el(`i.${tone}`, { style: { height: percent(count / most) } }),
    );
    return el("span.bar", { style, onpointerenter, onpointerleave: hideTooltip }, parts);
  });
  const label = `${counted(jobs.length, "job")} over time, in steps of ${duration(scale.step)}`;
  return el("span.histogram", { role: "img", "aria-label": label, "data-most": most }, bars);
}
