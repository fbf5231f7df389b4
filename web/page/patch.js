// Reads a unified diff into rows, and finds the words that changed within a line.

const HUNK = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/;
const WORD = /[\p{L}\p{N}\p{M}_]+|\s+|[^]/gu;
const COMPARED_WORDS = 120;

/**
 * Rows are {kind, text, old, new, path, partner}. A hunk's own counts say where it ends, so a line of content that
 * looks like a header stays content.
 */
export function parse(diff) {
  const rows = [];
  let [oldAt, newAt, left, path, from] = [0, 0, 0, "", ""];
  let [removed, paired] = [[], 0];
  for (const line of diff.replace(/\n$/, "").split("\n")) {
    const [sign, text] = [line[0], line.slice(1)];
    if (sign === "\\") rows.push({ kind: "remark", text: text.trim() });
    else if (left > 0) {
      const kind = sign === "+" ? "added" : sign === "-" ? "removed" : "same";
      const row = { kind, text, path, old: kind === "added" ? null : oldAt++, new: kind === "removed" ? null : newAt++ };
      left -= kind === "same" ? 2 : 1;
      if (kind === "same" || (kind === "removed" && paired)) [removed, paired] = [[], 0];
      if (kind === "removed") removed.push(row);
      else if (kind === "added" && paired < removed.length) (row.partner = removed[paired++]).partner = row;
      rows.push(row);
    } else if (HUNK.test(line)) {
      const [, oldStart, oldCount = 1, newStart, newCount = 1] = HUNK.exec(line);
      [oldAt, newAt, left, removed, paired] = [+oldStart, +newStart, +oldCount + +newCount, [], 0];
      rows.push({ kind: "hunk", text: line });
    } else if (line.startsWith("--- ")) from = line.slice(4);
    else if (line.startsWith("+++ ")) {
      const gone = line === "+++ /dev/null";
      path = (gone ? from : line.slice(4)).replace(/^("?)[ab]\//, "$1");
      rows.push({ kind: "path", text: path + (gone ? " (deleted)" : from === "/dev/null" ? " (new)" : "") });
    } else if (line) rows.push({ kind: "remark", text: line });
  }
  return rows;
}

/** The [start, end] ranges of `text` that `other` lacks. None if the two have too little in common to compare. */
export function changedWords(text, other) {
  const [ours, theirs] = [text.match(WORD) ?? [], other.match(WORD) ?? []];
  let [start, end, otherEnd] = [0, ours.length, theirs.length];
  while (start < end && start < otherEnd && ours[start] === theirs[start]) start++;
  while (end > start && otherEnd > start && ours[end - 1] === theirs[otherEnd - 1]) end--, otherEnd--;
  const shared = commonWords(ours.slice(start, end), theirs.slice(start, otherEnd));
  const ranges = [];
  let [at, changed] = [0, 0];
  ours.forEach((word, index) => {
    if (index >= start && index < end && !shared.has(index - start)) {
      if (ranges.at(-1)?.[1] === at) ranges.at(-1)[1] += word.length;
      else ranges.push([at, at + word.length]);
      changed += word.length;
    }
    at += word.length;
  });
  return changed > 0.75 * text.trim().length && changed > 8 ? [] : ranges;
}

/** The indexes in `ours` of a longest common subsequence. */
function commonWords(ours, theirs) {
  const shared = new Set();
  if (ours.length > COMPARED_WORDS || theirs.length > COMPARED_WORDS) return shared;
  const width = theirs.length + 1;
  const best = new Uint8Array((ours.length + 1) * width);
  for (let i = ours.length - 1; i >= 0; i--) {
    for (let j = theirs.length - 1; j >= 0; j--) {
      const here = i * width + j;
      best[here] = ours[i] === theirs[j] ? best[here + width + 1] + 1 : Math.max(best[here + width], best[here + 1]);
    }
  }
  for (let i = 0, j = 0; i < ours.length && j < theirs.length; ) {
    if (ours[i] === theirs[j]) shared.add(i++), j++;
    else if (best[(i + 1) * width + j] >= best[i * width + j + 1]) i++;
    else j++;
  }
  return shared;
}
