// Colours code by its words, one line at a time: a diff shows too little of a file for a real parser.
import { h } from "./dom.js";
import { visible } from "./text.js";

const COLOURED_CHARS = 20_000;
const STRING = /"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`\n]*`/.source;
const NUMBER = /\b(?:0x[\da-fA-F_]+|\d[\d_]*(?:\.\d+)?)\b/.source;
const HASH = /(?<![^\s])#.*/.source;
const SLASHES = /(?<!:)\/\/.*|\/\*.*?(?:\*\/|$)/.source;

const words = (list) => `\\b(?:${list.replace(/\s+/g, "|")})\\b`;
const grammar = (comment, keyword, flags = "") =>
  new RegExp(
    `(?<comment>${comment})|(?<string>${STRING})|(?<keyword>${keyword})|` +
      `(?<number>${NUMBER})|(?<name>\\b[A-Za-z_]\\w*(?=\\())`,
    `gm${flags}`,
  );

const SHELL_WORDS = words("case do done elif else esac export fi for function if in local then until while");
const SHELL = `${SHELL_WORDS}|&&|\\|\\|?|\\$\\{?\\w+\\}?`;
const FAMILIES = {
  "py pyi python": grammar(
    HASH,
    words(`and as assert async await break case class continue def del elif else except False finally for from global
      if import in is lambda match None nonlocal not or pass raise return True try while with yield`),
  ),
  "js mjs cjs jsx ts tsx javascript typescript json java kt scala swift cs php dart": grammar(
    SLASHES,
    words(`abstract async await break case catch class const continue default do else enum export extends false final
      finally for from fun func function if implements import in instanceof interface let new null of override
      package private protected public return static super switch this throw true try type typeof undefined val
      var void while yield`),
  ),
  "c h cc cpp hpp go rs rust zig": grammar(
    SLASHES,
    words(`as async auto await bool break case chan char class const continue default defer define do double else
      enum extern false float fn for func go if impl import in include int interface let long loop match mod mut
      namespace nil nullptr package pub range return self sizeof static struct switch template trait true type
      typedef unsafe unsigned use var void while`),
  ),
  "sh bash zsh shell dockerfile makefile": grammar(HASH, SHELL),
  // Nothing in a command is dimmed as a comment: a wrong guess would hide a part that runs.
  command: grammar("(?!)", SHELL),
  "rb ruby ex exs pl": grammar(
    HASH,
    words(`begin class def defmodule do else elsif end ensure false if module my nil require rescue return self sub
      true unless use when while yield`),
  ),
  "toml yaml yml ini conf cfg env properties": grammar(
    HASH,
    `^[ \\t-]{0,40}[\\w.-]+(?= *[=:])|^\\[.*\\]|${words("true false null")}`,
  ),
  "css scss less": grammar(SLASHES, "(?<![\\w-])[\\w-]+(?=: )|@\\w+"),
  "html htm xml svg vue svelte": grammar("<!--.*?(?:-->|$)", "</?[\\w:-]+|/?>"),
  sql: grammar(
    "--.*",
    words(`alter and as by create delete drop from group having in index insert into is join key left limit not null
      on or order primary select set table update values where`),
    "i",
  ),
};
const GRAMMARS = new Map(
  Object.entries(FAMILIES).flatMap(([names, rules]) => names.split(" ").map((name) => [name, rules])),
);

export const languageOf = (path) => path.replace(/"$/, "").split(/[./]/).pop();

function tokens(text, language) {
  const rules = text.length <= COLOURED_CHARS && GRAMMARS.get(language.toLowerCase());
  const found = [];
  let at = 0;
  for (const match of rules ? text.matchAll(rules) : []) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    const end = match.index + match[0].length;
    found.push([at, match.index, null], [match.index, end, kind]);
    at = end;
  }
  return [...found, [at, text.length, null]];
}

/** Nodes for the text. `marks` are the [start, end] ranges, in order, that changed. */
export function highlighted(text, language, marks = []) {
  const nodes = [];
  let next = 0;
  for (let [start, end, kind] of tokens(text, language)) {
    while (start < end) {
      while (marks[next]?.[1] <= start) next++;
      const marked = marks[next]?.[0] <= start;
      const stop = Math.min(end, marks[next]?.[marked ? 1 : 0] ?? end);
      const piece = visible(text.slice(start, stop));
      nodes.push(marked || kind ? h(`${marked ? "mark" : "span"}${kind ? `.syntax-${kind}` : ""}`, piece) : piece);
      start = stop;
    }
  }
  return nodes;
}
