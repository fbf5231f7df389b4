// The box for the next task, or for a message to a busy thread, and the messages that are not yet delivered.
import { action, warn } from "./actions.js";
import { withCardsReason } from "./choice.js";
import { h, isSubmit, put, SUBMIT_KEYS, slot } from "./dom.js";
import { attachments } from "./images.js";
import { toSend } from "./modes.js";
import { isOver } from "./states.js";
import { drafted, recall, remember } from "./storage.js";
import { badge, joined, oneLine } from "./text.js";

const PLACEHOLDERS = {
  reject: "Say what to do instead",
  answer: "Your answer",
  task: "The next task",
  queue: "The task for the next run",
};

/** The ways to send a text now, each with the request, run or message that it is about. The first is the usual one. */
function waysFor(status, chosen) {
  const { run, pending } = status;
  const question = pending?.kind === "question" ? pending : status.questions.find(({ state }) => state === "pending");
  const answer = question && { how: "answer", about: question.id, label: "Answer the question" };
  const rollback = (label) => ({ how: "rollback", about: run.id, label });
  const waits =
    chosen?.how === "edit" && status.inbox.some(({ id, state }) => id === chosen.about && state === "accepted");
  if (waits) return [{ how: "edit", about: chosen.about, label: "Change the waiting message" }];
  if (isOver(status)) {
    const meant = chosen?.how === "rollback" && chosen.about === run?.id;
    return [
      { how: "task", label: "Start the next run" },
      answer,
      (meant || pending) && rollback("Revert the last run, start anew"),
    ].filter(Boolean);
  }
  return [
    pending?.kind === "approval" && { how: "reject", about: pending.id, label: "Reject, with this reason" },
    question === pending && answer,
    { how: "steer", about: run.id, label: "Steer this run" },
    question !== pending && answer,
    status.inFlight.some(({ tool, background }) => !background && ["shell", "sub_agent"].includes(tool)) && {
      how: "now",
      about: run.id,
      label: "Steer now, and move the command to the background",
    },
    { how: "queue", label: "Queue for the next run" },
    { how: "interrupt", about: run.id, label: "Stop, keep the changes, start anew" },
    rollback("Stop, revert the changes, start anew"),
  ].filter(Boolean);
}

/** Why a text will not do what it was begun for, or null. `refuses` if sending it now could hit the wrong thing. */
function lapse(chosen, way, { run }) {
  if (!chosen?.about || (chosen.how === way.how && chosen.about === way.about)) return null;
  const now =
    way.how === "task" ? "Sending this starts a new run." : `Sending this steers “${oneLine(run.task.slice(0, 80))}”.`;
  if (chosen.how === "edit")
    return { text: `The message that you were changing no longer waits. ${now}`, refuses: true };
  if (chosen.run !== run?.id) {
    const reverts = chosen.how === "rollback" ? " It reverts nothing." : "";
    return { text: `The run that you began to write this for is over. ${now}${reverts}`, refuses: true };
  }
  return { text: `What you began to write this for is over. ${now}` };
}

