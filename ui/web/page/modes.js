// The picker for what runs unasked.
import { h, put } from "./dom.js";

const NAMES = { ask: "Ask", draft: "Draft", edits: "Accept edits", plan: "Plan", all: "ALL UNASKED" };

/** The mode that a task names. `all` comes from the server's flag, and cannot be asked for. */
export const toSend = (mode) => (mode === "all" ? null : mode);

/** `all` is shown while it holds, but only a flag can give it. */
export function modePicker(onchange) {
  const select = h("select.mode", { "aria-label": "Mode", onchange: () => onchange(select.value) });
  let meanings = {};
  select.show = (mode, given = meanings, offersAll = mode === "all") => {
    meanings = given;
    const modes = Object.keys(NAMES).filter((one) => one !== "all" || offersAll);
    if (select.length !== modes.length)
      put(
        select,
        modes.map((value) => h("option", { value }, NAMES[value])),
      );
    if (select.dataset.mode !== mode || select.value !== mode) select.value = select.dataset.mode = mode;
    select.title = meanings[mode] ? `Mode: ${meanings[mode]}` : "Mode";
  };
  return select;
}
