// ECharts and xterm.js are large, so each is fetched when it is first needed.
import { events } from "./api.js";
import { toast } from "./dom.js";

const isJustReloaded = () =>
  performance.getEntriesByType("navigation")[0].type === "reload" && performance.now() < 10000;

// Browsers cache a failed import, so after an outage the page must be reloaded to try again.
export const library = (file) =>
  import(`../vendor/${file}`).catch(() => {
    if (isJustReloaded()) toast("A part of the page did not arrive. Reload it.", "bad");
    else events.addEventListener("reached", () => location.reload());
    return new Promise(() => {});
  });
