// A thread's draft before it is put up for approval: what it holds so far, and the commands that ran in it.
import { action, brieflyDisabled, warn } from "./actions.js";
import { open as fetchFrom, get } from "./api.js";
import { checkList } from "./checks.js";
import { ask } from "./dialog.js";
import { fileFolds } from "./diff.js";
import { h, saveAs, slot } from "./dom.js";
import { filesBar } from "./files.js";
import { prose } from "./text.js";

const GAP_MS = 1000;

export function discardButton(thread) {
  const body = h("p.dim", "All that it holds is lost, and cannot be brought back. Your files do not change.");
  const askAbout = (run) => ask("Discard the draft?", body, "Discard", () => thread.control("discard", { run }));
  return brieflyDisabled(action("button.quiet", "Discard…", () => askAbout(thread.run())));
}

export function patchButton(thread) {
  return action("button.quiet", "Download the patch", async () => {
    const response = await fetchFrom(`${thread.path}/patch`);
    saveAs(`${thread.name}.patch`, await response.blob());
    const notes = JSON.parse(response.headers.get("interlock-notes"));
    if (notes.length) warn(notes.join("\n"));
  });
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

  function card(diff, evidence, canDiscard, canReview) {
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
      evidence && evidence.rows.length + evidence.folded.length > 0 && checkList(evidence),
      diff ? [filesBar([diff]), folds, foldedFiles(thread, diff)] : h("p.dim.padded", prose(empty)),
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
    const [diff, evidence] = [found?.presentation?.diffs[found.draft.id], found?.presentation?.evidence];
    const allowed = ["discard", "review_draft"].map((one) => status.presentation.actions.includes(one));
    element.show(wanted && [found?.draft ?? found, allowed], () => card(diff, evidence, ...allowed));
  }

  return { element, show };
}
