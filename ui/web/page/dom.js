// Builds elements. A string only ever becomes a text node, so no outside text can become markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return put(element, children);
}

/** Replaces an element's children. Lists are flattened, and false, null and "" are left out. */
export function put(element, ...children) {
  const content = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child) content.append(child);
  element.replaceChildren(content);
  return element;
}

/** `h("button.primary", {onclick}, "Approve")`. The attributes may be left out. */
export function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  return filled(element, rest[0]?.constructor === Object ? rest.shift() : {}, rest);
}

export function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** A place that is rebuilt only when its key changes, so that typing and focus outlast a refresh. */
export function slot(name = "div", { keepsFocus = false } = {}) {
  const element = h(`${name}.slot`);
  let shown, later;
  element.show = (key, build) => {
    const now = JSON.stringify(key ?? null);
    clearTimeout(later);
    if (now === shown) return;
    // A browser drops the click if its target is replaced between press and release.
    if (element.querySelector(":is(a, button):active")) {
      later = setTimeout(element.show, 50, key, build);
      return;
    }
    shown = now;
    const label = element.contains(document.activeElement) && document.activeElement.textContent;
    put(element, key && build());
    if (label && keepsFocus) [...element.querySelectorAll("button")].find((one) => one.textContent === label)?.focus();
  };
  return element;
}

/** A `details` element whose content is built when it is first opened. */
export function fold(name, summary, build, open = false) {
  const body = h("div.fold-body");
  const element = h(name, { open }, summary, body);
  const fill = () => element.open && !body.firstChild && put(body, build());
  element.addEventListener("toggle", fill);
  element.unfold = () => {
    element.open = true;
    fill();
  };
  fill();
  return element;
}

/** Shows a long list a page at a time. */
export function paged(items, build, size = 100) {
  const list = h("div.paged");
  let shown = 0;
  const more = h("button.quiet", { type: "button", onclick: grow });
  function grow() {
    more.before(...items.slice(shown, shown + size).map((item, index) => build(item, shown + index)));
    shown += size;
    more.textContent = `Show more (${(items.length - shown).toLocaleString("en")} left)`;
    if (shown >= items.length) more.remove();
  }
  list.append(more);
  grow();
  return list;
}

export function saveAs(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60e3);
}

let switchers = 0;
/** Radio buttons in a row. `options` has what to call for each label. */
export function switcher(name, label, options, chosen) {
  const group = `switch-${switchers++}`;
  const option = ([text, onchange]) =>
    h("label", h("input", { type: "radio", name: group, checked: text === chosen, onchange }), text);
  return h(`${name}.switch`, { role: "radiogroup", "aria-label": label }, Object.entries(options).map(option));
}

/** A button that opens a list of further buttons above itself. */
export function menu(label, ...buttons) {
  const element = h("details.menu", h("summary.button", label), h("div", buttons));
  const close = () => (element.open = false);
  element.lastChild.addEventListener("click", close);
  element.addEventListener("keydown", ({ key }) => key === "Escape" && close());
  element.addEventListener("focusout", ({ relatedTarget }) => {
    if (!element.contains(relatedTarget) && !element.matches(":hover")) close();
  });
  return element;
}

export const isSubmit = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat;
export const SUBMIT_KEYS = /Mac|iPhone|iPad/.test(navigator.platform) ? "⌘ Enter" : "Ctrl Enter";
