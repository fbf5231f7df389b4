// The view for a new task.
import { action } from "./actions.js";
import { post, threadLink } from "./api.js";
import { SUBMIT_KEYS, h, isSubmit } from "./dom.js";
import { listButton } from "./sidebar.js";
import { drafted } from "./storage.js";
import { oneLine } from "./text.js";

const KEYS = [
  ["N", "new task"],
  ["J K", "next or previous thread"],
  ["R", "go to the request"],
  ["S", "go to Stop"],
  ["/", "write a message"],
  ["Esc", "leave a text box"],
];

export function startView() {
  const where = h("code");
  const task = drafted(h("textarea", { rows: 5, "aria-label": "Task", placeholder: "Describe the task" }), "new");
  const name = drafted(h("input", { type: "text", "aria-label": "Thread name", placeholder: "Thread name (optional)" }), "new-name");
  const start = action("button.primary", "Start", async () => {
    const text = task.value;
    if (!text.trim()) return task.focus();
    const status = await post("/runs", { task: text, thread: name.value.trim() || null });
    task.sent(text);
    name.sent();
    location.hash = threadLink(status.thread);
  });
  const element = h(
    "div.start",
    listButton(),
    h("h1", "What should be done?"),
    h("p.dim", "In ", where),
    h("div.composer", { onkeydown: (event) => isSubmit(event) && start.click() }, task, h("div.row", name, h("kbd", SUBMIT_KEYS), start)),
    h("dl.keys", KEYS.map(([key, meaning]) => h("div", h("dt", h("kbd", key)), h("dd", meaning)))),
  );
  const overview = ({ workspace }) => where.textContent || (where.textContent = oneLine(workspace));
  return { element, overview, focus: () => task.focus(), close() {} };
}
