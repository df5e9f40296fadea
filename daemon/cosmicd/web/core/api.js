// The daemon's API, as the CLI uses it too.

export const events = new EventTarget();

// Half of the session, beside the cookie. A tab keeps to the one that its page was drawn for.
let proof = null;
export const useProof = (given) => (proof = given);

// path`jobs/${name}` keeps a name as one part of the path, whatever is in it.
export const path = (texts, ...names) =>
  String.raw({ raw: texts }, ...names.map((each) => encodeURIComponent(each)));

function address(route, query = {}) {
  const url = new URL(`v1/${route}`, location.href);
  for (const [name, value] of Object.entries(query)) {
    for (const each of [value].flat()) if (each != null) url.searchParams.append(name, each);
  }
  return url;
}

// For a link or a websocket, which can carry no header.
export const signed = (route, query) => address(route, { ...query, proof });

const failure = (code, message) => Object.assign(new Error(message), { code });

export async function open(method, route, { query, body, text, signal, headers } = {}) {
  const used = proof;
  // A browser would take such a name for a step along the path.
  if (/\/\.{0,2}(\/|$)/.test(route)) throw failure("invalid", "That cannot be a name.");
  const reply = await fetch(address(route, query), {
    method,
    signal,
    body: text ?? JSON.stringify(body),
    headers: { "Content-Type": "application/json", "Cosmic-Proof": used ?? "", ...headers },
  }).catch((error) => {
    if (error.name === "AbortError") throw error;
  });
  const error = reply?.ok ? null : (await reply?.json().catch(() => null))?.error;
  const isSigning = route === "web/session";
  if (used !== proof && !isSigning)
    throw new DOMException("It was for an earlier sign-in.", "AbortError");
  const reached = Boolean(reply?.ok || error);
  events.dispatchEvent(new Event(reached ? "reached" : "unreachable"));
  if (!reached) throw failure("away", "The daemon does not answer.");
  if (error?.code === "unauthorized" && !isSigning) {
    events.dispatchEvent(new Event("refused"));
  }
  if (error) throw failure(error.code, error.message);
  return reply;
}

export async function call(method, route, options) {
  const reply = await open(method, route, options);
  return reply.status === 204 ? null : reply.json();
}
