// The query box: the hits, and the rounds in which the memory opened parts to find them.

import { $, call, counted, element, parse, whole } from "./page.js";

const PARTS_DRAWN = 400;
const CAUSES = { woken: "woken by the nearest anchors", fired: "fired by the cliques of the best hits" };
let idTypes = new Map();
let picked = {};

const route = (action) => `indexes/${encodeURIComponent($("#index").value)}/${action}`;
const idText = (id) => (typeof id === "string" ? id : JSON.stringify(id));

export function offerIndexes(indexes) {
  const names = indexes.map((info) => info.name);
  if (String(names) !== String([...idTypes.keys()])) {
    const chosen = $("#index").value;
    $("#index").replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
  }
  idTypes = new Map(indexes.map((info) => [info.name, info.id_type]));
}

function parsed(text, what) {
  try {
    return parse(text);
  } catch {
    throw new Error(what);
  }
}

function request() {
  const target = $("#target").value;
  const body = { k: +$("#k").value };
  if (target.trim().startsWith("[")) body.vector = parsed(target, "the vector is not a JSON list of numbers");
  else if (idTypes.get($("#index").value) === "string") body.id = target;
  else body.id = parsed(target, "give an integer id, or a vector in square brackets");
  if ($("#recall").value) body.recall = +$("#recall").value;
  if ($("#filter").value.trim()) body.filter = parsed($("#filter").value, "the filter is not JSON");
  return body;
}

function hitRow({ id, distance, metadata }) {
  return element("tr", "",
    element("td", "code", idText(id)),
    element("td", "number", distance.toPrecision(5)),
    element("td", "code quiet", Object.keys(metadata).length ? JSON.stringify(metadata) : "–"));
}

function roundItem({ cause, parts, measured }) {
  const squares = parts.slice(0, PARTS_DRAWN).map((part) => Object.assign(element("i", ""), { title: `part ${part}` }));
  return element("li", cause,
    element("p", "", `${counted(parts.length, "part")} ${CAUSES[cause]}`,
      element("span", "quiet", ` · ${counted(measured, "row")} measured`)),
    element("div", "parts", ...squares));
}

async function search() {
  const body = request();
  const { results, took_ms } = await call(route("search"), body);
  const { parts, measured, rounds } = await call(route("explain"), body);
  $("#took").textContent = `${whole(results.length)} in ${took_ms.toFixed(2)} ms`;
  $("#hits tbody").replaceChildren(...results.map(hitRow));
  $("#rounds").replaceChildren(...rounds.map(roundItem));
  $("#summary").textContent = rounds.length
    ? `It opened ${counted(parts, "part")} in ${counted(rounds.length, "round")}, and measured the true distance ` +
      `to ${counted(measured, "row")}. Each square is a part of up to 32 rows.`
    : `It was not needed: an exact scan of ${counted(measured, "row")} answered this query.`;
  $("#answer").hidden = false;
}

// Each press takes the next item of the index.
async function pick() {
  const index = $("#index").value;
  const { items, next } = await call(route("list"), { limit: 1, after: picked.index === index ? picked.next : null });
  picked = { index, next };
  if (!items.length) throw new Error("no more items");
  $("#target").value = idText(items[0].id);
  await search();
}

const reporting = (action) => (event) => {
  event.preventDefault();
  $("#query-error").textContent = "";
  action().catch((error) => {
    $("#answer").hidden = true;
    $("#query-error").textContent = error.message;
  });
};

$("#query").addEventListener("submit", reporting(search));
$("#pick").addEventListener("click", reporting(pick));
