// What was unticked and typed on an approval. It is kept by what each hunk changes, not by the hunk's id, because
// the same proposal comes again as a new request when it is previewed again or merged with the user's edits.
import { recall, remember } from "./storage.js";

const keyOf = (thread) => `choice:${thread.name}`;

function digest(text) {
  let sum = 0;
  for (let at = 0; at < text.length; at++) sum = (Math.imul(sum, 31) + text.charCodeAt(at)) | 0;
  return sum;
}

/** What can be left out: each hunk, and each call that has none. */
function namedParts(calls) {
  const seen = new Map();
  function named({ id, path, diff }) {
    const change = `${digest(diff.match(/^[+-].*/gm)?.join("\n") ?? diff)} ${path}`;
    seen.set(change, (seen.get(change) ?? 0) + 1);
    return { id, path, name: `${seen.get(change)} ${change}` };
  }
  return calls.flatMap(({ id, hunks }) => (hunks.length ? hunks.map(named) : [{ id, path: id, name: id }]));
}

export function keptChoice({ run, calls }, thread) {
  const parts = namedParts(calls);
  const stored = recall(keyOf(thread));
  // Once the parts that were kept have landed, the rest comes back revised, and is judged anew.
  const revised = stored?.kept && !parts.some(({ name }) => stored.kept.includes(name));
  const before = stored?.run === run && !revised ? stored : { out: [], reason: "" };
  const [names, out] = [parts, before.out].map((list) => new Set(list.map(({ name }) => name)));
  // If a hunk that was left out has changed, it may be any of its file's.
  const changed = new Set(before.out.filter(({ name }) => !names.has(name)).map(({ path }) => path));
  const leftOut = new Set(parts.filter(({ name, path }) => out.has(name) || changed.has(path)).map(({ id }) => id));
  return {
    leftOut,
    reason: before.sent && !leftOut.size ? "" : before.reason,
    save(reason, sent = false, revise = false) {
      const kept = revise && parts.filter(({ id }) => !leftOut.has(id)).map(({ name }) => name);
      remember(keyOf(thread), { run, reason, sent, kept, out: parts.filter(({ id }) => leftOut.has(id)) });
    },
    forget: () => remember(keyOf(thread), null),
  };
}

/** Gives `reject` the reason that was typed on the card, for a rejection from the message box. */
export async function withCardsReason(thread, reject) {
  const stored = recall(keyOf(thread));
  remember(keyOf(thread), null);
  await reject(stored?.sent ? "" : stored?.reason).catch((error) => {
    remember(keyOf(thread), stored);
    throw error;
  });
}

/** Once its run is over, forgets the choice, and returns the reason if that was never sent. */
export function unsentReason(thread, { run }, over) {
  const stored = recall(keyOf(thread));
  if (!stored || (stored.run === run?.id && !over) || document.hidden) return "";
  remember(keyOf(thread), null);
  return stored.sent ? "" : stored.reason;
}
