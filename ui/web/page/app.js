// The page's frame: signing in, which view is shown, and the keys that work everywhere.
import { alerts } from "./actions.js";
import { connection, signIn } from "./api.js";
import { h, put } from "./dom.js";
import { stepFile, stepHunk } from "./files.js";
import { commentHere, stepLine } from "./lines.js";
import { sidebar } from "./sidebar.js";
import { startView } from "./start.js";
import { prose } from "./text.js";
import { threadView } from "./thread.js";

const main = h("main");
const banner = h("div.banner", { role: "status" });
let view = null;
const threads = sidebar((overview) => view?.overview(overview));

const BANNERS = {
  offline: "The server is out of reach. Trying again; what you see may be out of date.",
  unavailable: "What you see may be out of date. ",
  "signed-out": "This tab is not signed in. Open the latest link that “interlock serve” printed. Your drafts are kept.",
};

function route() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  if (fragment.has("token")) {
    signIn(fragment.get("token"));
    fragment.delete("token");
    history.replaceState(null, "", fragment.size ? `/#${fragment}` : "/");
  }
  const thread = fragment.get("thread");
  view?.close();
  view = thread ? threadView(thread, { changed: threads.refresh, reopen: route }) : startView();
  put(main, view.element);
  put(alerts);
  document.body.classList.remove("listing");
  view.focus();
  threads.select(thread);
}

const KEYS = {
  n: () => (location.hash = "#new"),
  j: () => threads.step(1),
  k: () => threads.step(-1),
  "/": () => main.querySelector(".composer textarea")?.focus(),
  r: () => main.querySelector(".card.request")?.focus(),
  f: () => threads.search(),
  "]": () => stepFile(1),
  "[": () => stepFile(-1),
  ".": () => stepHunk(1),
  ",": () => stepHunk(-1),
  c: commentHere,
  s: () => main.querySelector(".stop-run")?.focus(),
};

// No single key decides or stops anything: each only moves the focus, or opens a text box.
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || event.target.closest("dialog")) return;
  const typing = event.target.matches("textarea, select, input[type=text], input[type=search]");
  if (event.key === "Escape") {
    document.body.classList.remove("listing");
    put(alerts);
    if (typing) event.target.blur();
  } else if (!typing && ["ArrowDown", "ArrowUp"].includes(event.key)) {
    if (stepLine(event.key === "ArrowDown" ? 1 : -1, event.shiftKey)) event.preventDefault();
  } else if (!typing && Object.hasOwn(KEYS, event.key)) {
    event.preventDefault();
    KEYS[event.key]();
  }
});

connection.addEventListener("change", () => put(banner, BANNERS[connection.state], prose(connection.why)));
window.addEventListener("hashchange", route);
const shade = h("div.shade", { onclick: () => document.body.classList.remove("listing") });
put(document.body, banner, h("div.frame", threads.element, shade, main), alerts);
route();
