// The part of Markdown that answers use. Links and images stay text: a model must not make the browser fetch anything.
import { h } from "./dom.js";
import { highlighted } from "./syntax.js";
import { prose } from "./text.js";

const ITEM = /^(\s{0,12})([-*+]|\d{1,9}[.)]) +/;
const FORMATTED_CHARS = 200_000;

function inline(text) {
  return prose(text)
    .split(/(`[^`\n]{1,500}`|\*\*[^*\n]{1,500}\*\*)/)
    .map((part, index) => (index % 2 === 0 ? part : part[0] === "`" ? h("code", part.slice(1, -1)) : h("strong", part.slice(2, -2))));
}

function table([head, , ...rows]) {
  const row = (line, cell) => h("tr", line.trim().replace(/^\||\|$/g, "").split("|").map((text) => h(cell, inline(text.trim()))));
  return h("table", row(head, "th"), rows.map((line) => row(line, "td")));
}

export function markdown(text) {
  if (text.length > FORMATTED_CHARS) return h("p", prose(text));
  const lines = text.trim().split(/\r?\n/);
  const blocks = [];
  let at = 0;
  const takeWhile = (belongs) => {
    const start = at++;
    while (at < lines.length && belongs(lines[at])) at++;
    return lines.slice(start, at);
  };
  while (at < lines.length) {
    const line = lines[at];
    const [fence, item] = [/^\s*(`{3,})(\w*)[^`]*$/.exec(line), ITEM.exec(line)];
    if (fence) {
      const code = takeWhile((next) => !next.trimStart().startsWith(fence[1])).slice(1);
      blocks.push(h("pre", highlighted(code.join("\n"), fence[2])));
      at++;
    } else if (/^#{1,6} /.test(line)) blocks.push(h("h3", inline(lines[at++].replace(/^#+ /, ""))));
    else if (item) {
      const marker = h("span", /\d/.test(item[2]) ? item[2] : "•");
      blocks.push(h(item[1] ? "p.item.inner" : "p.item", marker, h("span", inline(lines[at++].slice(item[0].length)))));
    } else if (line.startsWith("|") && /^\|[-:| ]+$/.test(lines[at + 1] ?? "")) blocks.push(table(takeWhile((next) => next.startsWith("|"))));
    else if (line.trim()) blocks.push(h("p", inline(takeWhile((next) => next.trim() && !ITEM.test(next) && !/^(\s*```|#|\|)/.test(next)).join("\n"))));
    else at++;
  }
  return blocks;
}
