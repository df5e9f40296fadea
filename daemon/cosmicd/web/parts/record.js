// What a job was made from, and what has happened to it.
import { link } from "../core/address.js";
import { facts, fill, h, table } from "../core/dom.js";
import { badge, clock, sentence, size } from "../core/words.js";

const tabOf = (contents) => (place, job) => {
  const update = (now) => fill(place, contents(now));
  update(job);
  return update;
};

const eventRow = (event) => [
  clock(event.at),
  event.attempt || "–",
  badge(event),
  sentence(event.message),
];

export const history = tabOf((job) =>
  table(["Time", "Attempt", "Status", "Why"], job.history.map(eventRow).reverse()),
);

const attemptRow = (each) => [
  each.number,
  each.started_at ? clock(each.started_at) : "–",
  each.ended_at ? clock(each.ended_at) : "–",
  each.exit_code ?? "–",
  [each.gpus.join(", ") || "None", each.driver && h("small", {}, `driver ${each.driver}`)],
  each.peak_memory == null ? "–" : size(each.peak_memory),
];

const other = (id) => id && h("a", { href: link(["job", id]) }, id);
const ATTEMPT_HEADINGS = ["Attempt", "Started", "Ended", "Exit code", "GPUs", "Peak memory"];

export const record = tabOf((job) =>
  h(
    ".stack",
    {},
    facts([
      ["Created", clock(job.created_at)],
      ["Will be deleted", job.expires_at && clock(job.expires_at)],
      ["Commit", job.git && `${job.git.commit}${job.git.dirty ? ", with changes" : ""}`],
      ["Image id", job.image_id],
      ["Environment", job.environment_id],
      ["Rerun of", other(job.rerun_of)],
      ["Environment of", other(job.source)],
      ["Slurm id", job.slurm?.id],
      ...Object.entries(job.parameters),
    ]),
    job.attempts.length > 0 && table(ATTEMPT_HEADINGS, job.attempts.map(attemptRow).reverse()),
    h("h3", {}, "job.config.json"),
    h("pre", { tabindex: 0 }, JSON.stringify(job.config, null, 2)),
  ),
);
