// One modal dialog at a time.
import { action, brieflyDisabled } from "./actions.js";
import { h, put } from "./dom.js";
import { prose } from "./text.js";

export function open(title, ...content) {
  document.querySelector("dialog")?.close();
  const dialog = h("dialog.wide", { "aria-label": title, onclose: () => dialog.remove() }, h("h2", title), content);
  document.body.append(dialog);
  dialog.showModal();
}

const close = () => document.querySelector("dialog[open]")?.close();
export const dismiss = (label) => h("button", { onclick: close, autofocus: true }, label);

/** The dialog closes first, so that a refusal is not hidden behind it. */
export const confirm = (name, label, work) =>
  brieflyDisabled(
    action(name, label, () => {
      close();
      return work();
    }),
  );

export const ask = (title, content, label, work) =>
  open(title, content, h("div.row", dismiss("Cancel"), confirm("button.danger", label, work)));

/** Asks for one line of text, and gives it to `use`. If that is refused, the dialog stays, and says why. */
export function askForText({ title, about, label, value, verb, use }) {
  const field = h("input", { type: "text", "aria-label": label, placeholder: label, value, autofocus: true });
  const refusal = h("p.failure", { role: "alert" });
  const button = action("button.primary", verb, () =>
    use(field.value.trim()).then(close, (error) => put(refusal, prose(error.message))),
  );
  field.addEventListener("keydown", ({ key, isComposing }) => key === "Enter" && !isComposing && button.click());
  open(title, h("p.dim", about), field, refusal, h("div.row", dismiss("Cancel"), button));
  field.select();
}
