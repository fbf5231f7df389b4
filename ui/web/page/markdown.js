// Draws the tree that the server parsed. Links and images stay text: a model must not make the browser fetch anything.
import { h } from "./dom.js";
import { highlighted } from "./syntax.js";
import { prose } from "./text.js";

const PLAIN = new Set([
  "p",
  "ul",
  "ol",
  "li",
  "blockquote",
  "em",
  "strong",
  "s",
  "code",
  "table",
  "thead",
  "tbody",
  "tr",
  "th",
  "td",
]);

function draw(node) {
  if (typeof node === "string") return prose(node);
  const { tag, children, language, start, align, target } = node;
  if (tag === "pre") return h("pre", highlighted(children[0], language));
  if (tag === "hr") return h("hr");
  const content = children.map(draw);
  if (/^h[1-6]$/.test(tag)) return h(tag < "h3" ? "h3" : "h4", content);
  if (target) return h("span", content, content[0] !== target && h("span.dim", ` (${prose(target)})`));
  return h(PLAIN.has(tag) ? tag : "span", { start, "data-align": align }, content);
}

export const markdown = (tree) => tree.map(draw);
