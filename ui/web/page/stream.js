// Follows a thread's events across lost connections. EventSource cannot send a token, so this reads the stream itself.
import { open, threadPath } from "./api.js";

const SILENCE_MS = 35e3; // three missed heartbeats

/** `connected` is called before each connection's first event. Returns the function that ends it. */
export function follow(thread, { connected, heard, lost }) {
  let seq = 0;
  let attempt = null;
  let retry = null;
  let failures = 0;

  async function read(mine) {
    const options = { headers: { "last-event-id": seq }, signal: mine.signal };
    const response = await open(`${threadPath(thread)}/events?markdown=true`, options);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    connected();
    for (let rest = ""; ; failures = 0) {
      const silence = setTimeout(() => mine.abort(), SILENCE_MS);
      const { value, done } = await reader.read().finally(() => clearTimeout(silence));
      if (done || attempt !== mine) return;
      const lines = value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      const events = lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice(6)));
      for (const event of events) seq = event.seq ?? seq;
      if (events.length) heard(events);
    }
  }

  function disconnect() {
    clearTimeout(retry);
    attempt?.abort();
    attempt = null;
  }

  // A browser allows six connections to one server. Hidden tabs give theirs up, so that a Stop always finds one.
  async function connect() {
    disconnect();
    if (document.hidden) return;
    const mine = new AbortController();
    attempt = mine;
    await read(mine).catch(() => {});
    if (attempt !== mine) return;
    retry = setTimeout(connect, Math.min(250 * 2 ** failures++, 3000));
    lost();
  }

  document.addEventListener("visibilitychange", connect);
  connect();
  return () => {
    document.removeEventListener("visibilitychange", connect);
    disconnect();
  };
}
