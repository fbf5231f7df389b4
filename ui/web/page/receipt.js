// A stop's four layers. Each is lit by a fact in the receipt, and never by the press of a button.
import { action, warn } from "./actions.js";
import { h } from "./dom.js";
import { isOver } from "./states.js";
import { oneLine } from "./text.js";

export function receiptCard(status, thread) {
  const { receipt, run, presentation } = status;
  const final = presentation.layers.every(({ state }) => state === "confirmed");
  const stuck = presentation.actions.includes("abandon");
  const unfinished = isOver(status)
    ? "The stop was never confirmed"
    : stuck
      ? "The stop is not confirmed"
      : "Stopping…";
  const cancel = (body) => async () => {
    const now = await thread.control("cancel", { run: run.id, ...body });
    if (!isOver(now)) warn(now.presentation.note ?? "The stop is still not confirmed.");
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
    h(
      "ol.layers",
      presentation.layers.map(({ name, state, text }, index) =>
        h(
          "li",
          { "data-state": state },
          h("span.lamp", { "aria-hidden": "true" }, state === "confirmed" ? "✓" : `${index + 1}`),
          h("strong", name),
          h("span", text),
        ),
      ),
    ),
    h("div.limits", limits),
    stuck &&
      h(
        "div.card-foot",
        action("button", "Try again", cancel({})),
        action("button.quiet", "Abandon it unconfirmed", cancel({ abandon: true })),
      ),
  );
}
