// A job's log, as it is written. Lines are only ever added, so a selection stays.
import { path, signed } from "../core/api.js";
import { h } from "../core/dom.js";
import { live } from "../core/live.js";

const KEPT_BYTES = 400000;
const ESCAPES =
  // biome-ignore lint/suspicious/noControlCharactersInRegex: they are what it is to find.
  /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))|[\0-\x08\x0b-\x1f\x7f]/g;

// As a terminal would leave it: what follows a carriage return replaces the line.
const settled = (text) =>
  text
    .split("\n")
    .map((line) => line.slice(line.replace(/\r+$/, "").lastIndexOf("\r") + 1))
    .join("\n");
const shown = (text) => settled(text).replace(ESCAPES, "");

export function show(place, job, signal) {
  const route = path`jobs/${job.id}/logs`;
  const lastLine = new Text();
  const screen = h("pre.log", { tabindex: 0, role: "log", "aria-live": "off" }, lastLine);
  screen.ariaLabel = "Log";
  const cut = h("span", { hidden: true }, "The start of the log is not shown. ");
  const all = h(
    "a",
    { href: signed(route), download: `${job.name}.log` },
    "Download the whole log",
  );
  let [decoder, unended, offset] = [new TextDecoder(), "", 0];

  // Asked for again and again, since a browser holds only six connections to a host open.
  async function load({ open }) {
    let reply = await open(route, { offset });
    const header = (name) => Number(reply.headers.get(`Cosmic-${name}`));
    if (header("Size") - header("Offset") > KEPT_BYTES) {
      await reply.body.cancel();
      reply = await open(route, { offset: header("Size") - KEPT_BYTES });
    }
    return { start: header("Offset"), bytes: await reply.arrayBuffer() };
  }

  function isSelected() {
    const selection = getSelection();
    return !selection.isCollapsed && selection.containsNode(screen, true);
  }

  // What is being read or copied stays, until there is far too much.
  function trim(isInUse) {
    let excess = screen.textContent.length - KEPT_BYTES * (isInUse ? 10 : 1);
    while (screen.firstChild !== lastLine && excess >= screen.firstChild.length) {
      excess -= screen.firstChild.length;
      screen.firstChild.remove();
      cut.hidden = false;
    }
  }

  function draw({ start, bytes }) {
    const isAtEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 40;
    const isInUse = !isAtEnd || isSelected();
    const hasSkipped = start > offset;
    if (hasSkipped) {
      if (offset) lastLine.before(`${shown(unended)}\n[… some output is not shown …]\n`);
      else cut.hidden = false;
      [decoder, unended] = [new TextDecoder(), ""];
    }
    offset = start + bytes.byteLength;
    if (bytes.byteLength) {
      const text = unended + decoder.decode(bytes, { stream: true });
      const end = text.lastIndexOf("\n") + 1;
      if (end) lastLine.before(shown(text.slice(0, end)));
      unended = settled(text.slice(end)).slice(-KEPT_BYTES);
      lastLine.data = shown(unended);
      trim(isInUse);
      if (!isInUse) screen.scrollTop = screen.scrollHeight;
    }
    const silence = job.command.length ? "No output yet." : "It has no command, so it has no log.";
    screen.dataset.empty = offset ? "" : silence;
  }

  const content = h("div", {}, screen, h("p.muted", {}, cut, all));
  place.append(live(content, signal, { seconds: 0.5, load, draw }).element);
}
