// What a run left behind. While its review is pending, each effect can be kept or reverted.
import { action, brieflyDisabled, warn } from "./actions.js";
import { get } from "./api.js";
import { diffView, layoutSwitch } from "./diff.js";
import { fold, h, paged, put } from "./dom.js";
import { diffCounts, filesBar, startsOpen } from "./files.js";
import { theseToo } from "./rewind.js";
import { recall, remember } from "./storage.js";
import { badge, counted, oneLine, prose } from "./text.js";

const RETRY_MS = 2000;

/** A conflict is tried again in the direction in which it was met. */
function retryButton({ run, effect, redo }, name, thread, label = "Try again") {
  return action(
    "button",
    label,
    async () => {
      const { revert } = await (redo
        ? thread.send(`${thread.path}/redo`, { run })
        : thread.control("review", { revert: [effect.id] }));
      const why = revert?.conflicts[effect.path ?? effect.id];
      if (why) warn(`${name} was left as it is: ${why}`);
    },
    { title: `${redo ? "Redo" : "Revert"} ${name}` },
  );
}

/** The conflicts of runs before the latest. */
export function conflictsCard(conflicts, thread) {
  function row(conflict) {
    const { effect, task, redo } = conflict;
    const name = oneLine(effect.title ?? effect.path ?? effect.note);
    const verdict = h("span.verdict", badge("conflict"), retryButton(conflict, name, thread));
    const why = `Not ${redo ? "redone" : "reverted"} for “${oneLine(task)}”: ${oneLine(effect.note ?? "")}.`;
    return h("div.file.effect", verdict, h("div.file-head", h("code.grow", name)), h("p.dim.padded", why));
  }
  return h(
    "div.card.conflicts",
    { role: "group", "aria-label": "Earlier conflicts" },
    h("div.card-head", h("h2", "Conflicts of earlier runs")),
    paged(conflicts, row),
  );
}

/** What the rollbacks of earlier runs passed over. `leave` takes the card away. */
export function leftCard(left, thread, leave) {
  function row(one) {
    const name = oneLine(one.effect.title ?? one.effect.path ?? one.effect.id);
    const verdict = h("span.verdict", retryButton(one, name, thread, "Revert"));
    const cause = one.effect.only_when_named ? "it may be your own work, or an only copy" : one.effect.note;
    const why = `Left by the rollback of “${oneLine(one.task)}”: ${oneLine(cause)}.`;
    return h("div.file.effect", verdict, h("div.file-head", h("code.grow", name)), h("p.dim.padded", why));
  }
  return h(
    "div.card.conflicts",
    { role: "group", "aria-label": "Left by a rollback" },
    h(
      "div.card-head",
      h("h2.grow", "Left in place by a rollback"),
      h("button.quiet", { onclick: leave }, "Leave them"),
    ),
    paged(left, row),
  );
}

