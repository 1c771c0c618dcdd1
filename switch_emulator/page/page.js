// Names come from users, so they reach the page only as text nodes.
"use strict";

const MAX_ROWS = 50;
const WINDOW_S = 5;
const STEERINGS = { TURNS: "turns", CLASSES: "classes", GRANTS: "grants" };

function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

function show(id, ...children) {
  document.getElementById(id).replaceChildren(...children);
}

function showTable(id, columns, rows, ifEmpty) {
  if (!rows.length) return show(id, ifEmpty);
  const row = (tag, cells) => element("tr", ...cells.map((cell) => element(tag, cell)));
  const body = rows.slice(0, MAX_ROWS).map((cells) => row("td", cells));
  const more = rows.length > MAX_ROWS ? `and ${rows.length - MAX_ROWS} more` : "";
  show(id, element("table", row("th", columns), ...body), more);
}

function scaled(value, unit) {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log10(value * 1.0005) / 3)));
  return `${digits(value / 1000 ** power)} ${["", "k", "M", "G", "T"][power]}${unit}`;
}

const digits = (value) => String(Number(value.toPrecision(3)));
const rate = (bytesPerS) => scaled(bytesPerS * 8, "bit/s");
const share = (part) => `${Math.round(part * 100)}%`;
const interval = (of, unit) => `${digits(of.value)}${unit} (${digits(of.low)} to ${digits(of.high)})`;

function svg(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function timeline(job, bursts) {
  const picture = svg("svg", {
    viewBox: `${-WINDOW_S} 0 ${WINDOW_S} 1`,
    preserveAspectRatio: "none",
    class: job.reason ? "plain" : "steered",
    role: "img",
    "aria-label": `${bursts.length} bursts`,
  });
  picture.append(...bursts.map(([ago, width]) => svg("rect", { x: -ago, width, height: 1 })));
  return picture;
}

function jobLink(job, text = job.name, ago = 600) {
  const link = element("a", text);
  link.href = `#${new URLSearchParams({ user: job.user, name: job.name, ago })}`;
  return link;
}

function jobRow(job) {
  const learned = [
    job.period ? `${job.period.toFixed(3)} s` : "unknown",
    job.volume ? scaled(job.volume, "B") : "",
    job.slowdown ? job.slowdown.toFixed(2) : "unknown",
  ];
  const steering = job.reason ? `plain TCP: ${job.reason}` : STEERINGS[job.steering] ?? "plain TCP";
  return [jobLink(job), job.user, job.weight, ...learned, steering];
}

function unsteeredRow(sender) {
  return [
    sender.pid ? `${sender.program}, process ${sender.pid}` : sender.program || "unknown",
    `${sender.host} ${sender.nic} ${sender.incoming ? "from" : "to"} ${sender.peer || "anywhere"}`,
    rate(sender.rate),
    `${sender.reason}; ${sender.remedy}`,
  ];
}

function showStatus(status) {
  const { jobs, hosts } = status;
  const manner = status.observing ? "Observing only" : `Policy ${status.policy}`;
  const connected = `${hosts.filter((host) => host.connected).length} of ${hosts.length}`;
  show("state", `${manner}${status.paused ? ", paused" : ""}; ${connected} hosts connected.`);
  const fallbacks = hosts.filter((h) => h.fallback).map((h) => `host ${h.name}: ${h.fallback}`);
  const warnings = [...status.warnings, ...fallbacks].slice(0, MAX_ROWS);
  show("warnings", ...warnings.map((warning) => element("li", warning)));

  const found = jobs.flatMap((job) => job.findings.map((finding) => [job, finding]));
  found.sort((a, b) => b[1].cost - a[1].cost);
  const findingRow = ([job, finding]) => [jobLink(job), share(finding.cost), finding.text];
  showTable("findings", ["job", "time lost", "why"], found.map(findingRow), "None.");
  const columns = ["job", "user", "weight", "period", "volume", "slowdown", "steering"];
  showTable("jobs", columns, [...jobs].sort((a, b) => b.slowdown - a.slowdown).map(jobRow), "No job has sent yet.");
  const rows = jobs.slice(0, MAX_ROWS).map((job, i) => [job.name, timeline(job, status.bursts[i])]);
  showTable("timeline", ["job", `the last ${WINDOW_S} s; grey is plain TCP`], rows, "None yet.");
  const senders = status.unsteered.sort((a, b) => b.share - a.share).map(unsteeredRow);
  showTable("unsteered", ["sender", "where", "rate", "why, and the remedy"], senders, "None.");
  const links = status.links.sort((a, b) => b.contended - a.contended || b.load - a.load);
  const linkRow = (link) => [
    link.name,
    link.rate ? rate(link.rate) + (link.rate === link.givenRate ? "" : ", measured") : "unknown",
    share(link.load),
    share(link.unsteeredLoad),
    link.contended ? link.jobs.map((i) => jobs[i].name).join(", ") : "",
  ];
  const heads = ["link", "rate", "jobs' load", "other load", "contending jobs"];
  showTable("links", heads, links.map(linkRow), "No job crosses one.");
}

function showSavings({ simulated, total, jobs, warnings }) {
  const isExact = (of) => of.gpuHours.low === of.gpuHours.high;
  function saved(of, figures) {
    if (of.verdict === "NOT_KNOWN_YET") return "not known yet";
    if (of.verdict !== "NOTHING") return figures;
    return isExact(of) ? "nothing" : `${figures}, which is not significant`;
  }
  const sum = `${digits(total.gpuHours.value)} GPU-hours, or ${interval(total.percent, "%")}`;
  show("total", `${simulated ? "Simulated: MLCC would have saved" : "Saved"}: ${saved(total, sum)}.`);
  show("missing", ...warnings.map((warning) => element("li", warning)));
  const rows = jobs.map((job) => [
    job.name,
    digits(job.usedGpuHours),
    saved(job, interval(job.gpuHours, "")),
    job.verdict === "NOT_KNOWN_YET" || isExact(job) ? "" : interval(job.percent, "%"),
  ]);
  showTable("savings", ["job", "GPU-hours used", "GPU-hours saved", "time saved"], rows, "");
}

async function follow(path, render, everyMs) {
  try {
    render(await (await fetch(path)).json());
    document.body.classList.remove("stale");
  } catch {
    show("state", "The switch does not answer. These are its last figures.");
    document.body.classList.add("stale");
  }
  setTimeout(follow, everyMs, path, render, everyMs);
}

follow("status.json", showStatus, 1000);
follow("savings.json", showSavings, 5000);
