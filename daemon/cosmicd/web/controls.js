// Stop, start and delete, wherever a job is shown.
import { call } from "./api.js";
import { action, ask, h } from "./dom.js";
import { hasEnded } from "./words.js";

export const jobLink = (job) =>
  h("a.name", { href: `#/job/${job.id}`, "data-key": job.id }, job.name);

export function controls(job, me, done) {
  const button = (verb, work) =>
    action(verb, () => work().then(done), {
      "aria-label": `${verb} ${job.name}`,
      // Stop turns into Start, and the keyboard stays on it.
      "data-key": `${job.id} ${verb === "Delete"}`,
    });
  const remove = async () => {
    const files = job.source ? "Its own files go" : "Its /workspace and all its other files go";
    if (await ask(`Delete ${job.name}?`, h("p", {}, `${files} with it, for good.`), "Delete")) {
      await call("DELETE", `jobs/${job.id}`);
    }
  };
  if (job.deleting) return h(".buttons");
  return h(
    ".buttons",
    {},
    hasEnded(job)
      ? job.owner === me.name &&
          button("Start", () => call("POST", `jobs/${job.id}/start`, { body: {} }))
      : button("Stop", () => call("POST", `jobs/${job.id}/stop`)),
    button("Delete", remove),
  );
}
