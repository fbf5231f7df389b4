// The list of threads, with those that wait for a person first.
import { get, threadLink } from "./api.js";
import { h, put, slot } from "./dom.js";
import { recall, remember } from "./storage.js";
import { badge, duration, oneLine } from "./text.js";

const POLL_MS = 1500;
const PAGE = 50;
const THEMES = ["auto", "light", "dark"];

/** Opens the list where the page is too narrow to show it. */
export function listButton() {
  const onclick = () => {
    document.body.classList.add("listing");
    document.querySelector(".sidebar a").focus();
  };
  return h("button.quiet.open-list", { "aria-label": "Threads", onclick }, "☰");
}

function themeButton() {
  const button = h("button.quiet");
  const apply = (theme) => {
    remember("theme", (document.documentElement.dataset.theme = theme));
    button.textContent = `Theme: ${theme}`;
  };
  button.addEventListener("click", () => apply(THEMES[(THEMES.indexOf(recall("theme")) + 1) % THEMES.length]));
  apply(recall("theme", "auto"));
  return button;
}

function age(summary) {
  const ms = Date.now() - Date.parse(summary.updated_at);
  return ms < 120e3 ? "now" : duration(ms);
}

export function sidebar(onOverview) {
  const list = slot("div", { keepsFocus: true });
  const everywhere = h("input", { type: "checkbox", checked: recall("everywhere", false), onchange: toggled });
  let overview = null;
  let current = null;
  let limit = PAGE;
  let loading = false;

  function toggled() {
    remember("everywhere", everywhere.checked || null);
    refresh();
  }

  function item(summary) {
    const { thread, task, state, waits_for, workspace } = summary;
    const elsewhere = workspace !== overview.workspace && h("span.name", oneLine(workspace));
    return h(
      "a.thread",
      { href: threadLink(thread), "aria-current": thread === current && "page" },
      h("span.task", oneLine(task.trim().split("\n")[0] || thread)),
      h("span.meta", waits_for ? badge("waiting", waits_for) : badge(state ?? "new"), h("span.name", oneLine(thread)), age(summary)),
      elsewhere,
    );
  }

  function render() {
    if (!overview) return;
    const all = overview.threads;
    const waiting = all.filter((one) => one.waits_for);
    const group = (title, members) => members.length > 0 && [h("h2", title), members.map(item)];
    const focused = list.contains(document.activeElement) && document.activeElement.getAttribute("href");
    list.show([current, all.map((one) => [one.thread, one.task, one.state, one.waits_for, age(one)])], () => [
      group("Waiting for you", waiting),
      group("Threads", all.slice(waiting.length)),
      !all.length && h("p.empty", "No threads yet."),
      all.length >= limit && h("button.quiet", { onclick: () => ((limit += PAGE), refresh()) }, "Show older"),
    ]);
    if (focused) [...list.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus();
    document.title = `${waiting.length ? `(${waiting.length}) ` : ""}Interlock`;
  }

  async function refresh() {
    if (loading) return;
    loading = true;
    const found = await get(`/overview?all=${everywhere.checked}&limit=${limit}`).catch(() => null);
    loading = false;
    if (!found) return;
    overview = found;
    render();
    onOverview(overview);
  }

  function step(by) {
    const names = overview?.threads.map((one) => one.thread) ?? [];
    const next = names[names.indexOf(current) + by];
    if (next) location.hash = threadLink(next);
  }

  function select(thread) {
    current = thread;
    render();
    refresh();
  }

  setInterval(refresh, POLL_MS);
  const element = put(
    h("nav.sidebar", { "aria-label": "Threads" }),
    h("div.brand", h("img", { src: "/page/icon.svg", alt: "" }), "Interlock"),
    h("a.button", { href: "#new", onclick: () => document.body.classList.remove("listing") }, "New task", h("kbd", { "aria-hidden": "true" }, "N")),
    h("div.threads", list),
    h("footer", h("label", everywhere, "All workspaces"), themeButton()),
  );
  return { element, refresh, select, step };
}
