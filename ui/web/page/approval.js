// A proposal: exactly what would be done, to approve in whole or in part, or to reject with a reason.
import { action, brieflyDisabled } from "./actions.js";
import { callContent, isEdit } from "./call.js";
import { keptChoice } from "./choice.js";
import { fileFolds, layoutSwitch } from "./diff.js";
import { fold, h, isSubmit } from "./dom.js";
import { checkList, discardButton, foldedFiles } from "./draft.js";
import { diffCounts, fateBadge, fateOf, filesBar, startsOpen } from "./files.js";
import { counted, joined, oneLine, prose } from "./text.js";

function heading(calls) {
  if (calls.some(({ args }) => args.escalate)) return "Run this command outside the sandbox or draft?";
  if (calls.some(({ needs }) => needs.length)) return "Grant what this command needs?";
  if (calls.every(({ tool, diff }) => tool === "shell" && diff)) return "Apply what this command changed?";
  if (calls.every(({ tool }) => tool === "shell")) return "Run this command?";
  if (calls.every(({ diff }) => diff))
    return calls.length === 1 ? "Apply this edit?" : `Apply these ${calls.length} edits?`;
  return `Allow ${calls.length === 1 ? "this call" : counted(calls.length, "call")}?`;
}

export function approvalCard(request, { diffs, totals, stale, unchecked, is_draft, checks }, thread) {
  const { id, run, calls } = request;
  const shown = calls.map((call) => diffs[call.id]).filter(Boolean);
  const open = startsOpen(shown);
  // What can be left out: a call's hunks, or a call that has none.
  const partsOf = (call) => (call.hunks.length ? call.hunks.map((hunk) => hunk.id) : [call.id]);
  const parts = calls.flatMap(partsOf);
  const choice = keptChoice(request, thread);
  const { leftOut } = choice;
  const chosen = () => parts.filter((part) => !leftOut.has(part));
  const reason = h("input.grow", { type: "text", "aria-label": "Reason", value: choice.reason });
  reason.addEventListener("input", () => choice.save(reason.value));
  const warning = h("p.notice", { role: "status" });

  const showTick = (box) => {
    const out = box.ids.filter((part) => leftOut.has(part)).length;
    [box.checked, box.indeterminate] = [out === 0, out > 0 && out < box.ids.length];
  };
  const showRow = (row) => row.classList.toggle("left-out", leftOut.has(row.dataset.hunk));
  const ticking = {
    box(ids, name) {
      const box = Object.assign(
        h("input.tick", { type: "checkbox", "aria-label": name && oneLine(name), onchange: tick }),
        { ids },
      );
      showTick(box);
      return box;
    },
    mark: (row, hunk) => {
      row.dataset.hunk = hunk;
      showRow(row);
    },
  };
  const ticks = parts.length > 1 || leftOut.size ? ticking : null;

  function tick({ target }) {
    choose(target.ids, target.checked);
  }

  function choose(ids, wanted) {
    for (const part of ids) leftOut[wanted ? "delete" : "add"](part);
    choice.save(reason.value);
    card.querySelectorAll(".tick").forEach(showTick);
    card.querySelectorAll("[data-hunk]").forEach(showRow);
    label();
  }

  /** A draft that is approved in part may come back merged, so its choice is kept until the run ends. */
  async function decide(verb, body) {
    const typed = reason.value;
    if (is_draft && body.only) choice.save(typed, true);
    else choice.forget();
    await thread
      .withNote(id, (note) => thread.send(`/requests/${id}/${verb}`, { ...body, reason: joined(typed, note) }))
      .catch((error) => {
        choice.save(typed);
        throw error;
      });
  }

  const approve = brieflyDisabled(
    action("button.primary", "", () => decide("approve", leftOut.size ? { only: chosen() } : {})),
  );
  const always =
    calls.some(({ needs }) => needs.length) &&
    brieflyDisabled(action("button", "Always in this repository", () => decide("approve", { always: true })));
  const waiting = is_draft && calls[0].args.before;
  const preview = brieflyDisabled(action("button.primary", "Preview again", () => thread.control("resume", { run })));
  const reject = brieflyDisabled(action("button", "Reject", () => decide("reject", {})));
  const end = brieflyDisabled(action("button.quiet", "Reject and stop", () => decide("reject", { cancel: true })));
  // With some parts ticked, the reason may be meant for either button, so Enter presses neither.
  const inPart = () => leftOut.size > 0 && leftOut.size < parts.length;
  reason.addEventListener("keydown", (event) => {
    if (!isSubmit(event) && (event.key !== "Enter" || event.isComposing)) return;
    event.preventDefault();
    inPart() ? approve.focus() : reject.click();
  });

  function label() {
    const count = chosen().length;
    approve.textContent = leftOut.size
      ? `Approve ${count} of ${parts.length}`
      : parts.length > 1
        ? "Approve all"
        : "Approve";
    approve.disabled = count === 0;
    reason.placeholder = inPart() ? "Why not the rest?" : "A reason or a note (optional)";
    warning.textContent = stale
      ? oneLine(stale)
      : leftOut.size === parts.length
        ? "Nothing is ticked."
        : inPart()
          ? unchecked
          : "";
  }

  function proposal(call) {
    const diff = diffs[call.id];
    const path = typeof call.args.path === "string" && oneLine(call.args.path);
    const tool = [
      h("span.tool", oneLine(call.tool)),
      h("code.grow", path),
      call.agent && h("span.dim", "from a sub-agent"),
    ];
    if (diff && isEdit(call)) {
      const fate = diff.files.map(fateOf).find(Boolean);
      const head = h(
        "summary.file-head",
        ticks?.box(partsOf(call), call.args.path),
        tool,
        fateBadge(fate),
        diffCounts(diff),
      );
      // A note is a warning, so it is never folded away.
      return fold("details.file", head, () => callContent(call, diff, ticks), open || Boolean(call.note));
    }
    if (is_draft) return [call.note && h("p.notice.padded", prose(call.note)), diff && fileFolds(diff, open, ticks)];
    const head = h("label.file-head", ticks?.box(partsOf(call)), tool, diffCounts(diff));
    return [h("div.file", head, callContent(call)), diff && fileFolds(diff, open, ticks)];
  }

  const tickAll = (name, wanted) => ticks && h("button.quiet", { onclick: () => choose(parts, wanted) }, name);
  label();
  const card = h(
    "div.card.request.approval",
    { tabindex: -1, role: "group", "aria-label": "Approval" },
    h(
      "div.card-head",
      h("h2.grow", is_draft ? "Apply this draft to your files?" : heading(calls)),
      calls.some(({ diff }) => diff) && layoutSwitch(),
    ),
    filesBar(shown, tickAll("Tick all", true), tickAll("Tick none", false)),
    calls.map(proposal),
    is_draft && foldedFiles(thread, diffs[calls[0].id]),
    h(
      "div.card-foot",
      totals && h("p.totals", oneLine(totals)),
      is_draft && checkList(checks),
      waiting &&
        h("p.notice", `The draft comes first, because this has to run on your real files: ${oneLine(waiting)}`),
      warning,
      stale ? preview : approve,
      always,
      reason,
      reject,
      is_draft ? discardButton(thread) : end,
    ),
  );
  return card;
}
