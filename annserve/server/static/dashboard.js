// Polls the server, and shows its indexes.

import { $, call, counted, element, whole } from "./page.js";
import { offerIndexes } from "./query.js";
import { showTraffic } from "./traffic.js";

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(bytes || 1) / 3));
  return `${+(bytes / 1000 ** power).toPrecision(3)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function liveRecall(live) {
  if (!live) return element("span", "quiet", "no queries checked yet");
  const start = Math.max(0, Math.min(0.8, live.low - 0.02, live.target - 0.05));
  const mark = (name, from, to) => {
    const made = element("i", name);
    made.style.left = `${(100 * (from - start)) / (1 - start)}%`;
    if (to) made.style.width = `${(100 * (to - from)) / (1 - start)}%`;
    return made;
  };
  const tone = live.below_target ? "bad" : "good";
  const marks = [mark("interval", live.low, live.high), mark("promise", live.target), mark("estimate", live.estimate)];
  return element("div", "recall",
    element("div", `gauge ${tone}`, ...marks),
    element("div", "",
      element("b", tone, live.estimate.toFixed(3)), " ",
      live.below_target ? element("span", "pill bad", "below target") : "",
      element("small", "", `${live.low.toFixed(3)} to ${live.high.toFixed(3)} · ${counted(live.samples, "check")}`)));
}

function indexRow(info) {
  const number = (...content) => element("td", "number", ...content);
  return element("tr", "",
    element("td", "", element("b", "", info.name),
      element("small", "", `${whole(info.dim)} dimensions · ${info.metric} · ${info.method}`),
      element("small", "error", info.refused ?? "")),
    number(whole(info.rows)),
    number(whole(info.pending), element("small", "", info.compacting ? "compacting" : "")),
    number(size(info.bytes)),
    number(info.version),
    number(info.target_recall),
    element("td", "", liveRecall(info.live_recall)));
}

function unservedRow({ name, refused }) {
  const why = Object.assign(element("td", "error", refused), { colSpan: 6 });
  return element("tr", "", element("td", "", element("b", "", name), element("small", "", "not served")), why);
}

function status(text, tone) {
  Object.assign($("#status"), { textContent: text, className: `pill ${tone}` });
}

async function refresh() {
  try {
    const [{ indexes, unserved }, metrics] = await Promise.all([call("indexes"), call("metrics")]);
    $("#indexes tbody").replaceChildren(...indexes.map(indexRow), ...unserved.map(unservedRow));
    $("#no-indexes").hidden = indexes.length + unserved.length > 0;
    offerIndexes(indexes);
    showTraffic(metrics);
    const troubled = unserved.length || indexes.some((info) => info.refused || info.live_recall?.below_target);
    status(...(troubled ? ["needs attention", "bad"] : ["serving", "good"]));
    $("#sign-in").hidden = true;
    $("#panels").hidden = false;
  } catch (error) {
    if (error.status !== 401) return status(error.status ? error.message : "unreachable", "bad");
    status("locked", "");
    $("#key-error").textContent = sessionStorage.getItem("key") ? error.message : "";
    $("#sign-in").hidden = false;
    $("#panels").hidden = true;
  }
}

$("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", $("#key").value.trim());
  refresh();
});

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, 1500));
}
