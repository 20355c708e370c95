// What every panel needs: the server, and a way to build elements in which users' text stays text.

export const $ = (selector) => document.querySelector(selector);
export const whole = (number) => Math.round(number).toLocaleString("en");
export const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

// JavaScript would round an int64 id, so large integers keep their digits.
export function parse(text) {
  const keep = (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value;
  return JSON.parse(text, keep);
}

export async function call(path, body) {
  const key = sessionStorage.getItem("key");
  const response = await fetch(path, {
    headers: key ? { Authorization: `Bearer ${key}` } : {},
    ...(body && { method: "POST", body: JSON.stringify(body) }),
  });
  const text = await response.text();
  if (!response.ok) throw Object.assign(new Error(parse(text).error.message), { status: response.status });
  return response.headers.get("Content-Type") === "application/json" ? parse(text) : text;
}
