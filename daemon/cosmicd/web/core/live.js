// A part of the page that follows the daemon. Only the reply to its latest question is ever drawn.
import { call, open } from "./api.js";
import { fill, h } from "./dom.js";
import { sentence } from "./words.js";

const RETRY_S = 2;

// A control that was redrawn between its press and its release would lose the click.
let clickDone = null;
addEventListener("pointerdown", ({ target }) => {
  if (!target.closest("a, button, input[type=checkbox]")) return;
  clickDone = new Promise((resolve) => {
    addEventListener("click", () => setTimeout(resolve), { once: true });
    setTimeout(resolve, 2000);
  });
});

// `load` asks, with the `get` and `open` that it is given, and changes nothing. `draw` shows the
// answer in `content`. With no `seconds`, it asks until it has one answer.
export function live(content, signal, { seconds, load, draw, failed }) {
  const status = h("div", {}, h("p.muted", {}, "Loading…"));
  const element = h(".live", {}, status, content);
  let [round, timer] = [null, null];
  content.hidden = true;

  function stop() {
    clearTimeout(timer);
    round?.abort();
  }

  async function refresh() {
    stop();
    if (signal.aborted) return;
    round = new AbortController();
    const asking = round.signal;
    let pause = seconds;
    try {
      const answer = await load({
        get: (route, query) => call("GET", route, { query, signal: asking }),
        open: (route, query) => open("GET", route, { query, signal: asking }),
      });
      await clickDone;
      if (asking.aborted) return;
      [content.hidden, content.ariaBusy] = [false, null];
      fill(status);
      draw(answer);
    } catch (error) {
      if (asking.aborted || error.name === "AbortError") return;
      pause = Math.min(seconds ?? RETRY_S, 2 * RETRY_S);
      // An outage has its banner, and what was drawn stays. Any other failure replaces that.
      if (error.code !== "away") {
        content.hidden = true;
        fill(status, failed?.(error) ?? h("p.notice", {}, sentence(error.message)));
      }
    }
    if (pause && !asking.aborted) timer = setTimeout(whenSeen, pause * 1000);
  }

  function whenSeen() {
    if (document.hidden) timer = setTimeout(whenSeen, 500);
    else refresh();
  }

  // What is shown is of an older choice, so it is dimmed until the new answer comes.
  function choose() {
    content.ariaBusy = "true";
    refresh();
  }

  signal.addEventListener("abort", stop);
  queueMicrotask(refresh);
  return { element, refresh, choose };
}
