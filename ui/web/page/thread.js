// One thread. Events tell the conversation; everything that can be decided is drawn from the latest status.
import { action } from "./actions.js";
import { get, post, threadLink, threadPath } from "./api.js";
import { approvalCard } from "./approval.js";
import { unsentReason } from "./choice.js";
import { unsentComments } from "./comments.js";
import { composer } from "./composer.js";
import { conversation } from "./conversation.js";
import { h, put, slot } from "./dom.js";
import { draftPanel } from "./draft.js";
import { conflictsCard, effectsCard, leftCard } from "./effects.js";
import { graphPanel } from "./graph.js";
import { header } from "./header.js";
import { inFlightList } from "./in_flight.js";
import { questionCard, unsentAnswers } from "./question.js";
import { receiptCard } from "./receipt.js";
import { forkDialog, rewindDialog } from "./rewind.js";
import { isOver } from "./states.js";
import { recall, remember } from "./storage.js";
import { follow } from "./stream.js";
import { joined, prose } from "./text.js";

const REFRESH_GAP_MS = 60;

const LOST = "The process that drove this run is gone.";
const LOST_CALL =
  `${LOST} What became of its call is not known, and it will not be run again. ` +
  "Press Stop to end what is left of it and review what changed.";

function noteOf({ run, calls, presentation: { note, actions }, node, owned }) {
  if (run?.state === "orphaned")
    return calls.some(({ in_flight }) => in_flight) ? LOST_CALL : `${LOST} Press Resume to go on, or Stop to end it.`;
  if (node === "revert" && !owned && actions.includes("resume")) return `${note ?? ""} Press Resume to finish it.`;
  return note;
}

const CARRY_OUT = { draft: "Yes, in a draft", ask: "Yes, and ask me", edits: "Yes, and accept edits" };

function planCard(task, modes, start) {
  const carryOut = (name, label, mode) => action(name, label, () => start(task, mode));
  const buttons = modes.map((mode, index) => carryOut(index ? "button" : "button.primary", CARRY_OUT[mode], mode));
  return h(
    "div.card.plan",
    { role: "group", "aria-label": "Plan" },
    h("div.card-head", h("h2", "Carry out this plan?")),
    h("div.options", buttons),
  );
}

