// What outlasts a reload: the token, preferences and drafts. A browser that refuses storage keeps them in memory.

const PREFIX = "interlock:";
const unsaved = new Map();
/** All tabs share what is stored, unless its key starts with "tab:". */
const storeOf = (key) => (key.startsWith("tab:") ? sessionStorage : localStorage);

export function recall(key, otherwise = null) {
  if (unsaved.has(key)) return unsaved.get(key) ?? otherwise;
  try {
    return JSON.parse(storeOf(key).getItem(PREFIX + key)) ?? otherwise;
  } catch {
    return otherwise;
  }
}

/** null forgets. */
export function remember(key, value) {
  try {
    if (value === null) storeOf(key).removeItem(PREFIX + key);
    else storeOf(key).setItem(PREFIX + key, JSON.stringify(value));
    unsaved.delete(key);
  } catch {
    unsaved.set(key, value);
  }
}

/** Keeps a field's text until `sent` is called with it. What was typed in the meantime stays. */
export function drafted(field, key) {
  const save = () => remember(`draft:${key}`, field.value || null);
  field.value = recall(`draft:${key}`, "");
  field.addEventListener("input", save);
  field.sent = (text = field.value) => {
    if (field.value.startsWith(text)) field.value = field.value.slice(text.length).replace(/^\n+/, "");
    save();
  };
  return field;
}
