// The HTTP API. `connection` fires `change` when its state turns "online", "offline", "signed-out" or
// "unavailable", for which `why` holds the server's words.
import { recall, remember } from "./storage.js";
import { withoutAdvice, withoutIds } from "./text.js";

export const connection = Object.assign(new EventTarget(), { state: "online", why: "" });

function turn(state, why = "") {
  if (state === connection.state && why === connection.why) return;
  Object.assign(connection, { state, why });
  connection.dispatchEvent(new Event("change"));
}

/** A link's token is this tab's alone until the server accepts it, so that an old link signs no other tab out. */
let offered = null;
export const signIn = (token) => (offered = token);
window.addEventListener("storage", ({ key }) => {
  if (key?.endsWith(":token") && connection.state === "signed-out") offered = null;
});

class ApiError extends Error {
  /** `status` is 0 when no answer came. */
  constructor(status, text) {
    super(text);
    this.status = status;
  }
}

export async function open(path, { headers, ...options } = {}) {
  let response;
  const token = offered ?? recall("token", "");
  try {
    const authorization = `Bearer ${encodeURIComponent(token)}`;
    response = await fetch(`/api${path}`, { ...options, headers: { authorization, ...headers } });
  } catch (error) {
    if (error.name === "AbortError") throw error;
    turn("offline");
    throw new ApiError(0, "The server did not answer, so this may not have been done. Check, then try again.");
  }
  if (token === offered && ![401, 403].includes(response.status)) {
    remember("token", token);
    offered = null;
  }
  const { error, advice } = response.ok ? {} : await response.json().catch(() => ({}));
  const why = withoutAdvice(error ?? `The server answered ${response.status}.`, advice);
  if (response.status === 503) turn("unavailable", why);
  else turn(response.status === 401 ? "signed-out" : "online");
  if (response.ok) return response;
  throw new ApiError(response.status, why);
}

export const get = async (path) => (await open(path, { signal: AbortSignal.timeout(60e3) })).json();

export async function post(path, body = {}) {
  const headers = { "content-type": "application/json" };
  const response = await open(path, { method: "POST", headers, body: JSON.stringify(body) }).catch((error) => {
    const inPath = path.match(/\/(?:requests|calls|messages)\/(\w+)/)?.[1];
    error.message = withoutIds(error.message, [inPath, body.run, body.to, body.at]);
    throw error;
  });
  return response.json();
}

export const threadPath = (thread) => `/threads/${encodeURIComponent(thread)}`;
export const threadLink = (thread) => `#thread=${encodeURIComponent(thread)}`;
