// Tells a person who looks elsewhere that a request has appeared, or that a long run has ended.
import { warn } from "./actions.js";
import { threadLink } from "./api.js";
import { h } from "./dom.js";
import { recall, remember } from "./storage.js";
import { oneLine } from "./text.js";

const LONG_RUN_MS = 30e3;
const WAITS = { approval: "An approval waits", question: "A question waits", review: "A review waits" };
const ENDS = {
  completed: "The run is complete",
  failed: "The run failed",
  cancelled: "The run was stopped",
  orphaned: "The run lost its process",
};

const allowed = () => window.Notification?.permission === "granted" && recall("notify", true);
const known = new Map();
let first = true;

export function notifyButton() {
  const label = () => (button.textContent = `Notify: ${allowed() ? "on" : "off"}`);
  async function onclick() {
    const wanted = !allowed();
    remember("notify", wanted);
    if (wanted && (await Notification.requestPermission()) !== "granted")
      warn("The browser does not allow notifications here. Allow them in its site settings.");
    label();
  }
  const button = h("button.quiet", { onclick, hidden: !window.Notification });
  label();
  return button;
}

export function notifyOfChanges(threads) {
  for (const now of threads) {
    const before = known.get(now.thread);
    known.set(now.thread, now);
    const long = Date.now() - Date.parse(now.started_at) > LONG_RUN_MS;
    const ended = before && !ENDS[before.state] && long && ENDS[now.state];
    const news = now.request && now.request !== before?.request ? WAITS[now.waits_for] : ended;
    if (first || !news || document.hasFocus() || !allowed()) continue;
    // Tabs that see the same news give it the same tag, so it shows once.
    const shown = new Notification(news, {
      body: oneLine(now.title || now.thread),
      tag: `${now.thread}:${now.request ?? now.started_at}`,
    });
    shown.onclick = () => {
      window.focus();
      location.hash = threadLink(now.thread);
      shown.close();
    };
  }
  first = false;
}
