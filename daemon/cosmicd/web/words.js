// Amounts, times and states, as people read them.
import { code, h } from "./dom.js";

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(seconds) {
  const [unit, length] = [
    ["d", 86400],
    ["h", 3600],
    ["m", 60],
  ].find(([, n]) => seconds >= n) ?? ["s", 1];
  return `${+(seconds / length).toFixed(length > 60 && seconds < 10 * length ? 1 : 0)}${unit}`;
}

export function ago(moment) {
  const seconds = (Date.now() - new Date(moment)) / 1000;
  return seconds < 60 ? "just now" : `${duration(seconds)} ago`;
}

export const clock = (moment) =>
  new Date(moment).toLocaleString([], {
    dateStyle: "medium",
    timeStyle: "medium",
    hourCycle: "h23",
  });
export const capital = (word) => word[0] + word.slice(1).toLowerCase();
export const hasEnded = (job) => ["STOPPED", "SUCCEEDED", "FAILED"].includes(job.status);

// The daemon's messages put commands between backticks.
export const sentence = (text) =>
  (text ?? "").split("`").map((part, n) => (n % 2 ? code(part) : part));

export function gpus(job) {
  const shards = job.containers.length > 1 ? ` × ${job.containers.length} shards` : "";
  if (!job.gpu) return `CPU${shards}`;
  return `${job.gpu.count} × ${job.gpu.held ?? job.gpu.type ?? "any"}${shards}`;
}

const MEANINGS = { RUNNING: "good", SUCCEEDED: "done", FAILED: "bad", STOPPED: "quiet" };

export function badge(job) {
  let text = job.deleting ? "Deleting" : capital(job.status);
  if (job.position) text += ` #${job.position}`;
  return h(`span.badge.${MEANINGS[job.status] ?? "busy"}`, {}, text);
}
