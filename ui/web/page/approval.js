// A proposal: exactly what would be done, to approve in whole or in part, or to reject with a reason.
import { action, brieflyDisabled } from "./actions.js";
import { callContent, isEdit } from "./call.js";
import { checkButton, checkList, checkOffer, failureLine } from "./checks.js";
import { keptChoice } from "./choice.js";
import { commentsOn } from "./comments.js";
import { askForText } from "./dialog.js";
import { fileFolds, layoutSwitch } from "./diff.js";
import { fold, h, isSubmit, menu, put, slot, switcher } from "./dom.js";
import { discardButton, foldedFiles, patchButton } from "./draft.js";
import { diffCounts, fateBadge, fateOf, filesBar, startsOpen } from "./files.js";
import { markdown } from "./markdown.js";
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

export function approvalCard(request, presentation, thread) {
  const { diffs, totals, stale, unchecked, is_draft, answer, check_offer, quoted_paths, offers_branch } = presentation;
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
  let commented = 0;
  const comments = commentsOn(request, quoted_paths, thread, (count) => {
    commented = count;
    label();
  });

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
    await comments.save();
    const typed = reason.value;
    if (is_draft && body.only) choice.save(typed, true, body.revise);
    else choice.forget();
    await thread
      .withNote(id, (note) => thread.send(`/requests/${id}/${verb}`, { ...body, reason: joined(typed, note) }))
      .catch((error) => {
        choice.save(typed);
        throw error;
      });
  }

  const ticked = () => (leftOut.size ? { only: chosen() } : {});
  const approve = brieflyDisabled(action("button", "", () => decide("approve", ticked())));
  const revise = brieflyDisabled(action("button", "", () => decide("approve", { ...ticked(), revise: true })));
  const onBranch = action("button.quiet", "Approve onto a new branch…", () =>
    askForText({
      title: "Approve onto a new branch?",
      about: `This commits ${leftOut.size ? "what is ticked" : "the draft"}. Your files and your current branch do not change.`,
      label: "Branch name",
      value: thread.name,
      verb: "Commit",
      use: (branch) => decide("approve", { ...ticked(), branch }),
    }),
  );
  const always =
    calls.some(({ needs }) => needs.length) &&
    brieflyDisabled(action("button", "Always in this repository", () => decide("approve", { always: true })));
  const waiting = is_draft && calls[0].args.before;
  async function again() {
    await comments.save();
    await thread.control("resume", { run });
  }
  const preview = brieflyDisabled(action("button.primary", "Preview again", again));
  const reject = brieflyDisabled(action("button", "Reject", () => decide("reject", {})));
  const end = brieflyDisabled(action("button.quiet", "Reject and stop", () => decide("reject", { cancel: true })));
  // With some parts ticked, the reason may be meant for either button, so Enter presses neither.
  const inPart = () => leftOut.size > 0 && leftOut.size < parts.length;
  reason.addEventListener("keydown", (event) => {
    if (!isSubmit(event) && (event.key !== "Enter" || event.isComposing)) return;
    event.preventDefault();
    inPart() ? card.querySelector(".card-foot .primary").focus() : reject.click();
  });

  function label() {
    const count = chosen().length;
    approve.textContent = leftOut.size
      ? `Approve ${count} of ${parts.length}`
      : parts.length > 1
        ? "Approve all"
        : "Approve";
    approve.disabled = onBranch.disabled = count === 0;
    revise.textContent = `Keep ${count}, revise the rest`;
    revise.hidden = !is_draft || !inPart() || Boolean(stale);
    reject.textContent = commented ? `Reject with ${counted(commented, "comment")}` : "Reject";
    // Who has commented wants a revision.
    const forRevision = inPart() ? (is_draft ? revise : approve) : reject;
    const main = count && !commented ? approve : forRevision;
    for (const button of [approve, revise, reject]) button.classList.toggle("primary", button === main && !stale);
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
    const review = { ticks, comments: comments.of(call.id) };
    const path = typeof call.args.path === "string" && oneLine(call.args.path);
    const tool = [
      h("span.tool", oneLine(call.tool)),
      h("code.grow", path),
      call.agent && h("span.dim", "from a sub-agent"),
    ];
    if (diff && isEdit(call) && path) {
      const fate = diff.files.map(fateOf).find(Boolean);
      const count = diff.files.map((file) => review.comments.count(file.path));
      const head = h(
        "summary.file-head",
        ticks?.box(partsOf(call), call.args.path),
        tool,
        count,
        fateBadge(fate),
        diffCounts(diff),
      );
      // A note is a warning, so it is never folded away.
      return fold(
        "details.file",
        head,
        () => callContent(call, diff, review),
        open || Boolean(call.note) || count.some((one) => one.firstChild),
      );
    }
    if (is_draft) return diff && fileFolds(diff, open, review);
    const head = h("label.file-head", ticks?.box(partsOf(call)), tool, diffCounts(diff));
    const shown = diff && isEdit(call) ? { ...call, args: {} } : call; // a patch's files follow, each in its own fold
    return [h("div.file", head, callContent(shown)), diff && fileFolds(diff, open, review)];
  }

  const tickAll = (name, wanted) => ticks && h("button.quiet", { onclick: () => choose(parts, wanted) }, name);
  const body = h("div");

  function showAll() {
    comments.showIn(calls.flatMap(({ id }) => (diffs[id] ? [[id, diffs[id]]] : [])));
    put(
      body,
      filesBar(shown, tickAll("Tick all", true), tickAll("Tick none", false)),
      shown.length > 0 && comments.hint,
      comments.apart,
      calls.map(proposal),
      is_draft && foldedFiles(thread, diffs[calls[0].id]),
    );
  }

  function showSince() {
    const [call, diff] = [calls[0].id, diffs.since];
    comments.showIn(diff ? [[call, diff]] : [], true);
    put(
      body,
      diff ? filesBar([diff]) : h("p.dim.padded.ruled", "Nothing has changed since your last review."),
      comments.apart,
      diff && fileFolds(diff, startsOpen([diff]), { comments: comments.of(call) }),
    );
  }

  const [checks, failure] = [slot(), slot("div.verdict-line")];
  function showChecks({ checks: ran }, { evidence, outdated_check }) {
    if (!is_draft) return;
    const control = () =>
      outdated_check && !stale ? action("button", "Check again", again) : checkButton(thread.name, again);
    checks.show([evidence, outdated_check], () => checkList(evidence, control()));
    // The footer stays in view, so a failure is repeated there.
    failure.show(evidence.rows.some(({ outcome }) => outcome === "failed") && evidence, () =>
      failureLine(evidence, ran),
    );
  }

  const views = { "All changes": showAll, "Since last review": showSince };
  showAll();
  showChecks(request, presentation);
  const card = h(
    "div.card.request.approval",
    { tabindex: -1, role: "group", "aria-label": "Approval" },
    h(
      "div.card-head",
      h("h2.grow", is_draft ? "Apply this draft to your files?" : heading(calls)),
      request.since && calls.length === 1 && switcher("span", "What is shown", views, "All changes"),
      calls.some(({ diff }) => diff) && layoutSwitch(),
    ),
    checks,
    check_offer && checkOffer(check_offer, calls[0].args.suggested_check, thread.name, again),
    answer &&
      h("div.reply.answer", { tabindex: 0, role: "group", "aria-label": "The model's answer" }, markdown(answer)),
    is_draft && calls[0].note && h("p.notice.padded", prose(calls[0].note)),
    body,
    h(
      "div.card-foot",
      totals && h("p.totals", { title: oneLine(totals) }, oneLine(totals)),
      failure,
      waiting &&
        h("p.notice", `The draft comes first, because this has to run on your real files: ${oneLine(waiting)}`),
      warning,
      stale ? preview : approve,
      revise,
      always,
      reason,
      reject,
      is_draft ? menu("More", offers_branch && onBranch, patchButton(thread), discardButton(thread)) : end,
    ),
  );
  /** Takes what can change while the request stays the same. */
  function hear(status) {
    comments.hear(status.pending.comments);
    showChecks(status.pending, status.presentation);
  }
  return Object.assign(card, { saveComments: comments.save, hear });
}
