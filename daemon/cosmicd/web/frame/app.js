// The frame, the sign-in form, and which page the address names.
import { parts } from "../core/address.js";
import { call, events } from "../core/api.js";
import { render as create } from "../pages/create.js";
import { card, code, field, fill, h } from "../core/dom.js";
import { render as gpus } from "../pages/gpus.js";
import { render as job } from "../pages/job.js";
import { render as jobs } from "../pages/jobs.js";
import { live } from "../core/live.js";
import { resume, signIn, signOut, watchSession } from "../core/session.js";
import { render as storage } from "../pages/storage.js";
import { render as sweep } from "../pages/sweep.js";
import { render as usage } from "../pages/usage.js";
import { render as users } from "../pages/users.js";
import { sentence } from "../core/words.js";

const PAGES = { jobs, job, sweep, create, gpus, storage, usage, users };
const SECTIONS = { jobs: "Jobs", gpus: "GPUs", storage: "Storage", usage: "Usage", users: "Users" };
const PATIENCE_MS = 15000;
const [main, nav, account, outage] = ["main", "nav", "#account", "#outage"].map((each) =>
  document.querySelector(each),
);
const lastAddress = new Map();
let me = null;
let [onPage, signedIn] = [new AbortController(), new AbortController()];

function leavePage() {
  onPage.abort();
  onPage = new AbortController();
  main.replaceChildren();
  for (const each of document.querySelectorAll("dialog")) each.close();
}

function show() {
  leavePage();
  const [name, ...rest] = parts();
  const page = Object.hasOwn(PAGES, name) ? name : "jobs";
  const section = page in SECTIONS ? page : "jobs";
  const item = ([each, title]) => {
    const href = (each !== page && lastAddress.get(each)) || `#/${each}`;
    return h("a", { href, "aria-current": each === section && "page", "data-key": each }, title);
  };
  const offered = Object.entries(SECTIONS).filter(([each]) => me.admin || each !== "users");
  fill(nav, offered.map(item));
  document.title = `${SECTIONS[section]} · cosmicac`;
  PAGES[page](main, { me, signal: onPage.signal, rest });
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  localStorage.setItem("cosmicac.theme", root.dataset.theme);
  dispatchEvent(new Event("theme"));
}

function frame(isSignedIn) {
  fill(
    account,
    h("button.plain", { onclick: switchTheme, "aria-label": "Switch light and dark" }, "◐"),
    me && h("span.who", {}, me.name),
    isSignedIn && h("button.plain", { onclick: signOut }, "Sign out"),
  );
}

function askForKey(problem) {
  const key = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const said = h("p.problem", { role: "alert" }, sentence(problem));
  const onsubmit = (event) => {
    event.preventDefault();
    signIn({ key: key.value }).catch((error) => fill(said, sentence(error.message)));
  };
  const button = h("button.main", {}, "Sign in");
  const form = h("form", { onsubmit }, field("API key", key), said, button);
  const how = ["Run ", code("cosmicac web"), " for a link, or paste your key or login line."];
  main.append(h(".narrow", {}, card("", h("h1", {}, "Sign in"), h("p.muted", {}, how), form)));
  key.focus();
}

// This goes on under every page, and so notices an outage, its end, a new role and a revoked key.
function followUser() {
  const { element } = live(h("div"), signedIn.signal, {
    seconds: 3,
    load: () => call("GET", "me", { signal: AbortSignal.timeout(PATIENCE_MS) }),
    draw(now) {
      if (me?.name === now.name && me.admin === now.admin) return;
      me = now;
      frame(true);
      show();
    },
  });
  main.append(element);
}

watchSession((isSignedIn, problem) => {
  signedIn.abort();
  signedIn = new AbortController();
  me = null;
  leavePage();
  lastAddress.clear();
  for (const each of [nav, document.querySelector("#toasts")]) each.replaceChildren();
  document.title = "cosmicac";
  frame(isSignedIn);
  if (isSignedIn) followUser();
  else askForKey(problem);
});

async function useLink() {
  const link = location.hash.slice("#link=".length);
  history.replaceState(null, "", "#/jobs");
  await signIn({ link }).catch((error) => resume(error.message));
}

outage.append(
  "The daemon does not answer, so this may be out of date. Jobs go on. On its machine, ",
  code("cosmicac jobs list"),
  " starts it again.",
);
events.addEventListener("unreachable", () => (outage.hidden = false));
events.addEventListener("reached", () => (outage.hidden = true));
addEventListener("hashchange", ({ oldURL }) => {
  if (location.hash.startsWith("#link=")) return useLink();
  if (!me) return;
  const { hash } = new URL(oldURL);
  lastAddress.set(hash.split(/[/?]/)[1], hash);
  main.focus({ preventScroll: true });
  show();
});
document.documentElement.dataset.theme = localStorage.getItem("cosmicac.theme") ?? "";
if (location.hash.startsWith("#link=")) useLink();
else resume();
