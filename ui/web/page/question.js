// A question of the agent's.
import { action, brieflyDisabled } from "./actions.js";
import { h, isSubmit } from "./dom.js";
import { drafted, recall, remember } from "./storage.js";
import { joined, prose } from "./text.js";

const answering = new Set();

/** Takes out what was typed for questions that were answered elsewhere, or withdrawn. */
export function unsentAnswers(questions) {
  const closed = questions.filter(({ id, state }) => state !== "pending" && !answering.has(id));
  return closed.map(({ id }) => {
    const typed = recall(`draft:${id}`);
    if (typed) remember(`draft:${id}`, null);
    return typed;
  });
}

export function questionCard({ id, text, options }, thread) {
  const placeholder = options.length ? "Add a note, or answer in your own words" : "Your answer";
  const field = drafted(h("textarea.grow", { rows: 1, "aria-label": "Answer", placeholder }), id);

  const answer = (option) =>
    thread.withNote(id, async (note) => {
      const typed = field.value;
      const given = joined(option, typed, note);
      if (!given) return field.focus();
      answering.add(id);
      await thread.send(`/requests/${id}/answer`, { text: given }).finally(() => answering.delete(id));
      field.sent(typed);
    });

  const button = action("button.primary", "Answer", () => answer());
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
