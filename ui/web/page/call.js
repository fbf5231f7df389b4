// One call: in full, as an approval shows it, and as a row of the conversation.
import { action } from "./actions.js";
import { get } from "./api.js";
import { diffView } from "./diff.js";
import { fold, h, put, saveAs } from "./dom.js";
import { highlighted } from "./syntax.js";
import { badge, oneLine, output, prose, visible } from "./text.js";

const EDITS = ["edit_file", "write_file", "delete_file", "apply_patch"];
const PATCHED_PATH = /^\*\*\* (?:(?:Add|Delete|Update) File|Move to):(.*)/gm;
const OUTPUT_CHARS = 20_000;
const WHOLE_BYTES = 2 << 20;
const ALL_BYTES = 64 << 20;

export const isEdit = ({ tool }) => EDITS.includes(tool);

const patchedPaths = (patch) => [...patch.matchAll(PATCHED_PATH)].map((found) => found[1].trim()).join(", ");

export const subject = ({ tool, args }) =>
  ["command", "pattern", "path", "question", "task", "job", "id", "glob", "summary"]
    .map((key) => args[key])
    .find((value) => typeof value === "string") ??
  (tool === "apply_patch" && typeof args.input === "string" ? patchedPaths(args.input) : "");

/** All that a call would do. An edit's diff stands for its arguments. */
export function callContent({ tool, args, note }, diff, review) {
  const isCommand = tool === "shell" && typeof args.command === "string";
  const listed = Object.entries(args).filter(
    ([name]) => !(isCommand && ["command", "escalate"].includes(name)) && !(diff && EDITS.includes(tool)),
  );
  const value = (given) => visible(typeof given === "string" ? given : JSON.stringify(given, null, 2));
  return [
    isCommand && h("pre.command", highlighted(args.command, "command")),
    isCommand &&
      args.escalate &&
      h("p.notice.padded.escalation", "The model's reason for running it unconfined: ", value(args.escalate)),
    listed.length > 0 &&
      h(
        "dl.arguments",
        listed.map(([name, given]) => [h("dt", oneLine(name)), h("dd", value(given))]),
      ),
    note && h("pre.note", output(note)),
    diff && diffView(diff, args.path, review),
  ];
}

/** What a command printed, scrolled to its end, where a failure is summed up. */
export function callOutput(call) {
  const element = h("pre.output", { tabindex: 0, "aria-label": "Output" }, "Loading…");
  get(`/calls/${call}?output=${WHOLE_BYTES}`)
    .then(
      (found) => found.output || found.result || "It printed nothing.",
      (error) => error.message,
    )
    .then((text) => (put(element, output(text)).scrollTop = element.scrollHeight));
  return element;
}

export function callRow({ call, agent }) {
  const [summary, body] = [h("summary"), h("div.fold-body")];
  const live = h("pre.output", { hidden: true });
  const whole = h("pre.output.whole", { tabindex: 0, "aria-label": "Whole output" });
  const more = h("button.quiet.more", { hidden: true, onclick: () => (details.open = true) }, "Show the whole output");
  const details = h("details", { ontoggle: load }, summary, body);
  const download = action("button.quiet", "Save the output", async () =>
    saveAs(`${call}.txt`, (await get(`/calls/${call}?output=${ALL_BYTES}`)).output),
  );
  let printed = "";
  let printing = false;
  let last = null;
  let marks = { drafted: false, lost: false };

  async function load() {
    if (!details.open) return;
    try {
      const found = await get(`/calls/${call}?output=${WHOLE_BYTES}`);
      const told = () => h("pre.output", { tabindex: 0 }, output(found.result));
      const onlyForModel = found.output || !["done", "failed"].includes(found.call.state);
      const result =
        found.result &&
        (onlyForModel ? fold("details", h("summary.dim.padded", "What the model was told"), told) : told());
      put(
        body,
        callContent(found.call, found.diff),
        (found.output || found.call.in_flight) && whole,
        found.output && download,
        result,
      );
      showWhole(found.output);
    } catch (error) {
      put(body, h("p.failure", prose(error.message)));
    }
  }

  /** It follows the end of a running command, until the reader scrolls up. */
  function showWhole(text) {
    const atEnd = whole.scrollHeight - whole.scrollTop - whole.clientHeight < 24;
    const [shown, now] = [whole.textContent, output(text)];
    whole.hidden = !now;
    if (now === shown) return;
    now.startsWith(shown) ? whole.append(now.slice(shown.length)) : put(whole, now);
    if (printing && atEnd) whole.scrollTop = whole.scrollHeight;
  }

  function draw() {
    const { tool, title, background, in_flight, detail, exit_status } = last;
    const isDraft = tool === "apply_draft";
    const [kind] = title.split(" ", 1);
    const lost = in_flight && marks.lost;
    const asking = tool === "ask_user" && in_flight;
    const [job, state] = [background && in_flight && !lost && !asking, lost ? "outcome_unknown" : last.state];
    // A result's first line is written for the model. Only that of a failure or a command's end helps a person.
    const said =
      state === "failed"
        ? detail.replace(/^\[failed\] /, "").split(/(?<=\.) /)[0]
        : (isDraft || tool === "shell") && state === "done" && !background
          ? detail
          : "";
    printing = in_flight && tool === "shell" && !lost;
    element.dataset.state = state === "done" && exit_status ? "failed" : state;
    put(
      summary,
      h("span.tool", oneLine(kind)),
      h("code", oneLine(title.slice(kind.length).trim())),
      h("span.detail", oneLine(said)),
      marks.drafted && badge("drafted", "in the draft"),
      (job || state !== "done") && (job ? badge("running", "job") : badge(asking ? "waiting" : state)),
    );
  }

  function update(event) {
    last = event;
    draw();
    if (!event.in_flight) dropOutput();
    load();
  }

  /** What only a status knows: that the call works in a draft, or that its owner is gone. */
  function mark(drafted, lost) {
    const now = { drafted: drafted || marks.drafted, lost: lost && last.in_flight };
    if (now.drafted !== marks.drafted || now.lost !== marks.lost) {
      marks = now;
      draw();
    }
  }

  function showEnd(text) {
    const end = output(text).trimEnd().split("\n").slice(-12).join("\n");
    if (end !== live.textContent) live.textContent = end;
    live.hidden = more.hidden = !end;
  }

  const print = (text) => {
    printed = (printed + text).slice(-OUTPUT_CHARS);
    showEnd(printed);
  };
  const dropOutput = () => {
    printed = "";
    showEnd(printed);
  };

  /** Deltas come only from a run that this server drives. Another owner's output has to be asked for. */
  async function pollOutput() {
    const unheard = () => printing && !printed;
    const wanted = printing && details.open;
    const found =
      (wanted || unheard()) && (await get(`/calls/${call}${wanted ? `?output=${WHOLE_BYTES}` : ""}`).catch(() => null));
    if (found && unheard()) showEnd(found.output.slice(-OUTPUT_CHARS));
    if (found && wanted && printing) showWhole(found.output);
  }

  const element = h(agent ? "div.call.nested" : "div.call", details, live, more);
  return { element, update, mark, print, pollOutput, dropOutput };
}
