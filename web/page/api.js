// The HTTP API. `connection` fires `change` when its state turns "online", "offline", "signed-out" or
// "unavailable", for which `why` holds the server's words.
import { recall } from "./storage.js";

export const connection = Object.assign(new EventTarget(), { state: "online", why: "" });

function turn(state, why = "") {
  if (state === connection.state && why === connection.why) return;
  Object.assign(connection, { state, why });
  connection.dispatchEvent(new Event("change"));
}

class ApiError extends Error {
  /** `status` is 0 when no answer came. */
  constructor(status, text) {
    super(text);
    this.status = status;
  }
}

export async function open(path, { headers, ...options } = {}) {
  let response;
  try {
    const authorization = `Bearer ${recall("token", "")}`;
    response = await fetch(`/api${path}`, { ...options, headers: { authorization, ...headers } });
  } catch (error) {
    if (error.name === "AbortError") throw error;
    turn("offline");
    throw new ApiError(0, "The server did not answer, so this may not have been done. Check, then try again.");
  }
  const why = response.ok ? "" : ((await response.json().catch(() => ({}))).error ?? `The server answered ${response.status}.`);
  if (response.status === 503) turn("unavailable", why);
  else turn(response.status === 401 ? "signed-out" : "online");
  if (response.ok) return response;
  throw new ApiError(response.status, why);
}

export const get = async (path) => (await open(path, { signal: AbortSignal.timeout(60e3) })).json();

export async function post(path, body = {}) {
  const headers = { "content-type": "application/json" };
  return (await open(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

export const threadPath = (thread) => `/threads/${encodeURIComponent(thread)}`;
export const threadLink = (thread) => `#thread=${encodeURIComponent(thread)}`;