export function threadView(name, { changed, reopen }) {
  let status = null;
  let closed = false;
  let loading = false;
  let stale = false;
  let failed = false;
  let pinned;
  let followed = 0;
  let untold = [];
  let planModes = null;

  /** Sends a control. Whatever comes of it, the page then shows how things stand. */
  const send = (path, body) =>
    post(path, body).finally(() => {
      refresh();
      return changed();
    });
  const thread = {
    name,
    path: threadPath(name),
    send,
    run: () => status?.run?.id,
    /** A control of the thread names the run in view, so the server refuses it if another has begun. */
    control: (verb, body) => send(`${thread.path}/${verb}`, { run: thread.run(), ...body }),
    withNote: (id, decide) => box.withNote(id, decide),
    follow: () => pin(true),
    /** Resolves once the server has all the comments that were typed on the request. */
    saveComments: () => request.firstChild?.saveComments(),
  };

  const log = conversation((way, started) =>
    way === "fork" ? forkDialog(thread, started) : rewindDialog(thread, started, status.run.id),
  );
  const graph = graphPanel();
  const top = header(thread, graph.toggle);
  const box = composer(thread);
  const flight = inFlightList(thread, box.keep);
  const draft = draftPanel(thread);
  const [note, receipt, effects, conflicts, left, plan, request, questions] = Array.from({ length: 8 }, () => slot());
  const column = h(
    "div.column",
    log.element,
    note,
    conflicts,
    left,
    receipt,
    effects,
    draft.element,
    plan,
    request,
    questions,
  );
  const scroller = h("div.scroller", { tabindex: 0, role: "region", "aria-label": "Conversation" }, column);
  const dock = h("div.dock", flight.element, box.element);
  const element = h("div.thread-view", top.element, h("div.panes", h("div.center", scroller, dock), graph.element));

  // The view follows the newest line until the reader scrolls up. A card is read from its top, however long it is.
  function followNewest() {
    const card = column.querySelector(".card.conflicts, .card.receipt, .card.request, .card.effects");
    const start = card ? card.getBoundingClientRect().top - column.getBoundingClientRect().top - 48 : Infinity;
    if (pinned) scroller.scrollTop = Math.min(start, scroller.scrollHeight);
    followed = scroller.scrollTop;
  }
  // The browser scrolls too: when the content shrinks, and to keep a line in place (not while the view follows).
  function pin(wanted) {
    pinned = wanted;
    scroller.style.overflowAnchor = wanted ? "none" : "auto";
  }
  pin(true);
  scroller.addEventListener("scroll", () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
    const expected = Math.min(followed, scroller.scrollHeight - scroller.clientHeight);
    if (Math.abs(scroller.scrollTop - expected) > 1) pin(atEnd && !column.querySelector(".card:not(.draft)"));
  });
  log.element.addEventListener("click", () => pin(false));
  column.addEventListener("click", ({ target }) => {
    if (target.closest("summary, .files-bar, .diff")) pin(false);
    // A long file is folded by a head that has stuck to the top. What follows it must come into view, not pass by.
    const file = !target.matches("input") && target.closest("details[open] > summary")?.parentElement;
    if (file && file.getBoundingClientRect().top < scroller.getBoundingClientRect().top) file.scrollIntoView();
  });
  // A card's footer and a file's head stay over the diff, so the browser takes what is behind them to be in view.
  column.addEventListener("focusin", ({ target }) => {
    const foot = target.closest(".card")?.querySelector(".card-foot");
    if (!foot || foot.contains(target) || target.matches(".card, :active")) return;
    const { top, bottom } = target.getBoundingClientRect();
    const head = !target.closest("summary") && target.closest("details.file")?.firstChild;
    const [below, above] = [
      bottom - foot.getBoundingClientRect().top,
      head ? head.getBoundingClientRect().bottom - top : 0,
    ];
    if (below > 0) scroller.scrollTop += below + 8;
    else if (above > 0) scroller.scrollTop -= above + 8;
  });
  const growth = new ResizeObserver(followNewest);
  growth.observe(column);
  growth.observe(scroller);

  /** An event waits for a status that includes it, so that the controls are never older than the conversation. */
  function tell() {
    const ahead = failed ? -1 : untold.findIndex(({ seq }) => seq > (status?.last_event ?? 0));
    untold.splice(0, ahead < 0 ? untold.length : ahead).forEach(log.onEvent);
  }

  function render() {
    const { run, pending } = status;
    const over = isOver(status);
    const open = status.questions.filter((question) => question.state === "pending");
    const reading = column.querySelector(".card.request");
    top.show(status);
    draft.show(status);
    log.show(status);
    flight.show(status);
    box.show(status);
    const unsent = joined(
      unsentReason(thread, status, over),
      ...unsentComments(thread, status),
      ...unsentAnswers(status.questions),
    );
    if (unsent) box.handBack(unsent, "What you wrote for the request was not sent.");
    graph.show(status.node);
    note.show(noteOf(status), () => h("p.notice", { role: "status" }, prose(noteOf(status))));
    const earlier = status.takebacks?.conflicts.filter((one) => one.run !== run.id) ?? [];
    conflicts.show(!pending && earlier.length > 0 && earlier, () => conflictsCard(earlier, thread));
    const leaving = recall(`leaving:${name}`, []);
    const passed = status.takebacks?.left.filter((one) => one.run !== run.id && !leaving.includes(one.run)) ?? [];
    left.show(!pending && passed.length > 0 && passed, () =>
      leftCard(passed, thread, () => {
        remember(`leaving:${name}`, [...new Set([...leaving, ...passed.map((one) => one.run)])]);
        render();
      }),
    );
    plan.show(status.presentation.carry_out && planModes && [run.id, planModes], () =>
      planCard(status.presentation.carry_out, planModes, box.start),
    );
    const effectsKey = status.effects.map((effect) => effect.id + effect.state).join();
    receipt.show(
      status.receipt && [status.receipt, run.state, status.presentation.layers, status.presentation.actions],
      () => receiptCard(status, thread),
    );
    effects.show(
      over &&
        effectsKey && [
          run.id,
          effectsKey,
          pending?.id,
          status.revert,
          status.inFlight.length,
          status.takebacks?.conflicts.map(({ redo }) => redo),
        ],
      () => effectsCard(status, thread),
    );
    request.show(pending?.kind === "approval" && [pending.id, status.presentation.stale], () =>
      approvalCard(pending, status.presentation, thread),
    );
    questions.show(open.length > 0 && open.map(({ id }) => id), () => open.map((one) => questionCard(one, thread)));
    const card = column.querySelector(".card.request");
    card?.hear?.(status);
    if (card !== reading) {
      if (reading) pin(true);
      if (document.activeElement === document.body)
        (card ?? scroller).focus({ preventScroll: true, focusVisible: Boolean(card) });
    }
  }

  async function refresh() {
    stale = true;
    if (loading) return;
    loading = true;
    while (stale && !closed) {
      stale = failed = false;
      await load().then(accept, refused);
      await new Promise((resolve) => setTimeout(resolve, REFRESH_GAP_MS));
    }
    loading = false;
  }

  /** A status lists the latest run's calls, but a chat or an editor keeps the jobs of earlier runs too. */
  async function load() {
    const found = await get(thread.path);
    const [inFlight, takebacks] = await Promise.all([
      found.owned ? get(`/in-flight?thread=${encodeURIComponent(found.thread)}`) : [],
      found.run && isOver(found) ? get(`${thread.path}/takebacks`) : null,
    ]);
    return { ...found, inFlight, takebacks };
  }

  function accept(found) {
    if (closed) return;
    if (found.thread !== name) return location.replace(threadLink(found.thread));
    if (found.last_event < (status?.last_event ?? 0)) return reopen(); // deleted, and made again under this name
    if (found.receipt && !status?.receipt) pin(true);
    status = found;
    const before = scroller.scrollTop;
    tell();
    render();
    followed += scroller.scrollTop - before;
  }

  function refused(error) {
    failed = true;
    tell();
    if (error.status === 404) {
      close();
      put(element, top.element, h("p.empty", prose(error.message)));
      top.hideControls();
    } else if (error.status === 500) note.show(error.message, () => h("p.notice", prose(error.message)));
  }

  /** An owner that dies or freezes writes no event, nor does a hand edit, so the list's poll is what finds that out. */
  function overview({ threads, modes, plan_modes }) {
    if (closed) return;
    top.explainModes(modes);
    if (planModes?.join() !== plan_modes.join()) {
      planModes = plan_modes;
      if (status) render();
    }
    const summary = threads.find((one) => one.thread === name);
    const known =
      status &&
      [status.run?.state, status.owned, status.last_event, Boolean(status.pending?.stale), status.mode].join();
    if (
      failed ||
      !summary ||
      summary.current_checks !== (status?.pending?.checks.filter(({ current }) => current).length ?? 0) ||
      summary.state === "stopping" ||
      known !== [summary.state, summary.owned, summary.last_event, summary.stale, summary.mode].join()
    )
      refresh();
    if (!document.hidden && status?.owned) log.pollOutput();
  }

  const unfollow = follow(name, {
    connected() {
      untold = untold.filter((event) => event.seq);
      log.dropDeltas();
      refresh();
    },
    lost: refresh,
    heard(events) {
      untold = untold.concat(events);
      tell();
      if (events.some((event) => event.seq)) refresh();
      if (events.some((event) => /^(run|request)_/.test(event.type))) changed();
    },
  });

  // Another tab may have commented, which writes no event.
  window.addEventListener("focus", refresh);

  function close() {
    closed = true;
    window.removeEventListener("focus", refresh);
    unfollow();
    growth.disconnect();
    flight.close();
  }

  refresh();
  return { element, overview, close, focus: () => scroller.focus({ focusVisible: false }) };
}
