// The sign-in state, which all of a browser's tabs share through localStorage.
import { call, events, useProof } from "./api.js";

const PROOF = "cosmicac.proof";
// A tab that is refused does not clear the stored proof, since another tab may just have stored a
// new one.
let refusedProof = null;
let currentProof = null;
let onChange = () => {};

function useStoredProof(problem) {
  const stored = localStorage.getItem(PROOF);
  currentProof = stored === refusedProof ? null : stored;
  useProof(currentProof);
  onChange(currentProof !== null, problem);
}

// Calls `listener` at each change, with whether someone is signed in, and any reason why not.
export function watchSession(listener) {
  onChange = listener;
  addEventListener("storage", ({ key }) => (key === PROOF || key === null) && useStoredProof());
  events.addEventListener("refused", () => {
    if (currentProof === null) return;
    refusedProof = currentProof;
    useStoredProof("You have been signed out.");
  });
}

export const resume = useStoredProof;

export async function signIn(body) {
  localStorage.setItem(PROOF, (await call("POST", "web/session", { body })).proof);
  useStoredProof();
}

// The session is useless without its proof, so signing out works even if the daemon is unreachable.
export function signOut() {
  call("DELETE", "web/session").catch(() => {});
  localStorage.removeItem(PROOF);
  useStoredProof();
}