export function effectsCard({ effects, pending, run, receipt, presentation, takebacks, inFlight }, thread) {
  const review = pending?.kind === "review" && pending.id;
  const reverting = new Set(review ? recall(`reverting:${review}`, []) : []);
  const revertible = new Set(presentation.revertible);
  const caches = new Set(presentation.caches);
  const apply = brieflyDisabled(action("button.primary", "", decide));
  const bar = h("div");
  const conflicts = new Map(takebacks?.conflicts.map((one) => [one.effect.id, one]));
  const listed = (found) => effects.filter(({ id }) => found[id] && !caches.has(id)).map(({ id }) => found[id]);
  let [diffs, open] = [null, null];

  async function decide() {
    await thread.control("review", {
      run: run.id,
      request: review,
      ...(reverting.size ? { revert: [...reverting] } : { keep_all: true }),
    });
    remember(`reverting:${review}`, null);
  }

  function choose(ids, revert) {
    for (const id of ids) reverting[revert ? "add" : "delete"](id);
    if (review) remember(`reverting:${review}`, reverting.size ? [...reverting] : null);
    for (const radio of card.querySelectorAll("input[data-effect]"))
      radio.checked = (radio.value === "Revert") === reverting.has(radio.name);
    apply.textContent = reverting.size
      ? `Revert ${reverting.size}, keep ${effects.length - reverting.size}`
      : "Keep all";
  }

  function choice({ id }, name) {
    const option = (value) => {
      const checked = (value === "Revert") === reverting.has(id);
      return h(
        "label",
        h("input", {
          type: "radio",
          name: id,
          value,
          checked,
          "data-effect": true,
          onchange: () => choose([id], value === "Revert"),
        }),
        value,
      );
    };
    return h("span.switch", { role: "radiogroup", "aria-label": name }, option("Keep"), option("Revert"));
  }

  /** Calls `use` with the diffs. If they fail to load, it says so in `place`, and asks again. */
  function withDiffs(place, use) {
    diffs ??= get(`${thread.path}/diff`).then((status) => status.presentation.diffs);
    const mine = diffs;
    mine.then(use, (error) => {
      if (diffs === mine) diffs = null;
      if (place)
        put(
          place,
          h("p.failure.padded", "The diff did not load. Trying again. ", error.status ? prose(error.message) : ""),
        );
      setTimeout(() => card.isConnected && withDiffs(place, use), RETRY_MS);
    });
    return place;
  }

  function content(effect) {
    const body = h("div", h("p.dim.padded", "Loading the diff…"));
    return withDiffs(body, (found) =>
      put(
        body,
        found[effect.id] ? diffView(found[effect.id], effect.path) : h("p.dim.padded", "There is no diff to show."),
      ),
    );
  }

  function row(effect) {
    const name = oneLine(presentation.names[effect.id] ?? effect.path);
    const conflict = effect.state === "conflict";
    const remark = presentation.remarks[effect.id] ?? (review && presentation.origins[effect.id]);
    const advice = conflict && " Settle it by hand, or clear the cause and try again.";
    const free = takebacks && inFlight.length === 0 && revertible.has(effect.id);
    const control = conflict
      ? conflicts.has(effect.id) && retryButton(conflicts.get(effect.id), name, thread)
      : retryButton({ effect }, name, thread, "Revert");
    const verdict = h(
      "span.verdict",
      effect.state !== "undecided" && badge(effect.state, presentation.states[effect.id]),
      review ? revertible.has(effect.id) && choice(effect, name) : free && control,
    );
    const counts = h("span");
    const head = [h("span.tool", { "data-change": effect.change }, effect.change), h("code.grow", name), counts];
    const shown =
      effect.change === "remote" || effect.folder
        ? h("div.file-head", head)
        : fold("details", h("summary.file-head", head), () => content(effect));
    if (review && !caches.has(effect.id)) {
      withDiffs(null, (found) => {
        put(counts, diffCounts(found[effect.id]));
        if (effect.path === null) return;
        open ??= startsOpen(listed(found));
        if (open) shown.unfold?.();
      });
    }
    return h("div.file.effect", verdict, shown, remark && h("p.dim.padded", `${oneLine(remark)}.`, advice));
  }

  // As on the command line, "all" passes over what may be the user's own.
  const all = effects.filter((effect) => revertible.has(effect.id) && !effect.only_when_named).map(({ id }) => id);
  const card = h(
    review ? "div.card.request.effects" : "div.card.effects",
    { tabindex: -1, role: "group", "aria-label": review ? "Review" : "Effects" },
    h(
      "div.card-head",
      h("h2.grow", review ? "Keep or revert what changed?" : `This run left ${counted(effects.length, "effect")}`),
      layoutSwitch(),
    ),
    !receipt && run.not_covered.length > 0 && h("p.dim.padded", `Not covered: ${oneLine(run.not_covered.join(", "))}`),
    review && withDiffs(bar, (found) => put(bar, filesBar(listed(found)))),
    paged(
      effects.filter(({ id }) => !caches.has(id)),
      row,
    ),
    caches.size > 0 &&
      fold("details", h("summary.file-head.dim", presentation.caches_line), () =>
        paged(
          effects.filter(({ id }) => caches.has(id)),
          row,
        ),
      ),
    !review && presentation.left_to_name.length > 0 && h("div.card-foot", theseToo({ presentation }, thread)),
    review &&
      h(
        "div.card-foot",
        apply,
        h("span.grow"),
        h("button.quiet", { onclick: () => choose([...reverting], false) }, "Mark all to keep"),
        h("button.quiet", { onclick: () => choose(all, true) }, "Mark all to revert"),
      ),
  );
  choose([], false);
  return card;
}
