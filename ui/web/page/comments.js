// Comments on a proposal's lines. The server keeps each from when its box is left, and sends them with the decision.
// Until then, what is typed is kept in the browser.
import { warn } from "./actions.js";
import { post } from "./api.js";
import { h, isSubmit } from "./dom.js";
import { focusLine, pickable, touch } from "./lines.js";
import { recall, remember } from "./storage.js";
import { counted, oneLine, prose, visible } from "./text.js";

const keyOf = (thread) => `comments:${thread.name}`;
const identity = ({ path, first, last, removed, text }) => JSON.stringify([path, first, last, removed, text]);
/** Names a line: by its number in the proposed file, or a removed one by minus its old number. */
const lineKey = (call, path, number) => `${call} ${number} ${path}`;

function placeWords({ first, last, removed }) {
  if (first === null) return "the whole file";
  return `${removed ? "removed " : ""}${first === last ? `line ${first}` : `lines ${first}–${last}`}`;
}

/** The lines between two rows. A range with any line of the proposed file is counted in that file. */
function placeOf(rows, start, end) {
  const [from, to] = [start, end].map((row) => rows.indexOf(row)).sort((one, other) => one - other);
  const own = rows.slice(from, to + 1).filter(({ path }) => path === end.path);
  const removed = !own.some((row) => row.new);
  const numbers = own.map((row) => (removed ? row.old : row.new)).filter(Boolean);
  return { path: end.path, first: numbers[0], last: numbers.at(-1), removed };
}

/** Those lines of a comment that a file's diff shows. */
function shownLines({ first, last, removed }, file) {
  if (first === null) return [];
  file.numbers ??= [false, true].map((old) =>
    file.hunks.flatMap(({ old_start, new_start, lines }) => {
      const side = lines.filter((line) => [" ", old ? "-" : "+"].includes(line[0]));
      return side.map((_, at) => (old ? old_start : new_start) + at);
    }),
  );
  const numbers = file.numbers[Number(removed)].filter((number) => first <= number && number <= last);
  return removed ? numbers.map((number) => -number) : numbers;
}

