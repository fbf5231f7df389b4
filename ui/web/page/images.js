// Images for the next task: picked, pasted or dropped. They are sent only with it.
import { warn } from "./actions.js";
import { open } from "./api.js";
import { h, put } from "./dom.js";
import { oneLine } from "./text.js";

const TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_BYTES = 20_000_000;
const MAX_IMAGES = 20;

/** The images that were not sent yet, by the key of their text box. They outlast a change of view. */
const unsent = new Map();

export function attachments(field, key) {
  let files = [];
  const list = h("div.attached");
  const picker = h("input", {
    type: "file",
    accept: TYPES.join(),
    multiple: true,
    hidden: true,
    onchange: () => {
      take(picker.files);
      picker.value = "";
    },
  });
  const button = h(
    "button.quiet",
    { "aria-label": "Attach images", title: "Attach images", onclick: () => picker.click() },
    "Image…",
  );

  function show(now) {
    files = now;
    unsent.set(key, files);
    const remove = (file) =>
      h(
        "button.quiet",
        { "aria-label": `Remove ${oneLine(file.name)}`, onclick: () => show(files.filter((one) => one !== file)) },
        "×",
      );
    put(
      list,
      files.map((file) => h("span.chip", h("span", oneLine(file.name)), remove(file))),
    );
  }

  function take(given) {
    for (const file of given) {
      if (!TYPES.includes(file.type)) warn(`${file.name} is not a PNG, JPEG, GIF or WebP image.`);
      else if (file.size > MAX_BYTES)
        warn(`${file.name} is larger than ${MAX_BYTES / 1e6} MB. Scale it down, or save it as a JPEG.`);
      else if (files.length === MAX_IMAGES) warn(`A task can have ${MAX_IMAGES} images at most.`);
      else show([...files, file]);
    }
  }

  // Text copied from an office program comes with a picture of itself.
  const carried = (event, data) => {
    if (data.files.length === 0 || data.getData("text/plain")) return;
    event.preventDefault();
    take(data.files);
  };
  field.addEventListener("paste", (event) => carried(event, event.clipboardData));
  field.addEventListener("drop", (event) => carried(event, event.dataTransfer));

  async function upload() {
    const ids = [];
    for (const file of files) {
      const response = await open(`/images?name=${encodeURIComponent(file.name.toWellFormed())}`, {
        method: "POST",
        body: file,
      });
      ids.push((await response.json()).id);
    }
    return ids;
  }

  show(unsent.get(key) ?? []);
  return { list, button: h("span", picker, button), upload, any: () => files.length > 0, sent: () => show([]) };
}
