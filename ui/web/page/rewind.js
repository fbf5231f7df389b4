// The dialogs for going back: an undo that reaches an earlier run, a rewind with its preview, a fork, and "these too".
import { warn } from "./actions.js";
import { get, post, threadLink } from "./api.js";
import { ask, confirm, dismiss, open } from "./dialog.js";
import { h, paged, put, switcher } from "./dom.js";
import { counted, oneLine, prose } from "./text.js";

const FORKING = "Start another thread from this point of the conversation. No file is touched.";
const TONES = { plain: "p", warning: "p.notice", failure: "p.failure" };

const taskOf = (task) => h("pre.command", oneLine(task.slice(0, 300)));
const names = (items) =>
  h(
    "div.names",
    paged(items, (name) => h("div", h("code", oneLine(name)))),
  );
const groups = (status) =>
  status.presentation.rewind.map((one) => [h(TONES[one.tone], one.heading), one.names.length > 0 && names(one.names)]);

export function theseToo({ presentation }, thread) {
  const ids = presentation.left_to_name;
  const label = ids.length === 1 ? "Revert this one too" : `Revert these ${ids.length.toLocaleString("en")} too`;
  return (
    ids.length > 0 && confirm("button", label, () => thread.control("review", { revert: ids }).then(warnOfConflicts))
  );
}

function warnOfConflicts(status) {
  const conflicts = Object.entries((status.rewind ?? status.revert)?.conflicts ?? {});
  const some = conflicts.slice(0, 3).map(([key, why]) => oneLine(`${status.revert?.titles[key] ?? key}: ${why}`));
  if (some.length)
    warn(`Not everything went back. Left as found, ${counted(conflicts.length, "conflict")}: ${some.join("; ")}.`);
  return status;
}

/** The effects card shows only the latest run, so what is left of another one is offered here. */
function offerTheRest(status, thread) {
  if (status.presentation.left_to_name.length === 0) return;
  const left = Object.entries((status.rewind ?? status.revert).left).map(
    ([key, why]) => `${status.revert?.titles[key] ?? key}: ${why}`,
  );
  open("Some changes were left in place", names(left), h("div.row", dismiss("Leave them"), theseToo(status, thread)));
}

/** An undo or a redo. An undo of an earlier run shows that run first. The page may not know the latest run yet. */
export async function takeBack(verb, thread, { run, task, names: changed }) {
  const send = () => thread.control(verb.toLowerCase(), { run }).then(warnOfConflicts);
  if (verb === "Redo" || (await get(`${thread.path}/runs`)).at(-1).id === run) return send();
  const why = "The latest run has nothing to undo. This earlier one has:";
  ask(`${verb} an earlier run?`, [h("p.dim", why), taskOf(task), names(changed)], `${verb} that run`, async () =>
    offerTheRest(await send(), thread),
  );
}

function forkButton(name, label, thread, at) {
  return confirm(
    name,
    label,
    async () => (location.hash = threadLink((await thread.send(`${thread.path}/fork`, { at })).thread)),
  );
}

export function forkDialog(thread, { run, task }) {
  const why = `${FORKING} A rewind has to wait until this thread has no run, job or draft open.`;
  open(
    "Fork from before this run?",
    taskOf(task),
    h("p.dim", why),
    h("div.row", dismiss("Cancel"), forkButton("button.primary", "Fork", thread, run)),
  );
}

export function rewindDialog(thread, { run, task }, latest) {
  const path = `${thread.path}/rewind`;
  const preview = h("div.preview", { "aria-live": "polite" });
  let body;

  async function choose(scope) {
    const asked = { to: run, run: latest, ...scope };
    body = asked;
    rewind.disabled = true;
    put(preview, h("p.dim", "Working out what would change…"));
    const expected = await post(path, { ...asked, dry_run: true }).catch((error) => error);
    if (body !== asked) return;
    rewind.disabled = expected instanceof Error;
    put(preview, rewind.disabled ? h("p.failure", prose(expected.message)) : groups(expected));
  }

  const scopes = {
    "Files and conversation": () => choose({}),
    "Files only": () => choose({ files_only: true }),
    "Conversation only": () => choose({ conversation_only: true }),
  };
  const rewind = confirm("button.danger", "Rewind", async () => {
    thread.follow();
    offerTheRest(warnOfConflicts(await thread.send(path, body)), thread);
  });
  const fork = Object.assign(forkButton("button.quiet", "Fork instead", thread, run), { title: FORKING });
  open(
    "Go back to before this run?",
    taskOf(task),
    switcher("span", "What goes back", scopes, "Files and conversation"),
    preview,
    h("div.row", fork, h("span.grow"), dismiss("Cancel"), rewind),
  );
  choose({});
}
