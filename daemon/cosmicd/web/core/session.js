// Who is signed in. Every tab of a browser shares that, and follows a change made in any other.
import { call, events, useProof } from "./api.js";

const PROOF = "cosmicac.proof";
// Only signing in or out writes the shared proof. A tab that is refused may just be behind.
let refused = null;
let current = null;
let changed = () => {};

function follow(problem) {
  const stored = localStorage.getItem(PROOF);
  current = stored === refused ? null : stored;
  useProof(current);
  changed(current !== null, problem);
}

// `listener` is told whether someone is signed in, and if not, perhaps why.
export function watchSession(listener) {
  changed = listener;
  addEventListener("storage", ({ key }) => (key === PROOF || key === null) && follow());
  events.addEventListener("refused", () => {
    if (current === null) return;
    refused = current;
    follow("You have been signed out.");
  });
}

export const resume = follow;

export async function signIn(body) {
  localStorage.setItem(PROOF, (await call("POST", "web/session", { body })).proof);
  follow();
}

// Without its proof the session is of no use, so this holds even if the daemon does not hear.
export function signOut() {
  call("DELETE", "web/session").catch(() => {});
  localStorage.removeItem(PROOF);
  follow();
}
