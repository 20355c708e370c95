// Traffic and latency, from the differences between readings of /metrics.

import { $, counted, whole } from "./page.js";

const POINTS = 60;
const history = { traffic: [], latency: [], errors: [] };
let last;

function read(metrics) {
  const reading = { time: performance.now() / 1000, requests: 0, errors: 0, searches: new Map() };
  for (const [, kind, text, value] of metrics.matchAll(/^annserve_request_seconds_(\w+)\{(.*)\} (\S+)$/gm)) {
    const labels = Object.fromEntries([...text.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map((m) => m.slice(1)));
    if (!labels.index) continue; // health checks, and this page's own polling
    if (kind === "count") {
      reading.requests += +value;
      if (labels.status >= 400) reading.errors += +value;
    } else if (kind === "bucket" && labels.route === "search" && labels.status === "200") {
      const bound = +labels.le.replace("+Inf", "Infinity");
      reading.searches.set(bound, (reading.searches.get(bound) ?? 0) + +value);
    }
  }
  return reading;
}

// Interpolates within cumulative buckets, as Prometheus does.
function quantile(share, buckets, before = new Map()) {
  const counts = [...buckets].map(([bound, count]) => [bound, count - (before.get(bound) ?? 0)]);
  counts.sort((a, b) => a[0] - b[0]);
  const rank = share * counts.at(-1)?.[1];
  if (!(rank > 0)) return undefined;
  const at = counts.findIndex(([, count]) => count >= rank);
  const [[low, below], [high, upTo]] = [counts[at - 1] ?? [0, 0], counts[at]];
  return high === Infinity ? low : low + ((high - low) * (rank - below)) / (upTo - below);
}

function duration(seconds) {
  if (seconds === undefined) return "–";
  return seconds < 0.001 ? `${whole(seconds * 1e6)} µs` : `${+(seconds * 1e3).toPrecision(3)} ms`;
}

function tile(name, value, text, note) {
  const values = (history[name] = [...history[name], value].slice(-POINTS));
  const top = Math.max(...values) || 1;
  const points = values.map((each, at) => `${at},${(0.97 - (0.9 * each) / top).toFixed(3)}`).join(" ");
  const chart = $(`#${name} svg`);
  const shape = (tag, outline) => {
    const made = document.createElementNS(chart.namespaceURI, tag);
    made.setAttribute("points", outline);
    return made;
  };
  chart.setAttribute("viewBox", `0 0 ${Math.max(values.length - 1, 1)} 1`);
  chart.setAttribute("preserveAspectRatio", "none");
  chart.replaceChildren(shape("polygon", `0,1 ${points} ${values.length - 1},1`), shape("polyline", points));
  $(`#${name} b`).textContent = text;
  $(`#${name} small`).textContent = note;
}

export function showTraffic(metrics) {
  const now = read(metrics);
  const before = last ?? now;
  last = now;
  const rate = (name) => Math.max(0, now[name] - before[name]) / (now.time - before.time || 1);
  tile("traffic", rate("requests"), whole(rate("requests")), `${counted(now.requests, "request")} since the start`);
  tile("errors", rate("errors"), whole(rate("errors")), `${counted(now.errors, "error")} since the start`);

  const recent = quantile(0.5, now.searches, before.searches);
  const [median, p99] = [0.5, 0.99].map((share) => quantile(share, now.searches, recent && before.searches));
  const note = median ? `99th percentile ${duration(p99)}${recent ? "" : ", since the start"}` : "no searches yet";
  tile("latency", recent ?? 0, duration(median), note);
}
