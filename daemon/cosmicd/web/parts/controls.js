// The Stop, Start and Delete buttons of jobs and sweeps.
import { link } from "../core/address.js";
import { call, path } from "../core/api.js";
import { action, ask, field, h } from "../core/dom.js";
import { counted, hasEnded } from "../core/words.js";

export const jobLink = (job) =>
  h("a.name", { href: link(["job", job.id]), "data-key": job.id }, job.name);

export const confirmed = (title, text, verb) => ask(title, h("p", {}, text), verb);

const buttonsFor = (key, name, onDone) => (verb, work) =>
  action(verb, () => work().then(onDone), {
    "aria-label": `${verb} ${name}`,
    // Stop and Start share a key, so that the focus stays when one replaces the other.
    "data-key": `${key} ${verb === "Delete"}`,
  });

async function stop(route, title, isMine, mustAsk) {
  const reason = h("input", { maxlength: 500 });
  const reasonField = !isMine && field("Reason", reason, "Its owner sees this.");
  if (mustAsk && !(await ask(`Stop ${title}?`, reasonField, "Stop"))) return;
  await call("POST", `${route}/stop`, { query: { reason: reason.value || null } });
}

export function controls(job, me, onDone) {
  const [button, route] = [buttonsFor(job.id, job.name, onDone), path`jobs/${job.id}`];
  const isMine = job.owner === me.name;
  const title = isMine ? job.name : `${job.owner}'s job ${job.name}`;
  const start = () => call("POST", `${route}/start`, { body: {} });
  const remove = async () => {
    const isShared = job.workspace === "live";
    const files = isShared ? "Its own files go" : "Its /workspace and all its other files go";
    if (await confirmed(`Delete ${title}?`, `${files} with it, for good.`, "Delete")) {
      await call("DELETE", route);
    }
  };
  if (job.deleting) return h(".buttons");
  return h(
    ".buttons",
    {},
    hasEnded(job)
      ? isMine && job.status !== "SUCCEEDED" && button("Start", start)
      : button("Stop", () => stop(route, title, isMine, !isMine)),
    button("Delete", remove),
  );
}

export function sweepControls({ name, owner, counts }, me, onDone) {
  const isMine = owner === me.name;
  const reference = isMine ? name : `${name}@${owner}`;
  const [button, route] = [buttonsFor(reference, name, onDone), path`sweeps/${reference}`];
  const runs = Object.values(counts).reduce((sum, count) => sum + count, 0);
  const title = `${isMine ? "the" : `${owner}'s`} sweep ${name}`;
  const remove = async () => {
    const warning = `Its ${counted(runs, "run")} and their files go with it, for good.`;
    if (await confirmed(`Delete ${title}?`, warning, "Delete")) await call("DELETE", route);
  };
  const unfinished = (counts.STOPPED ?? 0) + (counts.FAILED ?? 0);
  const start = async () => {
    const explanation = `This queues ${counted(unfinished, "run")} again: those that were stopped or have failed.`;
    if (await ask(`Start ${title}?`, h("p", {}, explanation), "Start", "main")) {
      await call("POST", `${route}/start`, { body: {} });
    }
  };
  const isActive = Object.keys(counts).some((status) => !hasEnded({ status }));
  return h(
    ".buttons",
    {},
    isActive
      ? button("Stop", () => stop(route, title, isMine, true))
      : isMine && unfinished > 0 && button("Start", start),
    button("Delete", remove),
  );
}
