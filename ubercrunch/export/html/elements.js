// The building blocks of the views. The user's text enters the page only as text nodes.

const ROWS_AT_ONCE = 50;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

// For markup that the exporter made and escaped.
const markup = (tag, className, innerHTML) => element(tag, { className, innerHTML });
const heading = (text) => element("h2", {}, text);
const note = (...children) => element("p", { className: "uc-note" }, ...children);
const link = (href, ...children) => element("a", { href }, ...children);
const number = (value) => (Math.round(value) || 0).toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function facts(entries) {
  const fact = ([term, value]) => element("div", {}, element("dt", {}, term), element("dd", {}, value));
  return element("dl", { className: "facts" }, Object.entries(entries).map(fact));
}

// A table that grows on request, so that a long one costs nothing until it is read.
function table(titles, items, cellsOf, className = "", first = ROWS_AT_ONCE) {
  const body = element("tbody", {});
  const more = element("button", { type: "button" });
  const grow = (count) => {
    const next = items.slice(body.rows.length, body.rows.length + count);
    const rows = next.map((item) => element("tr", {}, cellsOf(item).map((cell) => element("td", {}, cell))));
    body.append(...rows);
    more.textContent = `Show more (${number(body.rows.length)} of ${number(items.length)} shown)`;
    more.hidden = body.rows.length === items.length;
    return rows[0];
  };
  more.onclick = () => grow(4 * ROWS_AT_ONCE).querySelector("a")?.focus();
  grow(first);
  const head = element("tr", {}, titles.map((title) => element("th", { scope: "col" }, title)));
  const grid = element("table", {}, element("thead", {}, head), body);
  return element("div", { className }, element("div", { className: "scroller" }, grid), more);
}
