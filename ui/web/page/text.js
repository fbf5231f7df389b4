// Keeps other people's text from looking like what it is not.
import { h } from "./dom.js";

const HIDDEN = /(?![\t\n])[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\u115f\u1160\u3164\uffa0]|\u034f/gu;
// biome-ignore lint/suspicious/noControlCharactersInRegex: escape codes are made of control characters
const ESCAPE_CODE = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))/g;
const JOINERS = "\u200c\u200d";
const MARKED = 500;

function spelled(character) {
  let code = character.codePointAt(0);
  if (code >= 0xdc80 && code <= 0xdcff) code -= 0xdc00; // a byte of a file name that is not UTF-8
  const [prefix, width] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
  return `\\${prefix}${code.toString(16).padStart(width, "0")}`;
}

/** As a string, with direction marks and control characters spelled out. */
function spelledOut(text, keep = "") {
  return text.replace(HIDDEN, (found) => (keep.includes(found) ? found : spelled(found)));
}

/** As nodes, with each spelled-out character marked, so that it cannot be taken for a typed escape. */
export function visible(text) {
  const parts = [];
  let at = 0;
  for (const found of text.matchAll(HIDDEN)) {
    if (parts.length > 2 * MARKED) break;
    parts.push(text.slice(at, found.index), h("span.unseen", { title: "An invisible character" }, spelled(found[0])));
    at = found.index + found[0].length;
  }
  return [...parts, spelledOut(text.slice(at))];
}

export const oneLine = (text) => spelledOut(text).replaceAll("\n", "\\n").replaceAll("\t", "\\t");

/** For answers, where joiners belong to emoji and to some scripts. */
export const prose = (text) => spelledOut(text.replaceAll("\r\n", "\n"), JOINERS);

/** For what a command prints: colours are dropped, and a progress bar's updates become lines. */
export const output = (text) => prose(text.replace(ESCAPE_CODE, "").replace(/\r\n?/g, "\n"));

/** The server says which end of a text is `advice` for the command line. The page has buttons for that. */
export const withoutAdvice = (text, advice = "") =>
  advice && text.endsWith(advice) ? text.slice(0, -advice.length).trimEnd() : text;

/** The page shows no ids, so "Run r4k2m9" becomes "That run" for each of `ids`. */
export const withoutIds = (text, ids) =>
  text.replace(/\b(request|run|call|message) '?(\w+)'?/gi, (whole, noun, id) => {
    if (!ids.includes(id)) return whole;
    return noun === noun.toLowerCase() ? `that ${noun}` : `That ${noun.toLowerCase()}`;
  });

/** A time of day for today, and otherwise a date. */
export function dated(stamp) {
  const [then, now] = [new Date(stamp), new Date()];
  const year = then.getFullYear() === now.getFullYear() ? undefined : "numeric";
  const format =
    then.toDateString() === now.toDateString() ? { timeStyle: "short" } : { year, month: "short", day: "numeric" };
  return h("time", { datetime: stamp, title: then.toLocaleString() }, then.toLocaleString(undefined, format));
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function dollars(cost) {
  if (cost > 0 && cost < 0.001) return "under $0.001";
  return `$${cost.toFixed(cost >= 1 || cost === 0 ? 2 : 3)}`;
}

export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 120e3) return `${Math.round(ms / 1000)} s`;
  if (ms < 7200e3) return `${Math.round(ms / 60e3)} min`;
  return ms < 172800e3 ? `${Math.round(ms / 3600e3)} h` : `${Math.round(ms / 86400e3)} days`;
}

export const badge = (state, label = state.replaceAll("_", " ")) => h("span.badge", { "data-state": state }, label);

/** The texts that are not blank, as paragraphs. */
export const joined = (...texts) => texts.filter((text) => text?.trim()).join("\n\n");
