// A job's log, as it is written.
import { open, pause, signed } from "./api.js";
import { h } from "./dom.js";
import { hasEnded } from "./words.js";

const TAIL_LINES = 2000;
const KEPT_CHARACTERS = 400000;
const ESCAPES =
  /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))|[\0-\x08\x0b-\x1f\x7f]/g;

// As a terminal would leave it: what follows a carriage return replaces the line.
const settled = (text) =>
  text
    .split("\n")
    .map((line) => line.slice(line.replace(/\r+$/, "").lastIndexOf("\r") + 1))
    .join("\n");

export function show(place, job, signal) {
  const screen = h("pre.log", {
    tabindex: 0,
    role: "log",
    "aria-live": "off",
    "aria-label": "Log",
    "data-empty": "No output yet.",
  });
  const all = h(
    "a",
    { href: signed(`jobs/${job.id}/logs`), download: `${job.name}.log` },
    "Download the whole log",
  );
  place.append(screen, h("p.muted", {}, all));
  const decoder = new TextDecoder();
  let [text, offset, drawing] = ["", null, false];

  function draw() {
    const atEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 40;
    screen.textContent = (text = settled(text)).replace(ESCAPES, "");
    if (atEnd) screen.scrollTop = screen.scrollHeight;
    drawing = false;
  }

  async function follow() {
    const query = { follow: true, ...(offset === null ? { tail: TAIL_LINES } : { offset }) };
    const reply = await open("GET", `jobs/${job.id}/logs`, { query, signal });
    offset = Number(reply.headers.get("Cosmic-Offset"));
    for (let reader = reply.body.getReader(), part; !(part = await reader.read()).done;) {
      offset += part.value.length;
      text = (text + decoder.decode(part.value, { stream: true })).slice(-KEPT_CHARACTERS);
      if (!drawing) drawing = setTimeout(draw, 100);
    }
    return reply.headers.get("Cosmic-Ended") === "1";
  }

  (async () => {
    while (!signal.aborted) {
      const [whole, attempt] = [await follow().catch(() => false), job.attempt];
      do await pause(1);
      while (whole && hasEnded(job) && job.attempt === attempt && !signal.aborted);
    }
  })();
  return (now) => (job = now);
}
