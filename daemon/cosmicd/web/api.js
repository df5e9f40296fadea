// The daemon's API, as the CLI uses it too.

const PROOF = "cosmicac.proof";
export const events = new EventTarget();
export const keepProof = (proof) => localStorage.setItem(PROOF, proof);
export const forgetProof = () => localStorage.removeItem(PROOF);
export const hasProof = () => localStorage.getItem(PROOF) !== null;

export function address(path, query = {}) {
  const url = new URL(`v1/${path}`, location.href);
  for (const [name, value] of Object.entries(query)) {
    for (const each of [value].flat()) if (each != null) url.searchParams.append(name, each);
  }
  return url;
}

// For a link or a websocket, which can carry no header.
export const signed = (path) => address(path, { proof: localStorage.getItem(PROOF) });

export async function open(method, path, { query, body, signal, headers } = {}) {
  const reply = await fetch(address(path, query), {
    method,
    signal,
    body: JSON.stringify(body),
    headers: {
      "Content-Type": "application/json",
      "Cosmic-Proof": localStorage.getItem(PROOF) ?? "",
      ...headers,
    },
  }).catch((error) => {
    if (error.name === "AbortError") throw error;
  });
  const error = reply?.ok ? null : (await reply?.json().catch(() => null))?.error;
  const reached = Boolean(reply?.ok || error);
  events.dispatchEvent(new Event(reached ? "reached" : "unreachable"));
  if (!reached) throw Object.assign(new Error("The daemon does not answer."), { code: "away" });
  if (error?.code === "unauthorized" && path !== "web/session") {
    events.dispatchEvent(new Event("signed-out"));
  }
  if (error) throw Object.assign(new Error(error.message), { code: error.code });
  return reply;
}

const PATIENCE_MS = 15000;

export async function call(method, path, options) {
  const reply = await open(method, path, options);
  return reply.status === 204 ? null : reply.json();
}

export const get = (path, query) =>
  call("GET", path, { query, signal: AbortSignal.timeout(PATIENCE_MS) });

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

// Do `work` now and again until the page is left. It rests while nobody can see the page.
export function every(seconds, signal, work, onError) {
  let wake = () => {};
  (async () => {
    for (let first = true; !signal.aborted; first = false) {
      if (first || !document.hidden) {
        await work().catch((error) => error.code === "away" || signal.aborted || onError?.(error));
      }
      await Promise.race([pause(seconds), new Promise((resolve) => (wake = resolve))]);
    }
  })();
  return () => wake();
}
