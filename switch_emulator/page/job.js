// The view of one job, which the address's fragment names. It uses the functions of page.js.
"use strict";

const SPANS = { "10 minutes": 600, "an hour": 3600, "a day": 86400, "a week": 604800 };
const PLOT = { left: 70, right: 990, top: 24, bottom: 214 };

const clock = (unixTime) => new Date(unixTime * 1000).toLocaleString();

function label(text, x, y, anchor) {
  const node = svg("text", { x, y, "text-anchor": anchor });
  node.append(text);
  return node;
}

function chart(job, ago) {
  const first = Math.max(job.now - ago, job.ends[0] - job.seconds[0]);
  const most = 1.1 * Math.max(...job.periods);
  const x = (time) =>
    PLOT.left + ((PLOT.right - PLOT.left) * Math.max(time - first, 0)) / (job.now - first);
  const y = (period) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * period) / most;
  function steps(periodAt) {
    const parts = job.ends.map((end, i) => {
      if (!job.slowdowns[i]) return "";
      const start = end - job.seconds[i];
      const goesOn = job.slowdowns[i - 1] && start - job.ends[i - 1] < 1;
      return `${goesOn ? "L" : "M"}${x(start)} ${y(periodAt(i))}H${x(end)}`;
    });
    return parts.join("");
  }
  const picture = svg("svg", { viewBox: "0 0 1000 240", role: "img", "aria-label": "Its pace" });
  for (const finding of job.findings) {
    const [left, right] = [x(finding.since), x(finding.until ?? job.now)];
    const band = { x: left, y: PLOT.top, width: right - left, height: PLOT.bottom - PLOT.top };
    picture.append(svg("rect", band), label(finding.cause, Math.min(left, 920), 18, "start"));
  }
  for (const period of [0, most / 2, most]) {
    const line = svg("line", { x1: PLOT.left, x2: PLOT.right, y1: y(period), y2: y(period) });
    picture.append(line, label(`${digits(period)} s`, PLOT.left - 8, y(period) + 4, "end"));
  }
  picture.append(
    svg("path", { class: "best", d: steps((i) => job.periods[i] / job.slowdowns[i]) }),
    svg("path", { d: steps((i) => job.periods[i]) }),
    label(clock(first), PLOT.left, 234, "start"),
    label("dashed: the best that it could do", (PLOT.left + PLOT.right) / 2, 234, "middle"),
    label("now", PLOT.right, 234, "end"),
  );
  return picture;
}

function showJob(asked, job) {
  const ago = Number(asked.get("ago"));
  show("job-name", `Job ${asked.get("name")}${job.hasEnded ? ", which has ended" : ""}`);
  const means = `Slowdown ${job.slowdown.toFixed(2)}, at ${job.period.toFixed(3)} s an iteration`;
  show("job-pace", job.slowdown ? `${means} on average.` : "Its slowdown is not known.");
  const spans = Object.entries(SPANS).map(([text, seconds]) => {
    const link = jobLink(Object.fromEntries(asked), text, seconds);
    if (seconds === ago) link.setAttribute("aria-current", "true");
    return link;
  });
  show("job-spans", ...spans);
  show("job-chart", job.ends.length ? chart(job, ago) : "It has shown no period in that time.");
  const rows = job.findings.reverse().map((finding) => [
    clock(finding.since),
    finding.until ? `${Math.round(finding.until - finding.since)} s` : "goes on",
    share(finding.cost),
    `${finding.text}. ${finding.remedy}.`,
  ]);
  showTable("job-findings", ["from", "for", "time lost", "why, and what to do"], rows, "None.");
  const hosts = Object.entries(job.hosts).map(([host, bursts]) => [host, timeline(job, bursts)]);
  showTable("job-hosts", ["host", `the last ${WINDOW_S} s`], hosts, "It is not sending.");
}

async function followJob() {
  const asked = new URLSearchParams(location.hash.slice(1));
  document.getElementById("job").hidden = !asked.has("name");
  document.getElementById("cluster").hidden = asked.has("name");
  if (asked.has("name")) showJob(asked, await (await fetch(`job.json?${asked}`)).json());
}

addEventListener("hashchange", followJob);
setInterval(followJob, 2000);
followJob();
