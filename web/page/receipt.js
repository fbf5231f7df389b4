// A stop's four layers. Each is lit by a fact in the receipt, and never by the press of a button.
import { action } from "./actions.js";
import { h } from "./dom.js";
import { isOver } from "./states.js";
import { counted, duration, oneLine } from "./text.js";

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
    ["Effects", final ? "confirmed" : "pending", final ? effectWords(effects) : "Not final until the stop is confirmed"],
  ];
  const stuck = !isOver(status) && (receipt.survivors.length > 0 || !status.owned);
  const cancel = (body) => () => thread.send(`${thread.path}/cancel`, body);
  const limits = [
    receipt.survivors.map((survivor) => h("p.failure", `Still running: ${oneLine(survivor)}`)),
    receipt.notes.map((note) => h("p.dim", oneLine(note))),
    receipt.not_covered.length > 0 && h("p.dim", `Not covered: ${oneLine(receipt.not_covered.join(", "))}`),
  ];
  return h(
    "div.card.receipt",
    { role: "group", "aria-label": "Receipt" },
    h("div.card-head", h("h2", final ? (run.cause?.short ?? "Stopped") : isOver(status) ? "The stop was never confirmed" : "Stopping…")),
    h("ol.layers", layers.map(([name, state, words], index) =>
      h("li", { "data-state": state }, h("span.lamp", { "aria-hidden": "true" }, state === "confirmed" ? "✓" : `${index + 1}`), h("strong", name), h("span", words)),
    )),
    h("div.limits", limits),
    stuck && h("div.card-foot", action("button", "Try again", cancel({})), action("button.quiet", "Abandon it unconfirmed", cancel({ abandon: true }))),
  );
}
