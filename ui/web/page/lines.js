// Picking lines of a diff to comment on: by a click, a drag, a tap or the keys.

export const touch = matchMedia("(pointer: coarse)");

/** `pick` is given the rows at both ends, and whether the person means to extend the range that they have begun. */
export function pickable(diff, pick) {
  let pressed = null;
  diff.classList.add("commentable");
  diff.pick = pick;
  diff.addEventListener("mousedown", (event) => {
    pressed = event.button === 0 && event.target.matches(".number") && event.target.row;
    if (pressed) event.preventDefault();
  });
  diff.addEventListener("mouseup", ({ target, shiftKey }) => {
    const end = target.row ?? target.closest(".line")?.row;
    if (pressed && end) pick(pressed, end, shiftKey || touch.matches);
    pressed = null;
  });
}

/** The line at which a range was begun with the keys. */
let anchor = null;

export function focusLine(line) {
  if (!line) return;
  line.tabIndex = -1;
  line.focus({ focusVisible: true });
}

/** Moves the focus to the next or previous line, if it is in a diff. With `extend`, that makes a range. */
export function stepLine(by, extend) {
  const from = document.activeElement.closest(".commentable .block > :not(.comment)");
  if (!from) return false;
  const block = from.parentElement;
  const blocks = [block.previousSibling, block, block.nextSibling].filter(Boolean);
  for (const one of blocks) one.build();
  const stops = blocks.flatMap((one) => [...one.children]).filter((one) => one.row || one === from);
  const next = stops[stops.indexOf(from) + by] ?? from;
  const start = extend && from.row ? (anchor ?? from) : null;
  focusLine(next);
  anchor = start;
  if (anchor) {
    const [top, bottom] =
      anchor.compareDocumentPosition(next) & Node.DOCUMENT_POSITION_FOLLOWING ? [anchor, next] : [next, anchor];
    getSelection().setBaseAndExtent(top, 0, bottom, bottom.childNodes.length);
  } else getSelection().removeAllRanges();
  return true;
}
document.addEventListener("focusout", () => (anchor = null));

/** Comments on the selected lines, or else on the focused one, or else on the next changed line that is in view. */
export function commentHere() {
  const selection = getSelection();
  const lineAt = (node) => (node?.closest ? node : node?.parentElement)?.closest(".commentable .line");
  const [start, end] = selection.isCollapsed ? [] : [selection.anchorNode, selection.focusNode].map(lineAt);
  const focused = document.activeElement;
  const top = document.querySelector(".scroller")?.getBoundingClientRect().top;
  const isNext = (line) =>
    focused.closest(".approval details")
      ? focused.compareDocumentPosition(line) & Node.DOCUMENT_POSITION_FOLLOWING
      : line.getBoundingClientRect().top >= top;
  focused.closest(".approval details.file")?.unfold();
  focused.closest(".approval details.file")?.querySelector(".block")?.build();
  const line =
    end ??
    lineAt(focused) ??
    [...document.querySelectorAll("[open] .commentable .line")].find((one) => one.row.kind !== "same" && isNext(one));
  line?.closest(".diff").pick((start ?? line).row, line.row);
}
