// Buttons that send a control: one press sends it once, and a refusal is shown in the server's words.
import { h } from "./dom.js";
import { prose } from "./text.js";

export const alerts = h("div.alerts", { role: "alert" });

export function warn(text) {
  const dismiss = h("button.quiet", { "aria-label": "Dismiss", onclick: () => alerts.replaceChildren() }, "×");
  alerts.replaceChildren(h("div.alert", h("span", prose(text)), dismiss));
}

/** `aria-disabled` and not `disabled`, which would drop the keyboard's focus. */
export function action(name, label, work, attributes = {}) {
  const button = h(name, { type: "button", ...attributes }, label);
  button.addEventListener("click", async (event) => {
    // The second click of a double click may land on a button that has just taken this place, as Resume does Stop's.
    if (button.ariaDisabled === "true" || event.detail > 1) return;
    button.ariaDisabled = "true";
    alerts.replaceChildren();
    try {
      await work();
    } catch (error) {
      warn(error.message);
    }
    button.ariaDisabled = null;
  });
  return button;
}

/** A click that was aimed at one request must not decide another that has only just taken its place. */
export function brieflyDisabled(button) {
  button.ariaDisabled = "true";
  setTimeout(() => (button.ariaDisabled = null), 500);
  return button;
}
