// Draws a diff, unified or side by side. Rows are built a block at a time, so no size of diff holds up the page.
import { fold, h, put, switcher } from "./dom.js";
import { diffCounts, fateBadge, fateOf, lineCounts } from "./files.js";
import { changedWords, rowsOf } from "./patch.js";
import { recall, remember } from "./storage.js";
import { highlighted, languageOf } from "./syntax.js";
import { oneLine, visible } from "./text.js";

const BLOCK_ROWS = 50;
const ROW_PX = 20;
const SEARCHABLE_ROWS = 12_000; // built in the background, for the browser's Find; later ones as they come into view
const COLOURED_CHARS = 1000;
const LINE_CHARS = 5000;
const SIGNS = { added: "+", removed: "−", same: "" };

const narrow = matchMedia("(max-width: 760px)");
const sideBySide = () => recall("layout") === "split" && !narrow.matches;
const redraw = () => {
  for (const diff of document.querySelectorAll(".diff")) diff.draw();
};
narrow.addEventListener("change", redraw);

const waiting = [];
function buildNext() {
  const began = performance.now();
  while (waiting.length && performance.now() - began < 4) {
    const block = waiting.shift();
    if (block.isConnected) block.build();
  }
  if (waiting.length) setTimeout(buildNext, 8);
}

function code(row) {
  const { text, partner, path } = row;
  if (text.length <= COLOURED_CHARS) {
    const marks = partner?.text.length <= COLOURED_CHARS ? changedWords(text, partner.text) : [];
    return highlighted(text, languageOf(path), marks);
  }
  if (text.length <= LINE_CHARS) return visible(text);
  const onclick = ({ target }) => put(target.parentElement, visible(text));
  return [
    visible(text.slice(0, LINE_CHARS)),
    h("button", { onclick }, `Show ${(text.length - LINE_CHARS).toLocaleString("en")} more characters`),
  ];
}

const number = (value, row) => Object.assign(h("span.number", { "data-number": value }), { row });
const cell = (row) => h(`span.code.${row.kind}`, { "data-sign": SIGNS[row.kind] }, code(row));
const remark = (row) => h(`div.remark.${row.kind}`, visible(row.text));
const unified = (row) =>
  row.kind in SIGNS ? h("div.line", number(row.old, row), number(row.new, row), cell(row)) : remark(row);

function split(row) {
  if (!(row.kind in SIGNS)) return remark(row);
  const [left, right] = { same: [row, row], removed: [row, row.partner], added: [null, row] }[row.kind];
  const side = (shown, at) => [number(at, shown), shown ? cell(shown) : h("span.code.absent")];
  return h("div.line.split", side(left, left?.old), side(right, right?.new));
}

function block(rows, drawRow) {
  const element = h(rows.some(({ kind }) => kind === "hunk") ? "div.block.starts-hunk" : "div.block");
  element.style.containIntrinsicBlockSize = `auto ${rows.length * ROW_PX}px`;
  element.style.minHeight = `${rows.length * ROW_PX}px`;
  element.build = () => element.firstChild || put(element, rows.map(drawRow));
  element.addEventListener("contentvisibilityautostatechange", (event) => event.skipped || element.build());
  return element;
}

/** With `ticks`, the row that starts a file or a hunk has a tick box, and each row says which hunk it is in. */
function ticked(drawRow, ticks) {
  return (row) => {
    const element = row.ids?.length
      ? h(`label.remark.${row.kind}`, ticks.box(row.ids, row.name), visible(row.text))
      : drawRow(row);
    if (row.hunk) ticks.mark(element, row.hunk);
    return element;
  };
}

/** With `comments`, each line is followed by the comments that end on it. */
function commented(drawRow, comments, two) {
  return (row) => {
    const element = drawRow(row);
    if (!(row.kind in SIGNS)) return element;
    const shown = two && row.partner ? [row, row.partner] : [row];
    element.row = shown.at(-1);
    return [element, comments.line(element, shown)];
  };
}

/** `named` is a path that the reader has just been shown. A diff that goes to any other says so. */
export function diffView(diff, named, { ticks, comments } = {}) {
  const parsed = rowsOf(diff).filter(
    (row) => !(row.kind === "path" && (row.text === named || (ticks && row.path === named))),
  );
  const element = h("div.diff");
  element.draw = () => {
    const two = sideBySide();
    const rows = parsed.filter((row) => !(two && row.kind === "added" && row.partner));
    const blocks = [];
    let drawRow = two ? split : unified;
    if (ticks) drawRow = ticked(drawRow, ticks);
    if (comments) drawRow = commented(drawRow, comments, two);
    for (let at = 0; at < rows.length; at += BLOCK_ROWS) blocks.push(block(rows.slice(at, at + BLOCK_ROWS), drawRow));
    put(element, blocks);
    if (!waiting.length) setTimeout(buildNext);
    const reportsView = "ContentVisibilityAutoStateChangeEvent" in window;
    waiting.push(...blocks.slice(0, reportsView ? SEARCHABLE_ROWS / BLOCK_ROWS : undefined));
  };
  element.draw();
  comments?.attach(element, parsed);
  return element;
}

/** One fold for each file of a diff. One with comments starts open. */
export function fileFolds(diff, open, review = {}) {
  const { ticks, comments } = review;
  return diff.files.map((file) => {
    const draw = () => diffView({ files: [file] }, file.title, review);
    if (!file.path) return draw();
    const ids = [file.id, ...file.hunks.map(({ id }) => id)].filter(Boolean);
    const tick = ticks && ids.length > 0 && ticks.box(ids, file.path);
    const count = comments?.count(file.path);
    const head = h(
      "summary.file-head",
      tick,
      h("code.grow", file.old_path && h("span.dim", `${oneLine(file.old_path)} → `), oneLine(file.path)),
      count,
      fateBadge(fateOf(file)),
      diffCounts(lineCounts([file])),
    );
    return Object.assign(fold("details.file", head, draw, open || Boolean(count?.firstChild)), { path: file.path });
  });
}

export function layoutSwitch() {
  const use = (layout) => () => {
    remember("layout", layout);
    redraw();
  };
  const chosen = recall("layout") === "split" ? "Side by side" : "Unified";
  return switcher("span.layout", "Diff layout", { Unified: use("unified"), "Side by side": use("split") }, chosen);
}
