// What ran in a draft and how it ended, and the project's required check.
import { action } from "./actions.js";
import { get, post } from "./api.js";
import { callOutput } from "./call.js";
import { askForText } from "./dialog.js";
import { fold, h, paged } from "./dom.js";
import { badge, oneLine, visible } from "./text.js";

const SHOWN_CHARS = 80;
const brief = (command) => h("code", oneLine(command.slice(0, SHOWN_CHARS)), command.length > SHOWN_CHARS && " …");

function row({ command, verdict, outcome, required, call }) {
  const words = [brief(command), required && badge("required"), h("span.dim", oneLine(verdict))];
  const head = h(call ? "summary.check" : "div.check", { "data-outcome": outcome }, h("span", words));
  return call
    ? fold("details", head, () => [command.length > SHOWN_CHARS && h("pre.output", visible(command)), callOutput(call)])
    : head;
}

const headline = (outcome, ...words) => h("p.check.headline", { "data-outcome": outcome }, h("span", words));

/** The failures in one line: those on these files, or else those on earlier ones. */
export function failureLine({ rows }, checks) {
  const all = rows.filter(({ outcome }) => outcome === "failed");
  const current = all.filter(({ call }) => checks.some((check) => check.call === call && check.current));
  const [failed, outcome, words] = current.length
    ? [current, "failed", "Failed:"]
    : [all, "not_run", "Failed on earlier files:"];
  const others = failed.length > 1 && h("span", `and ${failed.length - 1} more`);
  return headline(outcome, h("span", words), brief(failed[0].command), others);
}

/** `controls` stand beside the first line. */
export function checkList(evidence, ...controls) {
  const { rows, folded, folded_line } = evidence;
  const failures = rows.filter(({ outcome }) => outcome === "failed").length;
  return h(
    "div.checks",
    { role: "group", "aria-label": "Checks" },
    h("div.row", headline(evidence.outcome, oneLine(evidence.headline)), controls),
    paged(rows, row, Math.max(failures, 5)),
    folded.length > 0 && fold("details.looks", h("summary.check.dim", folded_line), () => paged(folded, row)),
  );
}

/** Asks for the command of the repository that `thread` works in, or else the server's. Then calls `changed`. */
export function checkButton(thread, changed) {
  const path = thread ? `/check?thread=${encodeURIComponent(thread)}` : "/check";
  return action("button.quiet", "Required check…", async () =>
    askForText({
      title: "The required check",
      about: "Interlock runs this in each draft of this repository before it asks you. Leave it empty for none.",
      label: "Command",
      value: (await get(path)).command ?? "",
      verb: "Save",
      use: (command) => post(path, { command }).then(changed),
    }),
  );
}

/** The one offer to keep the test command that the model used. */
export function checkOffer(question, command, thread, changed) {
  const keep = async () => {
    await post(`/check?thread=${encodeURIComponent(thread)}`, { command });
    offer.remove();
    await changed();
  };
  const offer = h(
    "div.row.padded.offer",
    h("span.grow", oneLine(question)),
    action("button", "Keep it", keep),
    h("button.quiet", { onclick: () => offer.remove() }, "No"),
  );
  return offer;
}
