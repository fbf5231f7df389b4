// The view for a new task.
import { action, warn } from "./actions.js";
import { get, post, threadLink } from "./api.js";
import { checkButton } from "./checks.js";
import { h, isSubmit, SUBMIT_KEYS, slot } from "./dom.js";
import { attachments } from "./images.js";
import { modePicker, toSend } from "./modes.js";
import { listButton, threadItem } from "./sidebar.js";
import { needsPerson } from "./states.js";
import { drafted, recall, remember } from "./storage.js";
import { oneLine } from "./text.js";

const KEYS = [
  ["N", "new task"],
  ["J K", "next or previous thread"],
  ["R", "go to the request"],
  ["S", "go to Stop"],
  ["/", "write a message"],
  ["F", "search the threads"],
  ["] [", "next or previous file"],
  [". ,", "next or previous hunk"],
  ["↓ ↑", "next or previous line"],
  ["C", "comment on the line"],
  ["Esc", "leave a text box"],
];

export function startView() {
  const where = h("code");
  const task = drafted(h("textarea", { rows: 5, "aria-label": "Task", placeholder: "Describe the task" }), "new");
  const name = drafted(
    h("input", { type: "text", "aria-label": "Thread name", placeholder: "Thread name (optional)" }),
    "new-name",
  );
  const images = attachments(task, "new");
  const [waiting, meaning] = [slot("div.waiting"), h("p.dim.grow")];
  const mode = modePicker((chosen) => {
    remember("tab:mode", chosen === known.mode ? null : chosen);
    overview(known);
  });
  let known = null;
  const start = action("button.primary", "Start", async () => {
    const text = task.value;
    if (!text.trim()) return task.focus();
    if (!known) overview(await get("/overview?limit=1"));
    const status = await post("/runs", {
      task: text,
      thread: name.value.trim() || null,
      workspace: known.workspace,
      mode: toSend(mode.value),
      images: await images.upload(),
    });
    remember("tab:mode", null);
    if (status.note) window.addEventListener("hashchange", () => warn(status.note), { once: true });
    task.sent(text);
    name.sent();
    location.hash = threadLink(status.thread);
  });
  const element = h(
    "div.start",
    listButton(),
    waiting,
    h("h1", "What should be done?"),
    h("p.dim", "In ", where),
    h(
      "div.composer",
      { onkeydown: (event) => isSubmit(event) && start.click() },
      images.list,
      task,
      h("div.row", name, images.button, mode, h("kbd", SUBMIT_KEYS), start),
    ),
    h("div.row.meaning", meaning, checkButton()),
    h(
      "dl.keys",
      KEYS.map(([key, meaning]) => h("div", h("dt", h("kbd", key)), h("dd", meaning))),
    ),
  );
  function overview(found) {
    known = found;
    if (where.textContent !== oneLine(found.workspace)) where.textContent = oneLine(found.workspace);
    mode.show(recall("tab:mode", found.mode), found.modes, found.mode === "all");
    meaning.textContent = `${mode.title}. ${mode.value === found.mode ? oneLine(found.why) : ""}`.trim();
    const asking = found.threads.filter(needsPerson);
    waiting.show(asking.length > 0 && asking.map((one) => [one.thread, one.request, one.draft_words]), () => [
      h("h2", "Waiting for you"),
      asking.map((one) => threadItem(one, found.workspace)),
    ]);
  }
  return { element, overview, focus: () => task.focus(), close() {} };
}
