// A thread's draft before it is put up for approval: what it holds so far, and the commands that ran in it.
import { action, brieflyDisabled } from "./actions.js";
import { get } from "./api.js";
import { fileFolds } from "./diff.js";
import { h, slot } from "./dom.js";
import { filesBar } from "./files.js";
import { ask } from "./rewind.js";
import { oneLine, prose } from "./text.js";

const GAP_MS = 1000;

export function checkList(checks) {
  if (checks.length === 0) return h("p.dim", "No command ran in this draft.");
  const row = ({ command, text, passed }) =>
    h("li", { "data-passed": String(passed) }, h("code", oneLine(command)), " ", h("span", text));
  return h("ul.checks", { "aria-label": "Checks", tabindex: 0 }, checks.toReversed().map(row));
}

export function discardButton(thread) {
  const body = h("p.dim", "All that it holds is lost, and cannot be brought back. Your files do not change.");
  const askAbout = (run) => ask("Discard the draft?", body, "Discard", () => thread.control("discard", { run }));
  return brieflyDisabled(action("button.quiet", "Discard…", () => askAbout(thread.run())));
}

export function foldedFiles(thread, diff) {
  if (!diff?.files.some(({ path }) => /\/"?$/.test(path))) return null;
  const place = h("div.padded");
  const open = async () => {
    const inside = (await get(`${thread.path}/diff?unfold=true`)).presentation.diffs.folded;
    place.replaceChildren(...(inside ? fileFolds(inside, false) : ["They can be read only on the draft's own host."]));
  };
  place.append(action("button.quiet", "Open the folded files", open));
  return place;
}

export function draftPanel(thread) {
  const element = slot();
  let [status, asked, found, loading] = [null, null, null, false];

  function card(diff, checks, canDiscard, canReview) {
    const unfolded = new Set([...element.querySelectorAll("details[open]")].map(({ path }) => path));
    const folds = diff ? fileFolds(diff, false) : [];
    for (const one of folds) if (unfolded.has(one.path)) one.unfold?.();
    const empty =
      found?.error ??
      (!found
        ? "Loading the diff…"
        : found.draft.diff === null
          ? "Its diff can be read only on its own host."
          : "It holds no change yet.");
    return h(
      "div.card.draft",
      { role: "group", "aria-label": "Draft" },
      h(
        "div.card-head",
        h("h2.grow", "Draft"),
        h("span.dim", "not applied to your files"),
        canDiscard && discardButton(thread),
        canReview && diff && action("button", "Review as it stands", () => thread.control("review-draft")),
      ),
      diff ? [filesBar([diff]), folds, foldedFiles(thread, diff)] : h("p.dim.padded", prose(empty)),
      checks.length > 0 && h("div.card-foot", checkList(checks)),
    );
  }

  async function load() {
    [loading, asked] = [true, status.last_event];
    found = await get(`${thread.path}/diff`).catch((error) => {
      asked = null;
      return { error: error.message };
    });
    if (!found.error && !found.draft) found = null;
    show(status);
    setTimeout(() => {
      loading = false;
      if (element.isConnected) show(status);
    }, GAP_MS);
  }

  function show(now) {
    status = now;
    const wanted = status.draft && !status.presentation.is_draft;
    if (!wanted) [found, asked] = [null, null];
    else if (!loading && asked !== status.last_event) load();
    const [diff, checks] = [found?.presentation?.diffs[found.draft.id], found?.presentation?.checks ?? []];
    const allowed = ["discard", "review_draft"].map((one) => status.presentation.actions.includes(one));
    element.show(wanted && [found?.draft ?? found, allowed], () => card(diff, checks, ...allowed));
  }

  return { element, show };
}