/** `shownAs` has the paths that a diff quotes. `changed` is told how many comments there are. */
export function commentsOn(request, shownAs, thread, changed) {
  const pathOf = ({ path }) => (Object.hasOwn(shownAs, path) ? shownAs[path] : path);
  const boxes = new Set();
  /** Holds the comments whose lines the diff does not show. */
  const apart = h("div.comments-apart");
  /** What is in view, what has been drawn of it, and the boxes that cover each line. */
  let [files, lines, badges, covers] = [[], new Map(), new Map(), new Map()];
  let [begun, queue, heard] = [null, Promise.resolve(), request.comments];

  // A comment gets its text box when it comes into view: the browser lays out every part of a diff that has one.
  const inView = new IntersectionObserver((seen) => {
    for (const { target, isIntersecting } of seen) if (isIntersecting) target.edit();
  });

  const textOf = (box) => box.field?.value.trim() ?? "";
  const isUnsaved = (box) => box.field && textOf(box) !== (box.saved?.text.trim() ?? "");

  function add(comment, field, ...controls) {
    const [label, quote] = [h("span.grow"), h("pre.dim")];
    const body = h("p", prose(comment.text));
    const element = h(field ? "div.comment" : "div.comment.earlier", h("div.row", label, controls), quote, body);
    element.edit = () => {
      inView.unobserve(element);
      if (body.parentElement) body.replaceWith(field);
    };
    if (field) inView.observe(element);
    const box = { comment, field, element, label, quote, keys: [] };
    boxes.add(box);
    return box;
  }

  function editable(comment, saved) {
    const field = h("textarea", { rows: 1, placeholder: "What should change here?" });
    const leave = () => {
      focusLine(lines.get(box.keys.at(-1)));
      field.blur();
    };
    const remove = () => {
      field.value = "";
      leave();
      if (!box.saved) drop(box);
      save().catch(refused);
    };
    const box = Object.assign(add(comment, field, h("button.quiet", { onclick: remove }, "Remove")), { saved });
    field.value = comment.text;
    field.addEventListener("input", () => {
      keepUnsaved();
      describe(box);
      count();
    });
    field.addEventListener("blur", () => isUnsaved(box) && save().catch(refused));
    field.addEventListener("keydown", (event) => {
      if (!event.isComposing && (event.key === "Escape" || isSubmit(event))) textOf(box) ? leave() : remove();
    });
    return box;
  }

  function keepUnsaved() {
    const edits = [...boxes].filter(isUnsaved).map((box) => [{ ...box.comment, text: box.field.value }, box.saved]);
    if (edits.length) remember(keyOf(thread), { request: request.id, edits });
    else if (recall(keyOf(thread))?.request === request.id) remember(keyOf(thread), null);
  }

  function describe(box) {
    const { comment, field, label, quote, keys } = box;
    const place = `${keys.length ? "" : `${oneLine(pathOf(comment))}, `}${placeWords(comment)}`;
    const state = field
      ? textOf(box)
        ? comment.outdated && "changed since you wrote this"
        : `${touch.matches ? "tap" : "Shift-click"} another line for a range`
      : comment.outdated
        ? "changed since"
        : "not changed";
    label.textContent = [`${field ? "On" : "You wrote on"} ${place}`, state].filter(Boolean).join(" · ");
    quote.replaceChildren(...(keys.length ? [] : visible(comment.quote ?? "")));
    field?.setAttribute("aria-label", `Comment on ${oneLine(pathOf(comment))}, ${placeWords(comment)}`);
  }

  function cover(box, wanted) {
    for (const key of box.keys) {
      const others = (covers.get(key) ?? []).filter((one) => one !== box);
      covers.set(key, wanted ? [...others, box] : others);
      lines.get(key)?.classList.toggle("commented", covers.get(key).length > 0);
    }
  }

  /** Where several calls edit a file, the server counts proposed lines in the last, and removed ones in the first. */
  function place(box) {
    const { comment } = box;
    const own = files.filter(({ call, file }) => file.path === pathOf(comment) && (comment.call ?? call) === call);
    const where = comment.removed ? own.find(({ partial }) => !partial) : own.at(-1);
    const keys = where ? shownLines(comment, where.file).map((at) => lineKey(where.call, where.file.path, at)) : [];
    if (!box.element.isConnected || keys.join() !== box.keys.join() || !keys.length) {
      cover(box, false);
      Object.assign(box, { keys, file: keys.length > 0 && lineKey(where.call, where.file.path, 0) });
      cover(box, true);
      if (keys.length) lines.has(keys.at(-1)) ? lines.get(keys.at(-1)).after(box.element) : box.element.remove();
      else if (box.element.parentElement !== apart) apart.append(box.element);
    }
    describe(box);
  }

  function drop(box) {
    cover(box, false);
    boxes.delete(box);
    box.element.remove();
    count();
  }

  function count() {
    const written = [...boxes].filter((box) => !box.field || textOf(box));
    const byFile = Map.groupBy(written, ({ file }) => file);
    for (const [file, badge] of badges) {
      const words = byFile.has(file) ? counted(byFile.get(file).length, "comment") : "";
      if (badge.textContent !== words) badge.textContent = words;
    }
    changed(written.filter(({ field }) => field).length);
  }

  /** Shows what the server has, except where something else has been typed since. */
  function accept(comments) {
    const fresh = new Map(comments.map((one) => [identity(one), one]));
    for (const box of [...boxes].filter(({ field }) => field)) {
      // What was typed may have been saved as the page was reloaded, or as the card was drawn again.
      const typed = isUnsaved(box) && fresh.get(identity({ ...box.comment, text: textOf(box) }));
      if (typed && !fresh.has(box.saved && identity(box.saved))) box.saved = typed;
      if (!box.saved || fresh.delete(identity(box.saved))) continue;
      if (isUnsaved(box) && textOf(box)) box.saved = null;
      else drop(box);
    }
    for (const comment of fresh.values()) place(editable(comment, comment));
    heard = comments;
    keepUnsaved();
    count();
  }

  async function saveOne(box) {
    const [text, known] = [textOf(box), new Set(heard.map(identity))];
    const { first, last, removed, call } = box.comment;
    const comments = await post(`/requests/${request.id}/comments`, {
      add: text ? [{ path: pathOf(box.comment), text, first, last, removed, call }] : [],
      remove: box.saved ? [box.saved] : [],
    });
    box.saved = (text && comments.findLast((one) => !known.has(identity(one)))) || null;
    const untouched = textOf(box) === text;
    if (box.saved) {
      box.comment = box.saved;
      if (untouched && text !== box.saved.text) box.field.value = box.saved.text; // a secret was masked
      if (boxes.has(box)) place(box);
      else boxes.add(box); // it was removed meanwhile, which the server has yet to hear
    } else if (untouched) drop(box);
    accept(comments);
  }

  /** One exchange with the server at a time, so that no answer is older than the one before. */
  const inTurn = (work) => (queue = queue.catch(() => {}).then(work));
  const refused = (error) => warn(`Your comment is kept in this browser, but was not saved. ${error.message}`);
  function save() {
    keepUnsaved();
    return inTurn(async () => {
      for (const box of boxes) if (isUnsaved(box)) await saveOne(box).finally(keepUnsaved);
    });
  }

  function open(call, rows, start, end, extend) {
    const blanks = [...boxes].filter((box) => box.field && !box.saved && !textOf(box));
    const goesOn = extend && blanks.length > 0 && begun.path === end.path && rows.includes(begun);
    begun = goesOn ? begun : start;
    const comment = { ...placeOf(rows, rows.includes(begun) ? begun : end, end), call, text: "" };
    if (comment.removed && files.some(({ partial }) => partial))
      return warn("That line is no longer in the proposal. Comment on one that is.");
    blanks.forEach(drop);
    remember("has-commented", true);
    const box = editable(comment, null);
    place(box);
    box.element.edit();
    box.field.focus();
  }

  for (const comment of request.since?.comments ?? []) add(comment);
  const kept = recall(keyOf(thread));
  for (const [comment, saved] of kept?.request === request.id ? kept.edits : []) editable(comment, saved);

  return {
    apart,
    hint:
      !recall("has-commented") &&
      h("p.dim.padded.ruled", `${touch.matches ? "Tap" : "Click"} a line's number to comment on it.`),
    save,
    /** Takes the diffs that are about to be drawn, by call. A `partial` one starts from an earlier proposal. */
    showIn(diffs, partial) {
      files = diffs.flatMap(([call, diff]) => diff.files.map((file) => ({ call, file, partial })));
      [lines, badges, covers] = [new Map(), new Map(), new Map()];
      for (const box of boxes) {
        box.element.remove();
        place(box);
      }
      accept(heard);
    },
    /** A status may be older than the latest save, so the server is asked again if the two differ. */
    hear(comments) {
      if (comments.map(identity).join() === heard.map(identity).join()) return;
      inTurn(async () => accept(await post(`/requests/${request.id}/comments`))).catch(() => {});
    },
    /** What the diff of one call needs. */
    of: (call) => ({
      attach: (diff, rows) => pickable(diff, (...picked) => open(call, rows, ...picked)),
      /** A badge with the number of comments in a file. */
      count(path) {
        const file = lineKey(call, path, 0);
        const number = [...boxes].filter((box) => box.file === file).length;
        return badges.set(file, h("span.badge.comments", number > 0 && counted(number, "comment"))).get(file);
      },
      /** Is told of each line that is drawn, with the rows that it shows. Returns the boxes that go below it. */
      line(element, rows) {
        const keys = rows.flatMap((row) =>
          [-row.old, row.new].filter(Boolean).map((at) => lineKey(call, row.path, at)),
        );
        return keys.flatMap((key) => {
          lines.set(key, element);
          const over = covers.get(key) ?? [];
          if (over.length) element.classList.add("commented");
          return over.filter((box) => box.keys.at(-1) === key).map((box) => box.element);
        });
      },
    }),
  };
}

/** Once their request has gone, forgets the comments that the server never got, and returns them as texts. */
export function unsentComments(thread, { pending }) {
  const kept = recall(keyOf(thread));
  if (!kept || kept.request === pending?.id || document.hidden) return [];
  remember(keyOf(thread), null);
  return kept.edits.filter(([{ text }]) => text.trim()).map(([one]) => `${one.path}, ${placeWords(one)}: ${one.text}`);
}
