// xterm.js, on the same shells that `cosmicac jobs shell` opens.
import { choose, chosen } from "../core/address.js";
import { empty, fill, h } from "../core/dom.js";
import { library } from "../core/libraries.js";
import { Shell } from "./shell.js";
import { sentence } from "../core/words.js";

const TOUCH_KEYS = {
  Esc: "\x1b",
  Tab: "\t",
  "Ctrl-C": "\x03",
  "Ctrl-D": "\x04",
  "↑": "\x1b[A",
  "↓": "\x1b[B",
};

export function show(place, job, signal) {
  let update = (now) => (job = now);
  // These builds are no modules: each leaves its class as a global.
  Promise.all(["xterm.js", "addon-fit.js"].map(library)).then(() => {
    if (!signal.aborted) update = build(place, job, signal);
  });
  return (now) => update(now);
}

function build(place, job, signal) {
  const [bar, note, screen] = [h(".filters.shells"), h("div"), h(".screen")];
  const press = (text) => {
    shell?.type(text);
    terminal.focus();
  };
  const keys = Object.entries(TOUCH_KEYS).map(([name, text]) =>
    h("button", { onclick: () => press(text) }, name),
  );
  const hint = h(
    "p.muted",
    {},
    "An open shell goes on when you leave. F6 moves the keyboard out of it.",
  );
  const whole = h("div", {}, bar, h(".buttons.touch", {}, keys), screen, hint);
  place.append(note, whole);
  const fit = new globalThis.FitAddon.FitAddon();
  const terminal = new globalThis.Terminal({
    fontFamily: getComputedStyle(screen).fontFamily,
    fontSize: 13,
    scrollback: 5000,
    theme: { background: "#0f1018", foreground: "#e4e4ef" },
  });
  let [shell, number, attempt] = [null, null, null];
  terminal.loadAddon(fit);
  terminal.open(screen);
  terminal.onData((text) => shell?.type(text));
  terminal.onResize(() => shell?.resize());
  terminal.attachCustomKeyEventHandler((event) => {
    if (event.key !== "F6") return true;
    event.preventDefault();
    bar.querySelector("button").focus();
    return false;
  });

  function attach(request) {
    shell?.detach();
    terminal.reset();
    fit.fit();
    number = null;
    shell = new Shell(
      job.id,
      { container: "0", ...request },
      {
        screen: () => ({ rows: terminal.rows, columns: terminal.cols }),
        write: (bytes, done) => terminal.write(bytes, done),
        opened: (answer) => {
          number = answer.number;
          choose({ shell: number });
          fill(note);
          draw();
        },
        lost: () => fill(note, h("p.notice", {}, "Reconnecting. What you type is kept.")),
        ended: (text) => {
          number = null;
          fill(note, h("p.notice", {}, sentence(text)));
          draw();
        },
      },
    );
    terminal.focus();
  }

  function draw() {
    const sharded = job.containers.length > 1;
    const button = (label, request, isCurrent) =>
      h(
        "button.chip",
        { onclick: () => attach(request), "aria-pressed": `${isCurrent}`, "data-key": label },
        label,
      );
    const open = job.shells.filter((each) => !each.ended);
    fill(
      bar,
      open.map((each) =>
        button(
          `Shell ${each.number}${sharded ? ` (shard ${each.shard})` : ""}`,
          { number: each.number },
          each.number === number,
        ),
      ),
      job.containers
        .slice(0, 16)
        .map(({ id, name }) =>
          button(
            sharded ? `New shell in ${name}` : "New shell",
            { new: true, container: id },
            false,
          ),
        ),
    );
  }

  function update(now) {
    job = now;
    const isRunning = job.status === "RUNNING";
    whole.hidden = !isRunning;
    if (!isRunning) {
      const soon = ["QUEUED", "STARTING"].includes(job.status);
      fill(
        note,
        empty(
          "The job is not running",
          soon ? "A shell opens as soon as it is." : "Start it to open a shell.",
        ),
      );
    } else if (attempt !== job.attempt) {
      attempt = job.attempt;
      const last = job.shells.find(
        (each) => !each.ended && `${each.number}` === chosen("shell")[0],
      );
      attach(last ? { number: last.number } : {});
    }
    draw();
  }
  const sizes = new ResizeObserver(() => whole.hidden || fit.fit());
  sizes.observe(screen);
  signal.addEventListener("abort", () => {
    sizes.disconnect();
    shell?.detach();
    terminal.dispose();
  });
  update(job);
  return update;
}
