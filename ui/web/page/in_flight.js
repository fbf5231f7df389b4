// Calls in flight and jobs, each of which can be interrupted alone.
import { action, warn } from "./actions.js";
import { subject } from "./call.js";
import { h, isSubmit, SUBMIT_KEYS, slot } from "./dom.js";
import { drafted } from "./storage.js";
import { badge, duration, oneLine } from "./text.js";

const MOVABLE = ["shell", "sub_agent"];
const title = (call) => oneLine(subject(call).slice(0, 300));

/** If the call ends first, the reason moves to the message box. */
function interruptDialog(call, thread, keep) {
  const reason = drafted(
    h("textarea", { rows: 3, "aria-label": "Reason", placeholder: "Optional. The model is told.", autofocus: true }),
    call.id,
  );
  const interrupt = action("button.danger", "Interrupt", async () => {
    dialog.close();
    await thread
      .send(`/calls/${call.id}/stop`, { reason: reason.value })
      .catch((error) => (error.status === 409 ? ended() : Promise.reject(error)));
    reason.sent();
  });
  function ended() {
    dialog.close();
    warn(
      `The call ended before it could be interrupted.${reason.value ? " What you wrote is in the message box." : ""}`,
    );
    keep(reason.value);
    reason.sent();
  }
  const dialog = h(
    "dialog",
    {
      "aria-labelledby": "why",
      onclose: () => dialog.remove(),
      onkeydown: (event) => isSubmit(event) && interrupt.click(),
    },
    h("h2", { id: "why" }, "Why interrupt?"),
    h("pre.command", title(call) || oneLine(call.tool)),
    h("p.dim", "Only this call ends. The run goes on."),
    reason,
    h("div.row", h("kbd", SUBMIT_KEYS), h("button", { onclick: () => dialog.close() }, "Let it run"), interrupt),
  );
  document.body.append(dialog);
  dialog.showModal();
  return (inFlight) => dialog.open && !inFlight.some(({ id }) => id === call.id) && ended();
}

export function inFlightList(thread, keep) {
  let tellDialog = null;
  const element = slot();

  function tick() {
    for (const clock of element.querySelectorAll("time[datetime]")) {
      clock.textContent = duration(Math.max(1000, Date.now() - Date.parse(clock.dateTime)));
    }
  }

  function row(call) {
    const move = () => thread.send(`/calls/${call.id}/background`);
    return h(
      "div.strip.flight",
      badge("running", call.background ? "job" : oneLine(call.tool)),
      h("code.grow", title(call)),
      h("time.dim", { datetime: call.started_at }),
      !call.background && MOVABLE.includes(call.tool) && action("button.quiet", "Background", move),
      h(
        "button",
        { "aria-haspopup": "dialog", onclick: () => (tellDialog = interruptDialog(call, thread, keep)) },
        "Interrupt…",
      ),
    );
  }

  function show(status) {
    const inFlight = status.run?.state === "stopping" ? [] : status.inFlight.filter((call) => call.tool !== "ask_user");
    element.show(
      inFlight.map((call) => [call.id, call.background]),
      () => inFlight.map(row),
    );
    tick();
    tellDialog?.(inFlight);
  }

  const ticking = setInterval(tick, 1000);
  function close() {
    clearInterval(ticking);
    document.querySelector("dialog")?.close();
  }
  return { element, show, close };
}