export function composer(thread) {
  const inbox = slot();
  const field = drafted(h("textarea", { rows: 1, "aria-label": "Message" }), `message:${thread.name}`);
  const images = attachments(field, `message:${thread.name}`);
  const picker = h("select", {
    "aria-label": "How to send it",
    hidden: true,
    onchange: () => choose(ways[picker.selectedIndex]),
  });
  const hint = h("p.notice.hint", { role: "status" });
  let chosen = recall(`how:${thread.name}`);
  let [status, ways, way] = [null, [], null];
  /** The ids of the messages that this page has seen waiting. */
  const waited = new Set();
  const asideKey = `aside:${thread.name}`;

  function choose(picked) {
    chosen = picked && { run: thread.run(), ...picked };
    remember(`how:${thread.name}`, chosen);
    if (status) show(status);
  }

  // A text keeps the meaning that it had when it was begun, whatever request arrives meanwhile.
  field.addEventListener("input", () => {
    if (field.value && !chosen && way) choose({ ...way, usual: true });
    else if (!field.value && chosen?.usual) choose(null);
  });

  /** Puts a text in the box, after what is there. */
  function keep(text) {
    field.value = joined(field.value, text);
    field.dispatchEvent(new Event("input"));
    field.focus();
  }

  /** Returns a text that was not delivered. It decides no request unless the person chooses that. */
  function handBack(text, why) {
    if (!chosen) choose({ how: "task", usual: true });
    keep(text);
    warn(`${why} It is in the message box.`);
  }

  /** Takes a text that has been sent out of the box. */
  function clear(text) {
    field.sent(text);
    choose(field.value ? { how: "task", usual: true } : null);
  }

  /** Gives `decide` the box's text if that was written for this request, so that the request's own buttons send it. */
  async function withNote(request, decide) {
    const note = way?.about === request ? field.value : "";
    await decide(note);
    if (note) clear(note);
  }

  async function start(text, shown = status.mode) {
    const [run, mode] = [thread.run(), toSend(shown)];
    try {
      await thread.send("/runs", { task: text, thread: thread.name, run, mode, images: await images.upload() });
      images.sent();
    } catch (error) {
      if (error.status !== 409 || !status.owned || images.any()) throw error;
      // A chat or an editor has the thread open, and starts the run itself.
      if (mode) await thread.control("configure", { run, mode });
      await message(text, { mode: "reject", run });
    }
  }

  async function message(text, how) {
    const now = await thread.send(`${thread.path}/send`, { text, ...how });
    field.sent(text);
    const last = now.inbox.at(-1);
    if (last?.state === "accepted") waited.add(last.id);
    // With no owner the message is only recorded, and the person who wrote it expects it to be acted on.
    const undriven = !now.owned && isOver(now) && !now.pending;
    if (undriven && now.inbox.some(({ state }) => state === "accepted"))
      await thread.control("resume", { run: now.run?.id });
  }

  async function deliver(text, { how, about }) {
    if (how === "task") return start(text);
    if (how === "edit") return thread.send(`${thread.path}/messages/${about}/edit`, { text });
    if (images.any())
      throw new Error("Images go only with a new task. Send this once the run has ended, or remove them.");
    if (how === "reject") await thread.saveComments();
    if (how === "reject")
      return withCardsReason(thread, (typed) =>
        thread.send(`/requests/${about}/reject`, { reason: joined(typed, text) }),
      );
    if (how === "answer") return thread.send(`/requests/${about}/answer`, { text });
    return message(text, how === "now" ? { mode: "steer", now: true, run: about } : { mode: how, run: about });
  }

  const button = action(
    "button.primary",
    "Send",
    async () => {
      const text = field.value;
      if (!text.trim()) return field.focus();
      const lapsed = lapse(chosen, way, status);
      if (lapsed?.refuses && !chosen.told) {
        choose({ ...chosen, told: true });
        throw new Error(`Nothing was sent. ${lapsed.text}`);
      }
      thread.follow();
      await deliver(text, way).catch((error) => {
        if (error.status === 409 && chosen) choose({ ...chosen, told: true });
        throw error;
      });
      clear(text);
    },
    { disabled: true },
  );

  function waiting({ id, text, mode }, decision, editing) {
    const withdraw = () => thread.send(`${thread.path}/messages/${id}/withdraw`);
    // Once it is withdrawn, the box is the only place for its text.
    const instead = (work) => async () => {
      await withdraw();
      await work().catch((error) => {
        keep(text);
        throw error;
      });
    };
    // The message stays in its place while it is changed. What the box held comes back afterwards.
    function edit() {
      const aside = recall(asideKey);
      if (field.value) remember(asideKey, { text: joined(aside?.text, field.value), chosen });
      field.value = text;
      choose({ how: "edit", about: id });
      keep("");
    }
    if (editing)
      return h(
        "div.strip.message",
        badge("accepted", mode),
        h("span.grow", oneLine(text.slice(0, 300))),
        editing === id && action("button.quiet", "Leave it as it was", () => clear(field.value)),
      );
    return h(
      "div.strip.message",
      badge("accepted", mode),
      h("span.grow", oneLine(text.slice(0, 300))),
      h("span.dim", "not yet delivered"),
      decision?.how === "task" &&
        action(
          "button",
          "Start now",
          instead(() => start(text)),
        ),
      mode === "steer" &&
        decision?.about &&
        action(
          "button",
          decision.how === "reject" ? "Reject with this" : "Answer with this",
          instead(async () => deliver(text, decision)),
        ),
      action("button.quiet", "Edit", edit),
      action("button.quiet", "Withdraw", withdraw),
    );
  }

  function show(now) {
    status = now;
    ways = waysFor(status, chosen);
    const still = chosen && ways.find(({ how, about }) => how === chosen.how && about === chosen.about);
    way = still || (chosen && ways.find(({ how }) => ["task", "steer"].includes(how))) || ways[0];
    const labels = ways.map(({ label }) => label);
    if ([...picker.options].map(({ text }) => text).join() !== labels.join())
      put(
        picker,
        ways.map(({ how, label }) => h("option", { value: how }, label)),
      );
    if (picker.value !== way.how) picker.value = way.how;
    picker.hidden = ways.length === 1;
    button.disabled = false;
    images.button.hidden = !isOver(status);
    field.placeholder =
      way.how === "task" && status.pending
        ? "The next task (undecided changes are kept)"
        : (PLACEHOLDERS[way.how] ?? "Steer the run, or queue a task");

    const decision = ["reject", "answer"].includes(ways[0].how) && ways[0];
    const [lapsed, aside] = [lapse(chosen, way, status), recall(asideKey)];
    if (aside && !field.value && way.how !== "edit") {
      remember(asideKey, null);
      field.value = aside.text;
      choose(aside.chosen);
      return keep("");
    }
    if (lapsed && !field.value) return choose(null);
    if (lapsed) hint.textContent = lapsed.text;
    else if (way.how === "edit")
      hint.textContent = `Send changes the waiting message, in its place.${aside ? " What you had typed comes back then." : ""}`;
    else if (way.how === "rollback" && isOver(status))
      hint.textContent = "The run has ended. Sending this still reverts it first.";
    else
      hint.textContent =
        decision && way.how === "steer"
          ? `This would wait until the request is decided. To decide it with this text, choose “${decision.label}”.`
          : "";

    const accepted = status.inbox.filter(({ state }) => state === "accepted");
    const usable = decision || (isOver(status) && ways[0]) || null;
    const editing = way.how === "edit" && way.about;
    inbox.show([accepted, usable, editing], () => accepted.map((one) => waiting(one, usable, editing)));
    for (const { id } of accepted) waited.add(id);
    const returned = status.inbox.filter(({ id, handed_back }) => handed_back && waited.delete(id));
    if (returned.length)
      handBack(joined(...returned.map(({ text }) => text)), "Your steer had not reached the run that was rolled back.");
  }

  const box = h(
    "div.composer",
    { onkeydown: (event) => isSubmit(event) && button.click() },
    images.list,
    field,
    h("div.row", images.button, picker, h("kbd", SUBMIT_KEYS), button),
  );
  return { element: h("div", inbox, hint, box), show, keep, handBack, withNote, start };
}
