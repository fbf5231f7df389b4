// The box for the next task, or for a message to a busy thread, and the messages that are not yet delivered.
import { action, warn } from "./actions.js";
import { get } from "./api.js";
import { h, isSubmit, put, SUBMIT_KEYS, slot } from "./dom.js";
import { attachments } from "./images.js";
import { isOver } from "./states.js";
import { drafted, recall, remember } from "./storage.js";
import { badge, oneLine } from "./text.js";

const PLACEHOLDERS = {
  reject: "Say what to do instead",
  answer: "Your answer",
  task: "The next task",
  queue: "The task for the next run",
};

/** The ways to send a text now, each with the request or run that it is about. The first is the usual one. */
function waysFor(status, chosen) {
  const { run, pending } = status;
  const question = pending?.kind === "question" ? pending : status.questions.find(({ state }) => state === "pending");
  const answer = question && { how: "answer", about: question.id, label: "Answer the question" };
  const rollback = (label) => ({ how: "rollback", about: run.id, label });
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
    { how: "steer", label: "Steer this run" },
    question !== pending && answer,
    status.inFlight.some(({ tool, background }) => !background && ["shell", "sub_agent"].includes(tool)) && {
      how: "now",
      label: "Steer now, and move the command to the background",
    },
    { how: "queue", label: "Queue for the next run" },
    { how: "interrupt", about: run.id, label: "Stop, keep the changes, start anew" },
    rollback("Stop, revert the changes, start anew"),
  ].filter(Boolean);
}

export function composer(thread, sent) {
  const inbox = slot();
  const field = drafted(h("textarea", { rows: 1, "aria-label": "Message" }), `message:${thread.name}`);
  const images = attachments(field);
  const picker = h("select", {
    "aria-label": "How to send it",
    hidden: true,
    onchange: () => choose(ways[picker.selectedIndex]),
  });
  const hint = h("p.notice.hint", { role: "status" });
  let chosen = recall(`how:${thread.name}`);
  let [status, ways, way] = [null, [], null];

  function choose(picked) {
    chosen = picked;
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
    field.value = [field.value, text].filter(Boolean).join("\n\n");
    field.dispatchEvent(new Event("input"));
    field.focus();
  }

  async function start(text) {
    try {
      await thread.send("/runs", { task: text, thread: thread.name, images: await images.upload() });
      images.sent();
    } catch (error) {
      if (error.status !== 409 || !status.owned || images.any()) throw error;
      await message(text, { mode: "reject" }); // a chat or an editor has the thread open, and starts the run itself
    }
  }

  async function message(text, how) {
    const now = await thread.send(`${thread.path}/send`, { text, ...how });
    field.sent(text);
    // With no owner the message is only recorded, and the person who wrote it expects it to be acted on.
    const undriven = !now.owned && isOver(now) && !now.pending;
    if (undriven && now.inbox.some(({ state }) => state === "accepted")) await thread.send(`${thread.path}/resume`);
  }

  /** The run ended by itself while the rollback was being written. */
  async function undoAndStart(text, run) {
    const { undo } = await get(`${thread.path}/takebacks`);
    if (undo?.run === run) await thread.send(`${thread.path}/undo`, { run });
    await start(text);
    if (undo?.run !== run) warn("The run had ended, and left nothing to revert. The new run has started.");
  }

  function deliver(text, { how, about }) {
    if (how === "task") return start(text);
    if (how === "rollback" && isOver(status) && !status.pending) return undoAndStart(text, about);
    if (images.any())
      throw new Error("Images go only with a new task. Send this once the run has ended, or remove them.");
    if (how === "reject") return thread.send(`/requests/${about}/reject`, { reason: text });
    if (how === "answer") return thread.send(`/requests/${about}/answer`, { text });
    return message(text, how === "now" ? { mode: "steer", now: true } : { mode: how, run: about });
  }

  const button = action(
    "button.primary",
    "Send",
    async () => {
      const text = field.value;
      if (!text.trim()) return field.focus();
      sent();
      await deliver(text, way);
      field.sent(text);
      choose(null);
    },
    { disabled: true },
  );

  function waiting({ id, text, mode }, decision) {
    const withdraw = () => thread.send(`${thread.path}/messages/${id}/withdraw`);
    // Once it is withdrawn, the box is the only place for its text.
    const instead = (work) => async () => {
      await withdraw();
      await work().catch((error) => {
        keep(text);
        throw error;
      });
    };
    async function edit() {
      await withdraw();
      if (mode === "queue" && !field.value) choose({ how: "queue" });
      keep(text);
    }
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
    way = still || (chosen && ways.find(({ about }) => !about)) || ways[0];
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
    if (chosen?.about && !still && !field.value) return choose(null);
    if (chosen?.about && !still)
      hint.textContent =
        chosen.how === "rollback"
          ? "The run that you meant to revert is no longer the latest. Sending this reverts nothing."
          : "What you began to write this for is over. It will be sent as an ordinary message.";
    else if (way.how === "rollback" && isOver(status))
      hint.textContent = "The run has ended. Sending this still reverts it first.";
    else
      hint.textContent =
        decision && way.how === "steer"
          ? `This would wait until the request is decided. To decide it with this text, choose “${decision.label}”.`
          : "";

    const accepted = status.inbox.filter(({ state }) => state === "accepted");
    const usable = decision || (isOver(status) && ways[0]) || null;
    inbox.show([accepted.map(({ id }) => id), usable], () => accepted.map((one) => waiting(one, usable)));
  }

  const box = h(
    "div.composer",
    { onkeydown: (event) => isSubmit(event) && button.click() },
    images.list,
    field,
    h("div.row", images.button, picker, h("kbd", SUBMIT_KEYS), button),
  );
  return { element: h("div", inbox, hint, box), show, keep, start };
}
