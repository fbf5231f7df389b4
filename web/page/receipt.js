// A stop's four layers. Each is lit by a fact in the receipt, and never by the press of a button.
import { action, warn } from "./actions.js";
import { h } from "./dom.js";
import { isOver } from "./states.js";
import { counted, duration, oneLine } from "./text.js";

const SILENT_OWNER_MS = 10e3;

/** The stop will not be confirmed by waiting a moment: something survives, or no owner acts on it. */
export function isStuck(status) {
  const { survivors, stop_requested_at, dispatch_closed_at } = status.receipt;
  const silent = !stop_requested_at && Date.now() - Date.parse(dispatch_closed_at) > SILENT_OWNER_MS;
  return !isOver(status) && (survivors.length > 0 || !status.owned || silent);
}

function inFlight({ dispatch_closed_at, stop_requested_at, stop_confirmed_at, survivors, abandoned }) {
  if (stop_confirmed_at) return ["confirmed", `Confirmed gone after ${duration(Date.parse(stop_confirmed_at) - Date.parse(dispatch_closed_at))}`];
  if (abandoned || survivors.length) return ["unconfirmed", "NOT confirmed stopped"];
  return ["pending", stop_requested_at ? "Told to stop; waiting to see it gone" : "No owner has acted yet"];
}

function effectWords(effects) {
  const undecided = effects.filter(({ state }) => state === "undecided").length;
  return undecided ? `${counted(undecided, "effect")} to review` : effects.length ? `${counted(effects.length, "effect")}, listed below` : "None were seen";
}

export function receiptCard(status, thread) {
  const { receipt, run, effects } = status;
  const final = isOver(status) && Boolean(receipt.stop_confirmed_at);
  const late = receipt.late_results ? `${receipt.late_results} refused, and kept as evidence` : "None";
  const layers = [
    ["New work", "confirmed", "Closed; nothing more can start"],
    ["In flight", ...inFlight(receipt)],
    ["Late results", final ? "confirmed" : "pending", final ? late : `${late} so far`],
    ["Effects", final ? "confirmed" : "pending", final ? effectWords(effects) : isOver(status) ? "May be incomplete" : "Not final until the stop is confirmed"],
  ];
  const stuck = isStuck(status);
  const unfinished = isOver(status) ? "The stop was never confirmed" : stuck ? "The stop is not confirmed" : "Stopping…";
  const cancel = (body) => async () => {
    const now = await thread.send(`${thread.path}/cancel`, body);
    if (!isOver(now)) warn(now.note ?? "The stop is still not confirmed.");
  };
  const limits = [
    receipt.survivors.map((survivor) => h("p.failure", `Still running: ${oneLine(survivor)}`)),
    receipt.notes.map((note) => h("p.dim", oneLine(note))),
    receipt.not_covered.length > 0 && h("p.dim", `Not covered: ${oneLine(receipt.not_covered.join(", "))}`),
    stuck && h("p.dim", "Abandoning closes the run without a confirmation. It stops nothing, so its work may go on."),
  ];
  return h(
    "div.card.receipt",
    { role: "group", "aria-label": "Receipt" },
    h("div.card-head", h("h2", final ? (run.cause?.short ?? "Stopped") : unfinished)),
    h("ol.layers", layers.map(([name, state, words], index) =>
      h("li", { "data-state": state }, h("span.lamp", { "aria-hidden": "true" }, state === "confirmed" ? "✓" : `${index + 1}`), h("strong", name), h("span", words)),
    )),
    h("div.limits", limits),
    stuck && h("div.card-foot", action("button", "Try again", cancel({})), action("button.quiet", "Abandon it unconfirmed", cancel({ abandon: true }))),
  );
}
