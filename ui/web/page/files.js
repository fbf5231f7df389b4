// Several files' diffs as one list: totals, folding, and moving from one file or hunk to the next.
import { h } from "./dom.js";
import { counted } from "./text.js";

const UNFOLDED_ROWS = 120;
const HEADS = ".card summary.file-head";

/** Several files start folded if together they are long, so that the list of them is what is seen first. */
export function startsOpen(diffs) {
  const files = diffs.flatMap((diff) => diff.files);
  const rows = files.reduce(
    (sum, file) => sum + 3 + file.hunks.reduce((lines, hunk) => lines + hunk.lines.length, 0),
    0,
  );
  return files.length <= 1 || rows <= UNFOLDED_ROWS;
}

/** "new", "deleted", "renamed" or null. */
export function fateOf({ header, path, old_path }) {
  if (!path) return null;
  if (old_path) return "renamed";
  return header.at(-1) === "+++ /dev/null" ? "deleted" : header.at(-2) === "--- /dev/null" ? "new" : null;
}

export const fateBadge = (fate) => fate && h("span.badge", { "data-state": fate }, fate);

export function lineCounts(files) {
  const counts = { added: 0, removed: 0 };
  for (const { lines } of files.flatMap(({ hunks }) => hunks)) {
    for (const line of lines) line[0] === "+" ? counts.added++ : line[0] === "-" && counts.removed++;
  }
  return counts;
}

export function diffCounts(diff) {
  return (
    diff &&
    h(
      "span.counts",
      h("span.plus", `+${diff.added.toLocaleString("en")}`),
      h("span.minus", `−${diff.removed.toLocaleString("en")}`),
    )
  );
}

/** The bar above a card's files, if it has several. `more` are further buttons. */
export function filesBar(diffs, ...more) {
  const files = diffs.flatMap((diff) => diff.files).filter(({ path }) => path);
  const paths = new Set(files.map(({ path }) => path));
  if (files.length < 2) return null;
  const tally = (fate) => {
    const count = files.filter((file) => fateOf(file) === fate).length;
    return count > 0 && h("span.badge", { "data-state": fate }, `${count.toLocaleString("en")} ${fate}`);
  };
  const setAll = (open) => () =>
    bar
      .closest(".card")
      .querySelectorAll("details.file, .effect details")
      .forEach((one) => {
        one.open = open;
      });
  const bar = h(
    "div.files-bar",
    h(
      "span.row.grow",
      h("strong", counted(paths.size, "file")),
      diffCounts(lineCounts(files)),
      tally("new"),
      tally("deleted"),
      tally("renamed"),
    ),
    h(
      "span.buttons",
      h("button.quiet", { onclick: setAll(false) }, "Fold all"),
      h("button.quiet", { onclick: setAll(true) }, "Unfold all"),
      more,
    ),
  );
  return bar;
}

/** The stop after or before the one that has the focus, or else after or before the top of the view. */
function step(stops, by) {
  const focused = document.activeElement;
  const top = document.querySelector(".scroller")?.getBoundingClientRect().top;
  const inCard = focused.closest(".card details");
  const side = (stop) =>
    stop.contains(focused)
      ? 0
      : inCard
        ? focused.compareDocumentPosition(stop) & Node.DOCUMENT_POSITION_FOLLOWING
          ? 1
          : -1
        : stop.getBoundingClientRect().top >= top
          ? 1
          : -1;
  const next = by > 0 ? stops.find((stop) => side(stop) > 0) : stops.findLast((stop) => side(stop) < 0);
  if (!next) return;
  const isHead = next.matches("summary");
  if (isHead) next.parentElement.unfold();
  else next.tabIndex = -1;
  (isHead ? next.parentElement : next).scrollIntoView({ block: "start" });
  (next.querySelector("input") ?? next).focus({ preventScroll: true, focusVisible: true });
}

const shown = (selector) =>
  [...document.querySelectorAll(selector)].filter(
    (one) => !one.parentElement.parentElement.closest("details:not([open])"),
  );

export const stepFile = (by) => step(shown(HEADS), by);

/** A folded file is a stop too, and opens. */
export function stepHunk(by) {
  for (const block of document.querySelectorAll(".card .block.starts-hunk")) block.build();
  step(shown(".card details:not([open]) > summary.file-head, .card .remark.hunk"), by);
}
