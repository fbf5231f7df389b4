// The list of threads, with those that wait for a person first.
import { get, threadLink } from "./api.js";
import { h, put, slot } from "./dom.js";
import { notifyButton, notifyOfChanges } from "./notify.js";
import { needsPerson } from "./states.js";
import { recall, remember } from "./storage.js";
import { badge, dated, oneLine } from "./text.js";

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
    document.documentElement.dataset.theme = theme;
    remember("theme", theme);
    button.textContent = `Theme: ${theme}`;
  };
  button.addEventListener("click", () => apply(THEMES[(THEMES.indexOf(recall("theme")) + 1) % THEMES.length]));
  apply(recall("theme", "auto"));
  return button;
}

export function threadItem(
  { thread, title, state, waits_for, workspace, updated_at, draft, draft_words },
  here,
  current,
) {
  return h(
    "a.thread",
    { href: threadLink(thread), "aria-current": thread === current && "page" },
    h("span.task", oneLine(title || thread)),
    h(
      "span.meta",
      waits_for ? badge("waiting", waits_for) : badge(state ?? "new"),
      h("span.name", oneLine(thread)),
      dated(updated_at),
    ),
    draft &&
      h(
        "span.draft-summary",
        { "data-check": draft.check },
        draft_words.map((words) => h("span", oneLine(words))),
      ),
    workspace !== here && h("span.name", oneLine(workspace)),
  );
}

export function sidebar(onOverview) {
  const list = slot("div", { keepsFocus: true });
  const everywhere = h("input", { type: "checkbox", checked: recall("everywhere", false), onchange: toggled });
  const words = h("input", {
    type: "search",
    "aria-label": "Search threads",
    placeholder: "Search",
    maxlength: 200,
    oninput: () => refresh(),
  });
  let overview = null;
  let matches = null;
  let again = false;
  let current = null;
  let limit = PAGE;
  let loading = false;

  function toggled() {
    remember("everywhere", everywhere.checked || null);
    refresh();
  }

  function render() {
    if (!overview) return;
    const all = matches ?? overview.threads;
    const item = (one) => threadItem(one, overview.workspace, current);
    const group = (title, members) => members.length > 0 && [h("h2", title), members.map(item)];
    const focused = list.contains(document.activeElement) && document.activeElement.getAttribute("href");
    const key = all.map((one) => [
      one.thread,
      one.title,
      one.state,
      one.waits_for,
      one.draft_words,
      one.updated_at.slice(0, 16),
    ]);
    list.show([current, Boolean(matches), new Date().getDate(), key], () => [
      group("Waiting for you", all.filter(needsPerson)),
      group(
        "Threads",
        all.filter((one) => !needsPerson(one)),
      ),
      !all.length && h("p.empty", matches ? "No thread matches." : "No threads yet."),
      all.length >= limit &&
        h(
          "button.quiet",
          {
            onclick: () => {
              limit = all.length + PAGE;
              refresh();
            },
          },
          "Show older",
        ),
    ]);
    if (focused) [...list.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus();
    const waiting = overview.threads.filter(needsPerson).length;
    document.title = `${waiting ? `(${waiting}) ` : ""}Interlock`;
    for (const button of document.querySelectorAll(".open-list")) button.dataset.waiting = waiting || "";
  }

  /** A search narrows the list alone: what waits is still counted, and notified. */
  async function refresh() {
    again = loading;
    if (loading) return;
    loading = true;
    const [path, search] = [`/overview?all=${everywhere.checked}&limit=${limit}`, words.value.trim().toWellFormed()];
    const [found, narrowed] = await Promise.all([
      get(path),
      search && get(`${path}&search=${encodeURIComponent(search)}`),
    ]).catch(() => []);
    loading = false;
    if (found) {
      [overview, matches] = [found, narrowed?.threads];
      render();
      onOverview(overview);
      notifyOfChanges(overview.threads);
    }
    if (again && found) refresh();
  }

  function step(by) {
    const names = (matches ?? overview?.threads ?? []).map((one) => one.thread);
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
    h(
      "a.button",
      { href: "#new", onclick: () => document.body.classList.remove("listing") },
      "New task",
      h("kbd", { "aria-hidden": "true" }, "N"),
    ),
    words,
    h("div.threads", list),
    h("footer", h("label", everywhere, "All workspaces"), notifyButton(), themeButton()),
  );
  const search = () => {
    document.body.classList.add("listing");
    words.focus();
  };
  return { element, refresh, select, step, search };
}
