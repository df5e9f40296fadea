// Stop, start and delete, wherever a job is shown.
import { call } from "./api.js";
import { action, ask, field, h } from "./dom.js";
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
  const whose = job.owner === me.name ? job.name : `${job.owner}'s job ${job.name}`;
  const stop = async () => {
    const reason = h("input", { maxlength: 500 });
    const why = field("Reason", reason, "Its owner sees this.");
    if (job.owner === me.name || (await ask(`Stop ${whose}?`, why, "Stop"))) {
      await call("POST", `jobs/${job.id}/stop`, { query: { reason: reason.value || null } });
    }
  };
  const remove = async () => {
    const files = job.source ? "Its own files go" : "Its /workspace and all its other files go";
    if (await ask(`Delete ${whose}?`, h("p", {}, `${files} with it, for good.`), "Delete")) {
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
      : button("Stop", stop),
    button("Delete", remove),
  );
}
