// Lays the server's hunks out as numbered rows, and finds the words that changed within a line.

const KINDS = { "+": "added", "-": "removed", " ": "same", "\\": "remark" };
const WORD = /[\p{L}\p{N}\p{M}_]+|\s+|./gsu;
const COMPARED_WORDS = 120;

/** Rows are {kind, text, old, new, path, partner, hunk}. A removed line's partner is the line that replaces it. */
export function rowsOf({ files }) {
  return files.flatMap(({ header, path, title, hunks, id }) => {
    const ids = [id, ...hunks.map((hunk) => hunk.id)].filter(Boolean);
    const remarks = (path ? header.slice(0, -2) : header)
      .filter(Boolean)
      .map((text) => ({ kind: "remark", text, hunk: id }));
    // Where the lines are hunks of their own, the file's id is that of its change of mode, which is its last remark.
    if (id && ids.length > 1) remarks.at(-1).ids = [id];
    const named = { kind: "path", text: title, path, ids, hunk: ids.length === 1 ? ids[0] : null };
    return [
      path ? named : [],
      remarks,
      ...hunks.map((hunk) => hunkRows(hunk, path, hunk.id ?? id, ids.length > 1)),
    ].flat();
  });
}

function hunkRows({ header, old_start, new_start, lines }, path, hunk, alone) {
  let [oldAt, newAt, removed, paired] = [old_start, new_start, [], 0];
  const rows = lines.map((line) => {
    const [kind, text] = [KINDS[line[0]], line.slice(1)];
    if (kind === "remark") return { kind, text: text.trim(), hunk };
    const row = {
      kind,
      text,
      path,
      hunk,
      old: kind === "added" ? null : oldAt++,
      new: kind === "removed" ? null : newAt++,
    };
    if (kind === "same" || (kind === "removed" && paired)) [removed, paired] = [[], 0];
    if (kind === "removed") removed.push(row);
    else if (kind === "added" && paired < removed.length) {
      row.partner = removed[paired++];
      row.partner.partner = row;
    }
    return row;
  });
  return [{ kind: "hunk", text: header, hunk, ids: alone && [hunk], name: `${path}, line ${old_start}` }, ...rows];
}

/** The [start, end] ranges of `text` that `other` lacks. None if the two have too little in common to compare. */
export function changedWords(text, other) {
  const [ours, theirs] = [text.match(WORD) ?? [], other.match(WORD) ?? []];
  let [start, end, otherEnd] = [0, ours.length, theirs.length];
  while (start < end && start < otherEnd && ours[start] === theirs[start]) start++;
  while (end > start && otherEnd > start && ours[end - 1] === theirs[otherEnd - 1]) {
    end--;
    otherEnd--;
  }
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
    if (ours[i] === theirs[j]) {
      shared.add(i++);
      j++;
    } else if (best[(i + 1) * width + j] >= best[i * width + j + 1]) i++;
    else j++;
  }
  return shared;
}
