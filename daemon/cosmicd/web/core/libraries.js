// ECharts and xterm.js are large, so each is fetched when it is first needed.
import { events } from "./api.js";
import { toast } from "./dom.js";

const isJustReloaded = () =>
  performance.getEntriesByType("navigation")[0].type === "reload" && performance.now() < 10000;

// A browser remembers an import that failed, so only a reload mends one that an outage cut short.
export const library = (file) =>
  import(`../vendor/${file}`).catch(() => {
    if (isJustReloaded()) toast("A part of the page did not arrive. Reload it.", "bad");
    else events.addEventListener("reached", () => location.reload());
    return new Promise(() => {});
  });
