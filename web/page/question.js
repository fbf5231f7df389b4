// A question of the agent's.
import { action, brieflyDisabled } from "./actions.js";
import { h, isSubmit } from "./dom.js";
import { drafted } from "./storage.js";
import { prose } from "./text.js";

export function questionCard({ id, text, options }, thread) {
  const placeholder = options.length ? "Or answer in your own words" : "Your answer";
  const field = drafted(h("textarea.grow", { rows: 1, "aria-label": "Answer", placeholder }), id);

  async function answer(given) {
    if (!given.trim()) return field.focus();
    await thread.send(`/requests/${id}/answer`, { text: given });
    field.sent();
  }

  const button = action("button.primary", "Answer", () => answer(field.value));
  field.addEventListener("keydown", (event) => isSubmit(event) && button.click());
  return h(
    "div.card.request.question",
    { tabindex: -1, role: "group", "aria-label": "Question" },
    h("div.card-head", h("h2", prose(text))),
    options.length > 0 &&
      h(
        "div.options",
        options.map((option) => brieflyDisabled(action("button", prose(option), () => answer(option)))),
      ),
    h("div.card-foot", field, button),
  );
}
