// A part of the page that polls the daemon. Only the reply to its latest request is drawn.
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

// `load` fetches data with the `get` and `open` that it is passed, and must have no side effects.
// `draw` shows that data in `content`. Polls every `seconds`, or without that, until the first
// success.
export function live(content, signal, { seconds, load, draw, failed }) {
  const status = h("div", {}, h("p.muted", {}, "Loading…"));
  const element = h(".live", {}, status, content);
  let [request, timer] = [null, null];
  content.hidden = true;

  function stop() {
    clearTimeout(timer);
    request?.abort();
  }

  async function refresh() {
    stop();
    if (signal.aborted) return;
    request = new AbortController();
    const requestSignal = request.signal;
    let delayS = seconds;
    try {
      const data = await load({
        get: (route, query) => call("GET", route, { query, signal: requestSignal }),
        open: (route, query) => open("GET", route, { query, signal: requestSignal }),
      });
      await clickDone;
      if (requestSignal.aborted) return;
      [content.hidden, content.ariaBusy] = [false, null];
      fill(status);
      draw(data);
    } catch (error) {
      if (requestSignal.aborted || error.name === "AbortError") return;
      delayS = Math.min(seconds ?? RETRY_S, 2 * RETRY_S);
      // An outage has its own banner, so the content stays. Any other error replaces the content.
      if (error.code !== "away") {
        content.hidden = true;
        fill(status, failed?.(error) ?? h("p.notice", {}, sentence(error.message)));
      }
    }
    if (delayS && !requestSignal.aborted) timer = setTimeout(refreshWhenVisible, delayS * 1000);
  }

  function refreshWhenVisible() {
    if (document.hidden) timer = setTimeout(refreshWhenVisible, 500);
    else refresh();
  }

  // Reloads after the user has changed a setting, and dims the outdated content meanwhile.
  function choose() {
    content.ariaBusy = "true";
    refresh();
  }

  signal.addEventListener("abort", stop);
  queueMicrotask(refresh);
  return { element, refresh, choose };
}
