// The HTTP API. `connection` fires `change` when its state turns "online", "offline" or "signed-out".
import { recall } from "./storage.js";

export const connection = Object.assign(new EventTarget(), { state: "online" });

function turn(state) {
  if (state === connection.state) return;
  connection.state = state;
  connection.dispatchEvent(new Event("change"));
}

export class ApiError extends Error {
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
  turn(response.status === 401 ? "signed-out" : "online");
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new ApiError(response.status, body.error ?? `The server answered ${response.status}.`);
}

export const get = async (path) => (await open(path, { signal: AbortSignal.timeout(60e3) })).json();

export async function post(path, body = {}) {
  const headers = { "content-type": "application/json" };
  return (await open(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

export const threadPath = (thread) => `/threads/${encodeURIComponent(thread)}`;
export const threadLink = (thread) => `#thread=${encodeURIComponent(thread)}`;
