// Talking to the server: requests, streams, the token, and whether the server can be reached.

const TOKEN = `jingwei token ${location.pathname}`;
const RETRY_MS = 1000;
const SILENCE_MS = 45_000; // The server sends something every 15 s.

/** Fires "offline", "online" and "signed-out". */
export const connection = new EventTarget();

export class ApiError extends Error {
  constructor(reason, message, headers) {
    super(message);
    Object.assign(this, { reason, headers });
  }
}

export const keepToken = (token) => localStorage.setItem(TOKEN, token.trim());

export const sessionPath = (session, rest) => `api/sessions/${encodeURIComponent(session)}/${rest}`;

export function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function offline() {
  connection.dispatchEvent(new Event("offline"));
  return new ApiError("offline", "The server cannot be reached.");
}

async function request(path, options = {}) {
  const token = localStorage.getItem(TOKEN);
  const headers = { ...options.headers, ...(token && { authorization: `Bearer ${encodeToken(token)}` }) };
  let response;
  try {
    response = await fetch(path, { ...options, headers });
  } catch (error) {
    throw options.signal?.aborted ? error : offline();
  }
  const problem = response.ok ? null : await response.json().catch(() => ({}));
  if (problem && !problem.reason) throw offline(); // A proxy answered in the server's place.
  if (response.status < 429) connection.dispatchEvent(new Event("online"));
  if (!problem) return response;
  const error = new ApiError(problem.reason, problem.message, response.headers);
  if (response.status === 401) connection.dispatchEvent(new CustomEvent("signed-out", { detail: error }));
  throw error;
}

/** A header cannot hold every character that can be pasted. A token with one is wrong anyway. */
const encodeToken = (token) => token.replace(/[^!-~]/g, "?");

export const get = async (path) => (await request(path)).json();

export const getBlob = async (path) => (await request(path)).blob();

/** `body` is a value, or JSON that is already text. */
export async function post(path, body) {
  const text = typeof body === "string" ? body : JSON.stringify(body);
  const headers = { "content-type": "application/json" };
  return (await request(path, { method: "POST", headers, body: text })).json();
}

/** The data of each server-sent event. `EventSource` would do, but it cannot send a token. */
export async function* stream(path, signal) {
  const response = await request(path, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let buffer = "";
  while (true) {
    const watchdog = setTimeout(() => reader.cancel(), SILENCE_MS);
    const { value, done } = await reader.read().finally(() => clearTimeout(watchdog));
    if (done) return;
    const blocks = (buffer + value).split("\n\n");
    buffer = blocks.pop();
    for (const lines of blocks.map((block) => block.split("\n"))) {
      const data = lines.find((line) => line.startsWith("data: "));
      if (!data) continue;
      const parsed = JSON.parse(data.slice("data: ".length));
      if (lines.includes("event: error")) throw new ApiError(parsed.reason, parsed.message);
      yield parsed;
    }
  }
}

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Run `attempt` again and again, until it returns true or `signal` aborts. */
export async function persist(signal, attempt, onError = () => {}) {
  while (!signal.aborted) {
    try {
      if (await attempt()) return;
    } catch (error) {
      if (!signal.aborted) onError(error);
    }
    await pause(RETRY_MS);
  }
}

/** A function that runs `load` soon, never twice at once, and again if it fails. */
export function refresher(signal, load, onError, gapMs = 150) {
  let wanted = false;
  let running = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    while (wanted && !signal.aborted) {
      wanted = false;
      await persist(signal, () => load().then(() => true), onError);
      await pause(gapMs);
    }
    running = false;
  };
}
