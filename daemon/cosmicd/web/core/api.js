// Calls to the daemon's HTTP API, the same one that the CLI uses.

export const events = new EventTarget();

// Authenticates a request, together with the cookie. Each tab uses the proof that its page was
// drawn for.
let proof = null;
export const useProof = (newProof) => (proof = newProof);

// A template tag that escapes each value, so that path`jobs/${name}` has the name as one segment.
export const path = (texts, ...names) =>
  String.raw({ raw: texts }, ...names.map((name) => encodeURIComponent(name)));

function address(route, query = {}) {
  const url = new URL(`v1/${route}`, location.href);
  for (const [name, value] of Object.entries(query)) {
    for (const item of [value].flat()) if (item != null) url.searchParams.append(name, item);
  }
  return url;
}

// Returns a URL with the proof in its query, since links and websockets cannot send headers.
export const signed = (route, query) => address(route, { ...query, proof });

const failure = (code, message) => Object.assign(new Error(message), { code });

export async function open(method, route, { query, body, text, signal, headers } = {}) {
  const proofSent = proof;
  // The browser would resolve "." and "..", and an empty name would lead to another route.
  if (/\/\.{0,2}(\/|$)/.test(route)) throw failure("invalid", "That cannot be a name.");
  const reply = await fetch(address(route, query), {
    method,
    signal,
    body: text ?? JSON.stringify(body),
    headers: { "Content-Type": "application/json", "Cosmic-Proof": proofSent ?? "", ...headers },
  }).catch((error) => {
    if (error.name === "AbortError") throw error;
  });
  const error = reply?.ok ? null : (await reply?.json().catch(() => null))?.error;
  const isSignInOrOut = route === "web/session";
  if (proofSent !== proof && !isSignInOrOut)
    throw new DOMException("It was for an earlier sign-in.", "AbortError");
  const reached = Boolean(reply?.ok || error);
  events.dispatchEvent(new Event(reached ? "reached" : "unreachable"));
  if (!reached) throw failure("away", "The daemon does not answer.");
  if (error?.code === "unauthorized" && !isSignInOrOut) {
    events.dispatchEvent(new Event("refused"));
  }
  if (error) throw failure(error.code, error.message);
  return reply;
}

export async function call(method, route, options) {
  const reply = await open(method, route, options);
  return reply.status === 204 ? null : reply.json();
}
