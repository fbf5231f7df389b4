// A thread's name and state, and the controls for its run.
import { action, brieflyDisabled, warn } from "./actions.js";
import { h, slot } from "./dom.js";
import { modePicker } from "./modes.js";
import { takeBack } from "./rewind.js";
import { listButton } from "./sidebar.js";
import { badge, dollars, oneLine } from "./text.js";

export function header(thread, graphToggle) {
  const [state, where, heading] = [slot("span"), slot("span"), h("h1", oneLine(thread.name))];
  const open = h("div.grants", { hidden: true });
  let shown;
  /** It acts on the run that was shown when the press began. */
  function control(name, label, verb, title, answered) {
    let pressed = null;
    function send() {
      const run = pressed ?? thread.run();
      pressed = null;
      return thread.control(verb, { run }).then(answered);
    }
    const [onpointerdown, onkeydown] = [() => (pressed = thread.run()), () => (pressed = null)];
    return action(name, label, send, { title, hidden: true, onpointerdown, onkeydown });
  }
  const back = (label) =>
    action("button", label, () => takeBack(label, thread, shown.takebacks[label.toLowerCase()]), { hidden: true });
  const [undo, redo] = [back("Undo"), back("Redo")];
  const pause = control("button", "Pause", "pause", "Let the running call finish, then pause the run");
  const resume = control("button", "Resume", "resume", "Go on with the latest run's task");
  const stop = control(
    "button.danger.stop-run",
    "Stop",
    "cancel",
    "Stop the run and its jobs, then review what changed",
  );
  const giveUp = control(
    "button",
    "Give up the revert",
    "cancel",
    "Possible until it has begun",
    ({ note }) => note && warn(note),
  );
  const mode = modePicker(async (wanted) => {
    const now = await thread.control("configure", { mode: wanted }).catch((error) => ({ note: error.message }));
    if (now.note && now.note !== shown.note) warn(now.note);
  });
  const controls = h("div.controls", mode, undo, redo, giveUp, pause, resume, stop, graphToggle);

  function show(status) {
    if (!pause.hidden && shown.run.id !== status.run?.id) brieflyDisabled(pause);
    shown = status;
    const now = status.run?.state ?? "new";
    const allows = (name) => status.presentation.actions.includes(name);
    const folder = status.workspace.split("/").pop() || "/";
    state.show(now, () => badge(now));
    const cost = status.cost_usd != null && `${dollars(status.cost_usd)} so far`;
    where.show([status.workspace, status.model, cost], () =>
      h(
        "span",
        { title: oneLine(status.workspace) },
        oneLine([status.title && thread.name, folder, status.model, cost].filter(Boolean).join(" · ")),
      ),
    );
    const { network, repository, thread: own } = status.grants;
    const granted = [...(network ? ["the whole network"] : []), ...new Set([...repository, ...own])];
    open.hidden = !granted.length;
    open.textContent = open.title = granted.length ? oneLine(`Open to commands: ${granted.join(", ")}`) : "";
    heading.textContent = heading.title = oneLine(status.title || thread.name);
    mode.show(status.mode);
    for (const [button, verb, does] of [
      [undo, "undo", "Revert the run"],
      [redo, "redo", "Take back the revert of the run"],
    ]) {
      const touched = allows(verb) && status.inFlight.length === 0 && status.takebacks?.[verb];
      button.hidden = !touched;
      button.title = touched ? `${does} “${oneLine(touched.task)}”` : "";
    }
    giveUp.hidden = !allows("give_up");
    pause.hidden = !allows("pause");
    resume.hidden = !allows("resume");
    stop.hidden = !allows("cancel");
  }

  const title = h(
    "div.title",
    h("div.row", heading, h("span.run-state", { role: "status" }, state)),
    h("div.where", where),
    open,
  );
  return {
    element: h("header.top", listButton(), title, controls),
    show,
    explainModes: (meanings) => shown && mode.show(shown.mode, meanings),
    hideControls: () => (controls.hidden = true),
  };
}
