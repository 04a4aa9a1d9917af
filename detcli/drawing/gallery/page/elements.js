// Small helpers. The user's text reaches the page only as text nodes, never as markup.

const $ = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const number = (value) => value.toLocaleString("en");
const scoreOf = (level) => Number((level / 1000).toFixed(4));
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function button(className, onclick, ...children) {
  return Object.assign(element("button", className, ...children), { onclick });
}

// A class's colour, or a kind's sign, to stand before its name.
function swatch({ colour, ink, sign }) {
  const node = element("span", sign ? "sign" : "swatch", sign ?? "");
  Object.assign(node.style, { background: colour, color: ink });
  return node;
}

function failure({ error, hint }) {
  return element(
    "span",
    "message",
    element("span", "failure", error),
    element("span", "hint", hint ? `hint: ${hint}` : ""),
  );
}

function countBy(items, key) {
  const counts = new Map();
  for (const item of items) counts.set(key(item), (counts.get(key(item)) ?? 0) + 1);
  return counts;
}
